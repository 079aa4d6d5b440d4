//! Hides each of our symbols for as long as no library has the function that it stands in for.
//!
//! A program may ask whether MPI is there by a weak reference, by `dlsym`, or by loading a plugin that
//! needs it. The loader itself gives the right answer to all three once a symbol's hash is spoilt in our table.
//!
//! `__gmon_start__` gives us the two moments that matter, since the C library's start file puts a weak
//! reference to it into every module, and calls it before the module's constructors:
//!
//! - The first such call comes before any code of the job's. We then undo the weak references that are bound to us.
//! - Made an indirect function, it is resolved for each library that is loaded later, after all that the library
//!   needs has been mapped. As one from the start it would make the loader complain of the libraries that are
//!   bound before the probe is.
//!
//! Writing to the table would add a tenth to the start of a small program, so that waits for `dlopen` or `dlsym`.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::real_dlsym;
use super::tables::{Module, Name, Tables, later_modules, modules};
use super::writable::with_writable;
use crate::{contained, errno};

const HOOK: &CStr = c"__gmon_start__";
/// These stand in for nothing. CUDA and NVTX look for the last two in the library that a variable names.
const ENTRY_POINTS: [&CStr; 3] = [HOOK, c"InitializeInjection", c"InitializeInjectionNvtx2"];
const OPENACC_ENTRY_POINT: &CStr = c"acc_register_library";
/// Any beyond these stay in view.
const MAX_EXPORTS: usize = 1024;
const SPOILT: u32 = 2;
const INDIRECT_FUNCTION: u8 = 10;
const WEAK: u8 = 2;
/// The relocations that store a symbol's address: in the offset table, and in data.
const ADDRESS_RELOCATIONS: &[u32] = if cfg!(target_arch = "x86_64") {
    &[6, 1]
} else if cfg!(target_arch = "aarch64") {
    &[1025, 257]
} else {
    &[]
};

/// How many modules the process began with. Zero until it has been counted.
static AT_START: AtomicUsize = AtomicUsize::new(0);
/// Whether the modules refer to our hook, and it has yet to be made indirect.
static IS_HOOK_PLAIN: AtomicBool = AtomicBool::new(false);
/// How many modules the table is right for, and their [`fingerprint`].
static KNOWN: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if is_first_time() {
        errno::kept(|| contained(unbind_weak_references));
        IS_HOOK_PLAIN.store(true, Relaxed);
    }
}

/// For the probe's constructor. A program that was built with `-pg` has a hook of its own, so we would
/// not hear of later libraries, and must stay in view for them.
pub fn on_load() {
    if is_first_time() {
        unbind_weak_references();
    }
}

/// For `dlopen`. The library may refer to our symbols before it refers to the hook.
pub fn before_loading() {
    // No thread may go on before this is done, so each that comes in time does it.
    if IS_HOOK_PLAIN.load(Acquire) {
        crate::loader::while_nothing_unloads(make_hook_indirect).inspect(|()| resolve_hook());
        IS_HOOK_PLAIN.store(false, Release);
    }
}

/// For `dlsym`, which would find our symbol although its library never came, or has been unloaded.
/// A sanitizer that is starting asks for the C library's functions, and cannot be called into yet.
pub fn before_lookup(name: &CStr) -> Option<()> {
    let ours = modules().take(AT_START.load(Relaxed)).find(|module| module.is_ours())?;
    ours.tables().find(Name::new(name))?;
    function_from_the_start(name).is_none().then(|| {
        before_loading();
        resolve_hook();
    })
}

/// Has [`update`] run under the loader's lock.
fn resolve_hook() {
    // SAFETY: the name is a string.
    unsafe { real_dlsym()(libc::RTLD_DEFAULT, HOOK.as_ptr()) };
}

fn is_first_time() -> bool {
    let is_first = AT_START.load(Relaxed) == 0;
    if is_first {
        AT_START.store(modules().count(), Relaxed);
    }
    is_first
}

/// The next definition of a function, if it is in a library that the process began with.
pub fn function_from_the_start(name: &CStr) -> Option<usize> {
    let (name, later) =
        (Name::new(name), modules().take(AT_START.load(Relaxed)).skip_while(|it| !it.is_ours()));
    later.skip(1).map(Module::tables).find_map(|tables| Some(tables.function(tables.find(name)?)))?
}

/// The first definition of a function or a variable in the program, or in a library that it began with.
pub fn symbol_from_the_start(name: &CStr) -> Option<usize> {
    let name = Name::new(name);
    modules().take(AT_START.load(Relaxed)).find_map(|module| {
        let tables = module.tables();
        Some(module.bias.wrapping_add(tables.symbol(tables.find(name)?).st_value as usize))
    })
}

/// Whether a library has the function.
pub fn is_defined_elsewhere(name: &CStr) -> bool {
    crate::loader::while_nothing_unloads(|| is_defined_later(Name::new(name)))
}

fn is_defined_later(name: Name) -> bool {
    later_modules().any(|module| module.tables().find(name).is_some())
}

fn is_entry_point(name: &CStr) -> bool {
    let has_openacc_runtime = || {
        let is_nvhpcs = |it: &Module| it.path().to_bytes().windows(10).any(|part| part == b"libacchost");
        // SAFETY: the name is a string.
        later_modules().any(is_nvhpcs) || !unsafe { libc::getenv(c"ACC_PROFLIB".as_ptr()) }.is_null()
    };
    ENTRY_POINTS.contains(&name) || name == OPENACC_ENTRY_POINT && has_openacc_runtime()
}

/// The modules that the process begins with are bound before we can hide anything.
fn unbind_weak_references() -> Option<()> {
    let our_code = modules().find(|module| module.is_ours())?.span();
    for module in modules().filter(|module| !module.is_ours()) {
        let tables = module.tables();
        for relocation in tables.relocations().filter(|it| ADDRESS_RELOCATIONS.contains(&(it.info as u32))) {
            let (slot, index) =
                (module.bias.wrapping_add(relocation.offset), (relocation.info >> 32) as usize);
            // SAFETY: the loader has stored an address there.
            let target = unsafe { (slot as *const usize).read_unaligned() }.wrapping_sub(relocation.addend);
            if our_code.contains(&target)
                && tables.symbol(index).st_info >> 4 == WEAK
                && tables.symbol(index).st_shndx == 0
                && !is_entry_point(tables.name(index))
                && !is_defined_later(Name::new(tables.name(index)))
            {
                // SAFETY: this is what the loader would have stored.
                let unbind = || unsafe { (slot as *mut usize).write_unaligned(relocation.addend) };
                with_writable(slot..slot + size_of::<usize>(), unbind);
            }
        }
    }
    Some(())
}

fn make_hook_indirect() -> Option<()> {
    /// The loader holds its lock. A module that has found the hook by one reference may call it by another,
    /// which is bound lazily, so the answer cannot be null.
    extern "C" fn resolve() -> extern "C" fn() {
        extern "C" fn nothing() {}
        errno::kept(|| contained(update));
        nothing
    }
    let ours = modules().find(|module| module.is_ours())?;
    let tables = ours.tables();
    let index = tables.find(Name::new(HOOK))?;
    if tables.symbol(index).st_info & 0xf == INDIRECT_FUNCTION {
        return Some(());
    }
    let place = tables.place_of(index);
    with_writable(place..place + size_of::<libc::Elf64_Sym>(), || {
        // SAFETY: that is the symbol's entry, which nobody else writes to.
        let symbol = unsafe { &mut *(place as *mut libc::Elf64_Sym) };
        symbol.st_value = (resolve as *const () as usize - ours.bias) as u64;
        symbol.st_info = symbol.st_info & 0xf0 | INDIRECT_FUNCTION;
    })
}

/// Makes the table right for the modules that are loaded now.
fn update() -> Option<()> {
    let (known, count) = (KNOWN[0].load(Relaxed), later_modules().count());
    let has_only_grown = known > 0 && fingerprint(known) == KNOWN[1].load(Relaxed);
    if has_only_grown && known == count {
        return Some(());
    }
    let ours = modules().find(|module| module.is_ours())?.tables();
    let exports = ours.exports()?;
    let (mut hashes, mut in_view) = ([0; MAX_EXPORTS], [false; MAX_EXPORTS]);
    for ((index, hash), is_in_view) in exports.clone().zip(&mut hashes).zip(&mut in_view) {
        let name = Name::new(ours.name(index));
        let was_in_view = (ours.chain_word(index).load(Relaxed) ^ name.hash) & SPOILT == 0;
        (*hash, *is_in_view) = (name.hash, has_only_grown && was_in_view || is_entry_point(name.text));
    }
    for theirs in later_modules().skip(if has_only_grown { known } else { 0 }).map(Module::tables) {
        for ((index, &hash), is_in_view) in exports.clone().zip(&hashes).zip(&mut in_view) {
            *is_in_view = *is_in_view || theirs.has(hash, || ours.name(index));
        }
    }
    store(&ours, exports, &hashes, &in_view)?;
    KNOWN[0].store(count, Relaxed);
    KNOWN[1].store(fingerprint(count), Relaxed);
    Some(())
}

fn store(ours: &Tables, exports: std::ops::Range<usize>, hashes: &[u32], in_view: &[bool]) -> Option<()> {
    let place = |index| ours.chain_word(index).as_ptr().addr();
    with_writable(place(exports.start)..place(exports.end - 1) + size_of::<u32>(), || {
        for ((index, hash), &is_in_view) in exports.zip(hashes).zip(in_view) {
            let (word, hash) = (ours.chain_word(index), if is_in_view { *hash } else { hash ^ SPOILT });
            word.store(hash & !1 | word.load(Relaxed) & 1, Relaxed);
        }
    })
}

/// Changes when one of the first so many modules is unloaded, even if another takes its place.
fn fingerprint(count: usize) -> usize {
    let mix = |sum: usize, part: usize| sum.wrapping_mul(0x0100_0000_01b3) ^ part;
    later_modules().take(count).fold(0, |sum, it| mix(mix(sum, it.span().end), it.path().count_bytes()))
}
