//! Turns CUPTI on and off with the capture window, and gives it up to another tool.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rankscope_spool::gpu::Tracing;
use rankscope_spool::{Definition, clock};

use super::calls::Group;
use super::canary::Canary;
use super::library::kind;
use super::light::Light;
use super::{Tracer, capture, notice};

/// The application's threads switch too, some of them from within CUPTI. They must not wait for ever
/// on a thread of ours that waits for CUPTI.
const PATIENCE: Duration = Duration::from_secs(2);
const LESSER_KINDS: [(u32, &str); 3] =
    [(kind::MEMCPY, "GPU copies"), (kind::PEER_MEMCPY, "copies between GPUs"), (kind::MEMSET, "GPU memsets")];
const LINK_KINDS: [u32; 2] = [kind::CUDA_EVENT, kind::SYNCHRONIZATION];

#[derive(Default)]
pub struct Switch {
    state: Mutex<State>,
    is_given_up: AtomicBool,
}

#[derive(Default)]
pub struct State {
    /// `None` before the first look at the window.
    is_on: Option<bool>,
    has_been_on: bool,
    pub light: Light,
}

impl State {
    pub fn is_window_open(&self) -> bool {
        self.is_on == Some(true)
    }
}

impl Switch {
    /// Keeps CUPTI as it is. `None` if it is no longer ours, or somebody is stuck in it.
    pub fn hold(&self) -> Option<MutexGuard<'_, State>> {
        let began = Instant::now();
        let state = loop {
            match self.state.try_lock() {
                Ok(state) => break state,
                Err(TryLockError::Poisoned(error)) => break error.into_inner(),
                Err(TryLockError::WouldBlock) if began.elapsed() > PATIENCE => return None,
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            }
        };
        (!self.is_given_up()).then_some(state)
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(SeqCst)
    }
}

impl Tracer {
    /// Makes CUPTI agree with the window. Returns when time alone will next change that.
    pub(super) fn follow_window(&self) -> Option<u64> {
        let mut state = self.switch.hold()?;
        let window = self.recorder.settings.capture.as_ref();
        let (is_open, next_ns) = window.map_or((true, None), |it| capture::state(it, clock::now_ns()));
        if self.recorder.is_gpu_light {
            let was_open = state.is_window_open();
            self.follow_demand(&mut state.light, is_open && was_open);
        }
        match (state.is_on.replace(is_open), is_open) {
            (None, false) => self.note(0, Tracing::OutsideWindow),
            (Some(true), false) => {
                self.note(clock::now_ns(), Tracing::OutsideWindow);
                self.disable();
            }
            (None | Some(false), true) => match self.enable(!std::mem::replace(&mut state.has_been_on, true))
            {
                Ok(()) if window.is_some() => self.note(clock::now_ns(), Tracing::On),
                Ok(()) => {}
                Err(reason) => notice::give(format!("GPU work was not recorded: {reason}")),
            },
            _ => return next_ns,
        }
        if self.recorder.is_gpu_light {
            self.follow_launches(&mut state.light, is_open);
        }
        next_ns
    }

    /// Leaves CUPTI as a tool that is about to start expects to find it, with none of our buffers.
    /// Returns false if it was not ours to leave.
    pub(super) fn hand_over(&self) -> bool {
        let state = self.switch.hold();
        if !self.give_up(clock::now_ns()) || state.is_none() {
            return false;
        }
        self.cupti.unsubscribe();
        self.disable();
        self.cupti.disable(kind::DEVICE);
        Canary::enable(&self.cupti, false);
        let _ = self.force_flush();
        self.cupti.restore_defaults();
        true
    }

    /// From here on we leave CUPTI alone, at exit too. Returns false if that was already so.
    pub(super) fn give_up(&self, since_ns: u64) -> bool {
        let was_ours = !self.switch.is_given_up.swap(true, SeqCst);
        if was_ours {
            self.note(since_ns, Tracing::OtherTool);
        }
        was_ours
    }

    fn note(&self, time_ns: u64, state: Tracing) {
        self.recorder.define(&Definition::GpuTracing { time_ns, state });
    }

    pub(super) fn enable(&self, is_first: bool) -> Result<(), String> {
        if self.recorder.is_gpu_light {
            doubt("CUDA calls", self.calls.enable(&self.cupti, Group::Waits), is_first);
            return Ok(());
        }
        // Copies without the kernels between them would show a busy GPU as idle.
        self.cupti.enable(kind::CONCURRENT_KERNEL)?;
        self.enable_beside_kernels(is_first);
        Ok(())
    }

    pub(super) fn enable_beside_kernels(&self, is_first: bool) {
        LESSER_KINDS.into_iter().for_each(|(kind, what)| doubt(what, self.cupti.enable(kind), is_first));
        doubt("CUDA calls", self.calls.enable(&self.cupti, Group::All), is_first);
        // Without these, the analysis guesses what a stream waits for.
        if self.cupti.records_events_unfelt() {
            let _ = LINK_KINDS.into_iter().try_for_each(|kind| self.cupti.enable(kind));
        }
    }

    fn disable(&self) {
        self.cupti.disable(kind::CONCURRENT_KERNEL);
        self.disable_beside_kernels();
    }

    pub(super) fn disable_beside_kernels(&self) {
        LINK_KINDS.into_iter().for_each(|kind| self.cupti.disable(kind));
        LESSER_KINDS.into_iter().for_each(|(kind, _)| self.cupti.disable(kind));
        self.calls.disable(&self.cupti, Group::All);
    }
}

fn doubt(what: &str, outcome: Result<(), String>, is_first: bool) {
    if let (Err(reason), true) = (outcome, is_first) {
        notice::give(format!("{what} were not recorded: {reason}"));
    }
}
