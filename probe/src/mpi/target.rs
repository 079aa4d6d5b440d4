//! Where each exported symbol forwards its calls to.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::shape::Arguments;
use crate::loader;

/// One exported symbol.
pub struct Export {
    /// With a final zero.
    name: &'static str,
    /// The row of the table.
    pub row: u16,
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
    pub const fn new(name: &'static str, row: u16) -> Export {
        Export { name, row, next: AtomicUsize::new(0), narrowed: AtomicBool::new(false) }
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
