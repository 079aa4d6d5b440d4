//! The places in which the loader has stored a function's address for a module: its offset table, and C++'s tables
//! of virtual functions.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::tables::{Module, Name, Relocation, modules};
use super::writable::with_writable;

/// On x86-64: a word of data, an entry of the offset table, and one for a call.
const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

pub struct Slot {
    place: &'static AtomicUsize,
    function: usize,
}

/// Each place whose symbol `choose` wants, with its answer.
pub fn slots<T>(module: &'static Module, choose: impl Fn(&CStr) -> Option<T>) -> Vec<(Slot, T)> {
    let tables = module.tables();
    let all = tables.relocations().chain(tables.call_relocations());
    let slot = |it: &Relocation| {
        let name = tables.name((it.info >> 32) as usize);
        let answer = choose(name)?;
        // SAFETY: the loader has stored an aligned address there, and the module stays loaded.
        let place = unsafe { AtomicUsize::from_ptr(module.bias.wrapping_add(it.offset) as *mut usize) };
        let mut function = place.load(Relaxed);
        // Under lazy binding it may still point at the module's stub, which would overwrite it at the first call.
        if module.span().contains(&function) {
            let mut all = std::iter::once(module).chain(modules()).map(Module::tables);
            function = all.find_map(|it| it.function(it.find(Name::new(name))?))?;
        }
        (function != 0).then_some((Slot { place, function }, answer))
    };
    all.filter(|it| ADDRESS_RELOCATIONS.contains(&(it.info as u32)) && it.addend == 0)
        .filter_map(slot)
        .collect()
}

/// Points a place at `ours`, if it has the same function as the first place did. That one is kept in `real`.
pub fn redirect(Slot { place, function }: Slot, real: &AtomicUsize, ours: usize) {
    if real.compare_exchange(0, function, Relaxed, Relaxed).err().is_none_or(|first| first == function) {
        let start = place.as_ptr().addr();
        with_writable(start..start + size_of::<usize>(), || place.store(ours, Relaxed));
    }
}
