//! Makes the exported symbols from the table.
//!
//! Each function is exported as `MPI_X` and `PMPI_X`, since Open MPI's Fortran bindings call the
//! latter, and as the `_c` forms of both, which mpi4py prefers. Each forwards to the next definition
//! of its own name, so that other PMPI tools still see the call.

use super::intercept::{copy_for, intercept};
use super::shape::Arguments;
use super::table::{Row, for_each_function};
use super::target::Export;

/// The return address of the function that this is inlined into; zero where we cannot tell.
/// The library is built with frame pointers for this.
#[inline(always)]
pub fn call_site() -> u64 {
    #[allow(unused_mut, reason = "only written on the architectures below")]
    let mut address = 0;
    // SAFETY: the frame record holds the caller's frame pointer and then the return address.
    #[cfg(all(frame_pointers, target_arch = "x86_64"))]
    unsafe {
        std::arch::asm!("mov {}, [rbp + 8]", inout(reg) address, options(readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(all(frame_pointers, target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("ldr {}, [x29, #8]", inout(reg) address, options(readonly, preserves_flags));
    }
    address
}

macro_rules! symbol {
    ($prefix:literal, $name:ident, $suffix:literal) => {
        const _: () = {
            type W = usize;
            // "C-unwind", since a C++ error handler may throw through MPI and through us.
            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            unsafe extern "C-unwind" fn wrapper(
                a: W,
                b: W,
                c: W,
                d: W,
                e: W,
                f: W,
                g: W,
                h: W,
                i: W,
                j: W,
                k: W,
                l: W,
                m: W,
            ) -> i32 {
                static EXPORT: Export =
                    Export::new(concat!($prefix, stringify!($name), $suffix, "\0"), Row::$name as u16);
                let words = [a, b, c, d, e, f, g, h, i, j, k, l, m];
                let mut arguments = Arguments { words, large: !$suffix.is_empty() };
                // SAFETY: these are the application's own arguments to this function.
                unsafe { intercept::<{ copy_for(Row::$name) }>(&EXPORT, &mut arguments, call_site()) }
            }
        };
    };
}

macro_rules! symbols {
    ($name:ident) => {
        symbol!("MPI_", $name, "");
        symbol!("PMPI_", $name, "");
    };
    ($name:ident $wide:tt) => {
        symbols!($name);
        symbol!("MPI_", $name, "_c");
        symbol!("PMPI_", $name, "_c");
    };
}

for_each_function!(symbols);
