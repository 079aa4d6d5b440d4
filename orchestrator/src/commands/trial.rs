//! Tiny programs that `doctor` profiles, so that it needs no compiler.

use std::ffi::{CStr, CString, c_void};

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub struct Arguments {
    what: Trial,
    /// The MPI library's path or name.
    library: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Trial {
    Mpi,
    Cupti,
}

pub fn execute(Arguments { what, library }: Arguments) -> Result<()> {
    match what {
        Trial::Mpi => {
            ensure!(load(&library.unwrap_or_default()), "the library does not load");
            ensure!(call(c"MPI_Init")? == 0 && call(c"MPI_Finalize")? == 0, "MPI did not start");
        }
        // As the CUDA driver would.
        Trial::Cupti => drop(call(c"InitializeInjection")?),
    }
    Ok(())
}

/// Whether a library loads. It stays loaded.
pub fn load(library: &str) -> bool {
    let Ok(name) = CString::new(library) else { return false };
    // SAFETY: the library is one that the user's own programs would load.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) }.is_null()
}

fn call(name: &CStr) -> Result<i32> {
    type Function = unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32;
    // SAFETY: each function that is named above takes two pointers that may be null, or nothing.
    unsafe {
        let function = std::mem::transmute::<*mut c_void, Option<Function>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            name.as_ptr(),
        ));
        Ok(function.with_context(|| format!("{name:?} is not loaded"))?(
            std::ptr::null_mut(),
            std::ptr::null_mut(),
        ))
    }
}
