//! Questions for the dynamic loader: what is loaded, and where a symbol is.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;

use rankscope_spool::Module;

use crate::linking;

/// The executable and the libraries that are loaded now.
pub fn modules() -> Vec<Module> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `found` is the vector below.
        let (info, found) = unsafe { (&*info, &mut *found.cast::<Vec<Module>>()) };
        // SAFETY: these are the description's own name and program headers.
        let (name, headers) = unsafe {
            (
                CStr::from_ptr(info.dlpi_name),
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let loaded = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        found.push(Module {
            path: name.to_string_lossy().into_owned(),
            bias: info.dlpi_addr,
            start: info.dlpi_addr + loaded().map(|header| header.p_vaddr).min().unwrap_or(0),
            end: info.dlpi_addr + loaded().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0),
        });
        0
    }
    let mut found: Vec<Module> = Vec::new();
    // SAFETY: `visit` treats its last argument as this vector.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// Runs `work` with the lock that the loader needs to change its list.
pub fn while_nothing_unloads<T: Default>(work: impl Fn() -> T) -> T {
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, run: *mut c_void) -> c_int {
        // SAFETY: `run` is the closure below.
        crate::contained(unsafe { &mut *run.cast::<&mut dyn FnMut()>() });
        1
    }
    let mut result = T::default();
    let mut run: &mut dyn FnMut() = &mut || result = work();
    // SAFETY: `visit` treats its last argument as this closure.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut run).cast()) };
    result
}

/// The definition of a function that the application would have reached without us.
pub fn next(name: &CStr) -> Option<NonNull<c_void>> {
    in_global_scope(name).or_else(|| in_any_library(name))
}

/// Any call to the loader wipes the message that the application may be about to get from `dlerror`.
fn in_global_scope(name: &CStr) -> Option<NonNull<c_void>> {
    let without_asking = linking::function_from_the_start(name);
    without_asking.and_then(|it| NonNull::new(it as *mut c_void)).or_else(|| lookup(libc::RTLD_NEXT, name))
}

/// The module that an address lies in.
pub fn module_at(address: u64) -> Option<Module> {
    modules().into_iter().find(|module| module.holds(address))
}

/// Like [`next`], for a caller in the library at `path`, which may have brought a definition of its own.
pub fn next_for(path: Option<&str>, name: &CStr) -> Option<NonNull<c_void>> {
    in_global_scope(name).or_else(|| in_library(name, |it| Some(it) == path)).or_else(|| in_any_library(name))
}

/// The address of a variable. The executable may own the copy that everybody uses.
pub fn variable(name: &CStr) -> Option<NonNull<c_void>> {
    lookup(libc::RTLD_DEFAULT, name).or_else(|| in_any_library(name))
}

/// Python loads its extensions and their libraries outside the global scope.
fn in_any_library(name: &CStr) -> Option<NonNull<c_void>> {
    in_library(name, |_| true)
}

/// Looks in the libraries whose paths are wanted, and in those that they depend on.
pub fn in_library(name: &CStr, is_wanted: impl Fn(&str) -> bool) -> Option<NonNull<c_void>> {
    let modules = modules();
    let ours = modules.iter().position(|module| module.holds(in_any_library as *const () as u64))?;
    // A tool that is loaded before us forwards to us, so forwarding to it would never end.
    let is_later =
        |found: &NonNull<c_void>| !modules[..=ours].iter().any(|it| it.holds(found.addr().get() as u64));
    modules[ours + 1..].iter().filter(|module| is_wanted(&module.path)).find_map(|module| {
        let path = CString::new(module.path.as_str()).ok()?;
        let library = if_loaded(&path)?;
        let found = lookup(library.as_ptr(), name).filter(is_later);
        if found.is_none() {
            // SAFETY: gives back the reference taken above. It is kept where we keep an address.
            unsafe { libc::dlclose(library.as_ptr()) };
        }
        found
    })
}

/// Takes another reference to a library, if the process has loaded it.
pub fn if_loaded(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: with RTLD_NOLOAD this loads nothing. A miss may leave a message, as in `lookup`.
    unsafe {
        NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)).or_else(|| {
            libc::dlerror();
            None
        })
    }
}

/// The address of a symbol in a library, or in one of the loader's two scopes.
pub fn lookup(scope: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `scope` is a library or one of the two pseudo-handles. A miss leaves a message that
    // the application would take for its own, so that is cleared.
    unsafe {
        NonNull::new(linking::real_dlsym()(scope, name.as_ptr())).or_else(|| {
            libc::dlerror();
            None
        })
    }
}
