//! Makes the exported symbols from the table.
//!
//! Each function is exported as `MPI_X` and `PMPI_X`, since Open MPI's Fortran bindings call the
//! latter, and as the `_c` forms of both, which mpi4py prefers. Each forwards to the next definition
//! of its own name, so that other PMPI tools still see the call.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::shape::{Arguments, Function};
use crate::loader;

/// One exported symbol.
pub struct Export {
    /// With a final zero.
    name: &'static str,
    /// The row of the table.
    number: u16,
    next: AtomicUsize,
    narrowed: AtomicBool,
}

/// Where a call goes on to.
#[derive(Clone, Copy)]
pub struct Target {
    address: usize,
    /// A `_c` function that the library lacks, for which this is the plain one. mpi4py holds weak
    /// references, and so calls it wherever we could not hide it.
    pub narrowed: bool,
}

impl Export {
    pub const fn new(name: &'static str, number: u16) -> Export {
        Export { name, number, next: AtomicUsize::new(0), narrowed: AtomicBool::new(false) }
    }

    #[inline]
    pub fn function(&self) -> &'static Function {
        &super::table::FUNCTIONS[usize::from(self.number)]
    }

    /// `None` if no loaded library has the function.
    #[inline]
    pub fn target(&self) -> Option<Target> {
        match self.next.load(Acquire) {
            0 => crate::contained(|| self.resolve()).flatten(),
            address => Some(Target { address, narrowed: self.narrowed.load(Relaxed) }),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<Target> {
        let same = loader::next(CStr::from_bytes_with_nul(self.name.as_bytes()).ok()?);
        let plain = || loader::next(&CString::new(self.name.strip_suffix("_c\0")?).ok()?);
        let target = Target { address: same.or_else(plain)?.addr().get(), narrowed: same.is_none() };
        self.narrowed.store(target.narrowed, Relaxed);
        self.next.store(target.address, Release);
        Some(target)
    }
}

impl Target {
    /// # Safety
    /// The arguments must be valid for the function.
    #[inline]
    pub unsafe fn call(self, arguments: &Arguments) -> i32 {
        type W = usize;
        type Widest = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = arguments.words;
        // SAFETY: the caller cleans up the stack on every 64-bit Linux, so a function ignores the
        // arguments that it does not have.
        unsafe { std::mem::transmute::<usize, Widest>(self.address)(a, b, c, d, e, f, g, h, i, j, k, l, m) }
    }
}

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
                use $crate::mpi::export::{Export, call_site};
                static EXPORT: Export =
                    Export::new(concat!($prefix, stringify!($name), $suffix, "\0"), Row::$name as u16);
                let words = [a, b, c, d, e, f, g, h, i, j, k, l, m];
                let mut arguments = $crate::mpi::shape::Arguments { words, large: !$suffix.is_empty() };
                // SAFETY: these are the application's own arguments to this function.
                unsafe {
                    $crate::mpi::intercept::intercept::<{ Row::$name as usize }>(
                        &EXPORT,
                        &mut arguments,
                        call_site(),
                    )
                }
            }
        };
    };
}

macro_rules! symbols {
    ($name:ident) => {
        $crate::mpi::export::symbol!("MPI_", $name, "");
        $crate::mpi::export::symbol!("PMPI_", $name, "");
    };
    ($name:ident $wide:tt) => {
        $crate::mpi::export::symbols!($name);
        $crate::mpi::export::symbol!("MPI_", $name, "_c");
        $crate::mpi::export::symbol!("PMPI_", $name, "_c");
    };
}

macro_rules! functions {
    ($($name:ident: $shape:expr $(, [$($wide:expr),*])?;)*) => {
        #[allow(non_camel_case_types, reason = "spelled as in MPI")]
        enum Row { $($name),* }

        pub const FUNCTIONS: &[Function] = &[$(Function {
            name: concat!("MPI_", stringify!($name)),
            shape: $shape,
            wide: &[$($($wide),*)?],
        }),*];

        $($crate::mpi::export::symbols!($name $([$($wide),*])?);)*
    };
}

pub(crate) use {functions, symbol, symbols};
