//! Stands in for `dlopen` and `dlsym`.
//!
//! What glibc does in these depends on who called them: whose search path holds, and what comes next.
//! So we only look at the arguments, and then jump on with the caller's return address in place.

#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]

use std::ffi::{CStr, c_char, c_void};

use super::tables::Next;
use super::{by_handle, visibility};
use crate::{contained, errno};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The one that the job would have called.
pub fn real_dlsym() -> Dlsym {
    static NEXT: Next = Next::new(c"dlsym");
    // SAFETY: that is its type, and the probe itself depends on the library that has it.
    unsafe { std::mem::transmute::<usize, Dlsym>(NEXT.address()) }
}

/// Exports a function of two arguments, which jumps to where `$choose` says.
macro_rules! export {
    ($name:ident by $choose:ident) => {
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: usize, _: usize) -> usize {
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
                sym $choose,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: usize, _: usize) -> usize {
            std::arch::naked_asm!(
                "stp x29, x30, [sp, #-32]!",
                "mov x29, sp",
                "stp x0, x1, [sp, #16]",
                "bl {}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]",
                "ldp x29, x30, [sp], #32",
                "br x16",
                sym $choose,
            )
        }
    };
}

export!(dlopen by before_dlopen);
export!(dlsym by before_dlsym);

extern "C" fn before_dlopen() -> usize {
    static NEXT: Next = Next::new(c"dlopen");
    errno::kept(|| contained(visibility::before_loading));
    NEXT.address()
}

unsafe extern "C" fn before_dlsym(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the application passes a string.
    let name = unsafe { CStr::from_ptr(name) };
    errno::kept(|| contained(|| visibility::before_lookup(name)));
    errno::kept(|| contained(|| crate::before_lookup(name)));
    if by_handle::is_wanted(handle, name) { by_handle::look_up } else { real_dlsym() }
}
