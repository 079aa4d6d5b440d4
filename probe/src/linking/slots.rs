//! The places in which the loader has stored a function's address for a module: its offset table, and C++'s tables
//! of virtual functions.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::tables::Module;
use super::writable::with_writable;

/// On x86-64: a word of data, an entry of the offset table, and one for a call.
const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// The address of each place whose symbol `choose` wants, with its answer.
pub fn slots<T>(module: &Module, choose: impl Fn(&CStr) -> Option<T>) -> Vec<(usize, T)> {
    let tables = module.tables();
    let all = tables.relocations().chain(tables.call_relocations());
    all.filter(|it| ADDRESS_RELOCATIONS.contains(&(it.info as u32)) && it.addend == 0)
        .filter_map(|it| {
            Some((module.bias.wrapping_add(it.offset), choose(tables.name((it.info >> 32) as usize))?))
        })
        .collect()
}

/// Points a place at `ours`, if it has the same function as the first place did. That one is kept in `real`.
pub fn redirect(slot: usize, real: &AtomicUsize, ours: usize) {
    // SAFETY: the loader has stored an aligned address there, and the module stays loaded.
    let place = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
    let target = place.load(Relaxed);
    if real.compare_exchange(0, target, Relaxed, Relaxed).err().is_none_or(|first| first == target)
        && target != 0
    {
        with_writable(slot..slot + size_of::<usize>(), || place.store(ours, Relaxed));
    }
}
