//! Sees the MPI calls that are made through a handle from `dlopen`, as by `ctypes` or Julia.
//!
//! A lookup in a library's handle goes round a preloaded library, so we stand in for `dlsym`. glibc's
//! answers for `RTLD_DEFAULT` and `RTLD_NEXT` depend on who called it. So all lookups but those of an MPI
//! function in a handle reach it by a jump, with the caller's return address in place.

#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]

use std::ffi::{CStr, CString, c_char, c_void};

use super::tables::{Module, Name, Next, later_modules, modules};
use super::visibility::HOOK;
use crate::{contained, errno, loader, recorder};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The one that the job would have called.
pub fn real_dlsym() -> Dlsym {
    static NEXT: Next = Next::new(c"dlsym");
    // SAFETY: that is its type, and the probe itself depends on the library that has it.
    unsafe { std::mem::transmute::<usize, Dlsym>(NEXT.address()) }
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(_handle: *mut c_void, _name: *const c_char) -> *mut c_void {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        sym choose,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(_handle: *mut c_void, _name: *const c_char) -> *mut c_void {
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "bl {}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        sym choose,
    )
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the name is a string, and the comparison stops at its end.
    let starts_with =
        |prefix: &[u8]| (0..prefix.len()).all(|at| unsafe { *name.cast::<u8>().add(at) } == prefix[at]);
    let is_mpi = starts_with(b"MPI_") || starts_with(b"PMPI_");
    if handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        return if is_mpi { look_up_mpi } else { real_dlsym() };
    }
    if is_mpi || starts_with(b"nccl") || starts_with(b"cupti") {
        // Its library may have been unloaded. Looking the hook up brings our table up to date.
        // SAFETY: the name is a string.
        unsafe { real_dlsym()(libc::RTLD_DEFAULT, HOOK.as_ptr()) };
    }
    real_dlsym()
}

unsafe extern "C" fn look_up_mpi(handle: *mut c_void, name: *const c_char) -> *mut c_void {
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
