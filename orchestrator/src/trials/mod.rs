//! What `doctor` and `gpu-demo` make their small programs of. They load MPI and CUDA at run time, and
//! so need no compiler.

pub mod gpu;
pub mod mpi;

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

use anyhow::{Context, Result};

/// Whether a library loads. It stays loaded.
pub fn load(library: &str) -> bool {
    let Ok(name) = CString::new(library) else { return false };
    // SAFETY: the library is one that the user's own programs would load.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) }.is_null()
}

fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// Calls a function that returns an `int`.
///
/// # Safety
/// It takes these two integers or pointers, or fewer.
pub unsafe fn call(name: &CStr, [a, b]: [usize; 2]) -> Result<i32> {
    type Function = unsafe extern "C" fn(usize, usize) -> i32;
    let address = symbol(name).with_context(|| format!("{name:?} is not loaded"))?;
    // SAFETY: by the caller's promise.
    Ok(unsafe { std::mem::transmute::<NonNull<c_void>, Function>(address)(a, b) })
}
