//! A source that wakes the recorder on its first use, and from then on finds it without a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::contained;
use crate::recorder::{self, Recorder};

pub struct Source {
    name: &'static str,
    /// Whether using it is reason enough to start recording in this process.
    may_wake: fn() -> bool,
    /// The recorder that it last recorded with. A forked child has another, or none.
    recorder: AtomicPtr<Recorder>,
    /// It will not wake the recorder, though it joins in if another source does.
    is_passive: AtomicBool,
    is_off: AtomicBool,
}

impl Source {
    pub const fn new(name: &'static str, may_wake: fn() -> bool) -> Source {
        let (is_passive, is_off) = (AtomicBool::new(false), AtomicBool::new(false));
        Source { name, may_wake, recorder: AtomicPtr::new(std::ptr::null_mut()), is_passive, is_off }
    }

    /// `None` if the source is not being recorded.
    #[inline(always)]
    pub fn recorder(&self) -> Option<&'static Recorder> {
        match recorder::current() {
            Some(recorder) if std::ptr::eq(recorder, self.recorder.load(Acquire)) => Some(recorder),
            _ if self.is_off.load(Relaxed) => None,
            Some(recorder) if recorder.is_awake() => contained(|| self.wake()).flatten(),
            _ if self.is_passive.load(Relaxed) => None,
            _ if contained(self.may_wake) == Some(true) => contained(|| self.wake()).flatten(),
            _ => {
                self.is_passive.store(true, Relaxed);
                None
            }
        }
    }

    #[cold]
    fn wake(&self) -> Option<&'static Recorder> {
        let woken = crate::errno::kept(|| recorder::wake(self.name));
        self.is_off.store(woken.is_none(), Relaxed);
        woken.inspect(|&recorder| self.recorder.store(std::ptr::from_ref(recorder).cast_mut(), Release))
    }
}
