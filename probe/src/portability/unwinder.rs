//! Reaches the unwinder only when something unwinds, as glibc does.
//!
//! Linking to `libgcc_s` would load the system's copy into every process at its start. A program that
//! loads its libraries later, as Python does from a conda environment, would then be stuck with that
//! copy in place of the newer one that those libraries need.

use std::ffi::{CStr, c_void};

type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;

/// The copy that is in the process by now, or else the system's.
fn find(name: &str) -> Function {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
    // SAFETY: the names are C strings, and every function below takes at most three words. Without an
    // unwinder nothing can be done about an exception.
    unsafe {
        let library = libc::dlopen(c"libgcc_s.so.1".as_ptr(), libc::RTLD_LAZY);
        std::mem::transmute::<*mut c_void, Option<Function>>(libc::dlsym(library, name.as_ptr()))
            .unwrap_or_else(|| libc::abort())
    }
}

macro_rules! forwarded {
    ($($name:ident),*) => {
        $(
            #[allow(non_snake_case, reason = "the unwinder's own name")]
            unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize) -> usize {
                // SAFETY: the caller's arguments, for the function of the same name.
                unsafe { find(concat!(stringify!($name), "\0"))(a, b, c) }
            }
        )*
        hidden_symbols!($($name),*);
    };
}

forwarded!(
    _Unwind_Backtrace,
    _Unwind_DeleteException,
    _Unwind_GetDataRelBase,
    _Unwind_GetIP,
    _Unwind_GetIPInfo,
    _Unwind_GetLanguageSpecificData,
    _Unwind_GetRegionStart,
    _Unwind_GetTextRelBase,
    _Unwind_RaiseException,
    _Unwind_Resume,
    _Unwind_SetGR,
    _Unwind_SetIP
);
