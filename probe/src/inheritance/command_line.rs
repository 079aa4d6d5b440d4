//! A launcher's arguments and environment, before its `main` has read them.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use rankscope_spool::preload::{self, LD_PRELOAD};

pub struct CommandLine(pub &'static mut [*const c_char]);

impl CommandLine {
    pub fn text(&self, at: usize) -> Option<&'static CStr> {
        // SAFETY: the arguments are strings that last as long as the process.
        self.0.get(at).map(|&word| unsafe { CStr::from_ptr(word) })
    }

    pub fn word(&self, at: usize) -> Option<&'static str> {
        self.text(at)?.to_str().ok()
    }

    pub fn replace(&mut self, at: usize, word: String) {
        if let Ok(word) = CString::new(word) {
            self.0[at] = word.into_raw();
        }
    }

    /// The program's name without its folder or any suffix.
    pub fn program(&self) -> Option<&'static str> {
        self.word(0)?.rsplit('/').next()?.split('.').next()
    }
}

pub fn get(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a variable names the probe.
pub fn is_ours(name: &str) -> bool {
    get(name).is_some_and(|value| preload::has_probe(value.as_bytes()))
}

pub fn set(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: the loader runs constructors before `main` can start a thread.
    unsafe { std::env::set_var(name, value) }
}

pub fn remove(name: &str) {
    // SAFETY: as above.
    unsafe { std::env::remove_var(name) }
}

/// Leaves `LD_PRELOAD` as it would be without us.
pub fn remove_probe() {
    let list = std::env::var_os(LD_PRELOAD).unwrap_or_default();
    match preload::list(None, list.as_bytes()) {
        theirs if theirs.is_empty() => remove(LD_PRELOAD),
        theirs => set(LD_PRELOAD, OsStr::from_bytes(&theirs)),
    }
}

/// A value for `LD_PRELOAD`: `ours`, and then the user's libraries.
pub fn preload_list(ours: Option<&str>, theirs: &str) -> String {
    String::from_utf8_lossy(&preload::list(ours.map(str::as_bytes), theirs.as_bytes())).into_owned()
}
