//! An environment as `execve` takes it, read without allocating.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub type List = *const *const c_char;

/// The one that the process began with, which `env -i` and `clearenv` leave whole.
static FIRST: AtomicPtr<*const c_char> = AtomicPtr::new(std::ptr::null_mut());

unsafe extern "C" {
    static mut environ: List;
}

#[derive(Clone, Copy)]
pub struct Variables(pub List);

impl Variables {
    pub fn current() -> Variables {
        // SAFETY: only the pointer is read, as by any call of `getenv`.
        Variables(unsafe { environ })
    }

    /// # Safety
    /// The list lasts for ever and may be written to, and no other thread changes the environment.
    pub unsafe fn make_current(self) {
        // SAFETY: the caller's promise.
        unsafe { environ = self.0 }
    }

    pub fn first() -> Variables {
        Variables(FIRST.load(Relaxed))
    }

    /// The list that the kernel put after the arguments lasts as long as the process.
    ///
    /// # Safety
    /// `arguments` is what `main` will get, `count` of them.
    pub unsafe fn note_first(count: usize, arguments: List) {
        // SAFETY: the caller's promise.
        FIRST.store(unsafe { arguments.add(count + 1) }.cast_mut(), Relaxed);
    }

    /// Each `NAME=value`.
    pub fn entries<'a>(self) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: the list is null, or holds strings and ends in a null.
        (0..).map_while(move |index| unsafe {
            (!self.0.is_null() && !self.0.add(index).read().is_null())
                .then(|| CStr::from_ptr(self.0.add(index).read()))
        })
    }

    /// The value of the last entry, which is the one that the loader takes.
    pub fn get<'a>(self, name: &str) -> Option<&'a CStr> {
        self.entries().filter_map(|entry| value_of(entry, name)).last()
    }
}

/// The value in an entry, if that is for the variable.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a CStr> {
    let is_it = entry.to_bytes().strip_prefix(name.as_bytes())?.starts_with(b"=");
    is_it.then(|| &entry[name.len() + 1..])
}
