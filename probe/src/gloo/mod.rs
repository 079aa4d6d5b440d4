//! PyTorch's gloo backend, which is linked into `libtorch_cpu.so` and has no interface for tools.
//!
//! PyTorch reaches its own C++ functions through tables that the loader fills in. [`hooks`] puts ours there, by the
//! start of each symbol's name, and relies on no struct's layout. [`flight`] says which thread waits for what.
//! Only on x86-64 is a C++ object returned through what looks like an ordinary argument.

mod flight;
mod hooks;
mod record;
mod tensors;

use std::ffi::CStr;
use std::sync::Once;

pub use flight::forget;

use crate::recorder;

/// For `dlsym`. Python looks this name up once PyTorch's libraries are loaded, and before any of them is used.
pub fn before_lookup(name: &CStr) {
    static ONCE: Once = Once::new();
    if cfg!(target_arch = "x86_64") && name == c"PyInit__C" && hooks::is_loaded() {
        ONCE.call_once(|| _ = recorder::settings_for("gloo").inspect(|_| hooks::install()));
    }
}
