//! Sees the MPI calls that are made through a handle from `dlopen`, as by `ctypes` or Julia.
//!
//! A lookup in a library's handle goes round a preloaded library, so we change its answer.

use std::ffi::{CStr, CString, c_char, c_void};

use super::real_dlsym;
use super::tables::{Module, Name, later_modules, modules};
use crate::{contained, errno, loader, recorder};

/// Whether this is a lookup of an MPI function in a handle.
pub fn is_wanted(handle: *mut c_void, name: &CStr) -> bool {
    let is_mpi = matches!(name.to_bytes(), [b'M', b'P', b'I', b'_', ..] | [b'P', b'M', b'P', b'I', b'_', ..]);
    is_mpi && handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT
}

/// # Safety
/// As for `dlsym`.
pub unsafe extern "C" fn look_up(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the application's own arguments.
    let (found, name) = unsafe { (real_dlsym()(handle, name), CStr::from_ptr(name)) };
    let ours = errno::kept(|| contained(|| stand_in(name, found.addr()))).flatten();
    ours.map_or(found, |address| address as *mut c_void)
}

/// Our function that leads to the one at `found`, and can lead nowhere else. Where another tool has the
/// plain name, that is the `PMPI_` one: the tool would not have seen this call.
fn stand_in(name: &CStr, found: usize) -> Option<usize> {
    recorder::settings_for("mpi")?;
    let shifted = CString::new([b"P", name.to_bytes()].concat()).ok()?;
    loader::while_nothing_unloads(|| {
        [name, &shifted].into_iter().map(Name::new).find_map(|name| {
            let definition = |module: &Module| {
                let tables = module.tables();
                Some(tables.function(tables.find(name)?))
            };
            let is_the_only_one = later_modules().filter_map(definition).eq([Some(found)]);
            definition(modules().find(|module| module.is_ours()).filter(|_| is_the_only_one)?)?
        })
    })
}
