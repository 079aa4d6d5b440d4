//! Where a directive is, for a runtime that does not say.

use std::ops::Range;
use std::sync::OnceLock;

use crate::loader;

/// Ours, libgomp's, and one of the program's.
const MAX_FRAMES: usize = 24;

/// The return address of the first frame outside libgomp and the probe, or zero.
pub fn outside_runtime() -> u64 {
    static SKIPPED: OnceLock<Vec<Range<u64>>> = OnceLock::new();
    let skipped = SKIPPED.get_or_init(|| {
        let ours = outside_runtime as *const () as u64;
        let modules = loader::modules().into_iter();
        let skipped = modules.filter(|module| super::is_libgomp(module) || module.holds(ours));
        skipped.map(|module| module.start..module.end).collect()
    });
    let mut frames = [std::ptr::null_mut(); MAX_FRAMES];
    // SAFETY: the array has room for as many frames as are asked for.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as i32) };
    let mut addresses = frames.iter().take(count as usize).map(|frame| frame.addr() as u64);
    addresses.find(|address| !skipped.iter().any(|code| code.contains(address))).unwrap_or(0)
}
