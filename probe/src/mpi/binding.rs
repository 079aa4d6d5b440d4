//! Finds the user's call site behind a Fortran binding.
//!
//! From Fortran, a wrapper's return address lies in the binding library. Those have no frame pointers,
//! so the first call from each site is unwound. That shows where each of their frames keeps its return
//! address, and later calls only read those words.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use crate::loader;

/// Open MPI's, and those of MPICH and its kin.
const LIBRARIES: [&str; 5] = ["libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichf90", "libfmpich"];
const MAX_FRAMES: usize = 4;
/// A frame with `alloca` may be smaller next time. Above any caller there is this much more stack.
const MAX_FRAME_BYTES: usize = 2048;

/// One thread's knowledge of the bindings.
pub struct Bindings {
    code: Vec<Range<u64>>,
    known: BTreeMap<u64, Return>,
}

#[derive(Clone, Copy)]
enum Return {
    /// Into the user's code, or into a binding that cannot be seen through.
    Site,
    /// Into a binding, whose own return address is this many bytes further up the stack.
    Binding(usize),
}

impl Bindings {
    pub fn new() -> Bindings {
        let modules = loader::modules().into_iter();
        let bindings = modules.filter(|module| LIBRARIES.iter().any(|name| module.name().starts_with(name)));
        Bindings { code: bindings.map(|module| module.start..module.end).collect(), known: BTreeMap::new() }
    }

    /// The call site for a wrapper that returns to `address`.
    ///
    /// # Safety
    /// `anchor` must be the address of the same local variable in every wrapper, which is still running.
    #[inline(always)]
    pub unsafe fn site(&mut self, address: u64, anchor: usize) -> u64 {
        // SAFETY: the caller's promise.
        if self.code.is_empty() { address } else { unsafe { self.look_behind(address, anchor) } }
    }

    #[inline(never)]
    unsafe fn look_behind(&mut self, address: u64, anchor: usize) -> u64 {
        if !self.holds(address) {
            return address;
        }
        let (mut next, mut slot) = (address, anchor);
        for _ in 0..=MAX_FRAMES {
            match self.known.get(&next) {
                Some(Return::Site) => return next,
                Some(&Return::Binding(bytes)) => {
                    slot += bytes;
                    // SAFETY: it lies in the frames that led here, or at worst a little above them.
                    next = unsafe { (slot as *const u64).read_volatile() };
                }
                None => break,
            }
        }
        crate::contained(|| self.learn(address, anchor)).flatten().unwrap_or_else(|| {
            self.known.insert(address, Return::Site);
            address
        })
    }

    #[cold]
    fn learn(&mut self, address: u64, anchor: usize) -> Option<u64> {
        let callers = backtrace()?.into_iter().skip_while(|&(it, _)| it != address).skip(1);
        let (mut inner, mut slot) = (address, anchor);
        for (caller, top) in callers.take(MAX_FRAMES) {
            top.checked_sub(slot).filter(|&bytes| bytes <= MAX_FRAME_BYTES)?;
            // SAFETY: these words lie between a running wrapper's frame and one of its callers'.
            let is_slot = |&at: &usize| unsafe { (at as *const u64).read_volatile() } == caller;
            let found = (slot + 8..top).step_by(8).rev().find(is_slot)?;
            self.known.insert(inner, Return::Binding(found - slot));
            if !self.holds(caller) {
                self.known.insert(caller, Return::Site);
                return Some(caller);
            }
            (inner, slot) = (caller, found);
        }
        None
    }

    fn holds(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }
}

/// The innermost return addresses, each with the stack pointer that goes with it.
fn backtrace() -> Option<Vec<(u64, usize)>> {
    type Getter = unsafe extern "C" fn(*mut c_void) -> usize;
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    type Walker = unsafe extern "C" fn(Visit, *mut c_void) -> c_int;
    struct Walk(Getter, Getter, Vec<(u64, usize)>);

    unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
        // SAFETY: `walk` is the one below, and `context` is the unwinder's own.
        unsafe {
            let Walk(address, top, frames) = &mut *walk.cast::<Walk>();
            frames.push((address(context) as u64, top(context)));
            // Any code but zero ends the walk.
            c_int::from(frames.len() == frames.capacity())
        }
    }

    // SAFETY: the library is GCC's unwinder, which stays loaded, and these are its functions' types.
    unsafe {
        let library = libc::dlopen(c"libgcc_s.so.1".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            libc::dlerror();
            return None;
        }
        let find = |name| loader::lookup(library, name).map(|it| it.as_ptr());
        let getter = |name| find(name).map(|it| std::mem::transmute::<*mut c_void, Getter>(it));
        let mut walk = Walk(getter(c"_Unwind_GetIP")?, getter(c"_Unwind_GetCFA")?, Vec::with_capacity(32));
        std::mem::transmute::<*mut c_void, Walker>(find(c"_Unwind_Backtrace")?)(
            visit,
            (&raw mut walk).cast(),
        );
        Some(walk.2)
    }
}
