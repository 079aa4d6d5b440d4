//! Reads the loaded modules' symbol tables as the loader does.
//!
//! Unlike `dlsym`, this takes no lock, allocates nothing and leaves `dlerror` alone. So it works while a
//! library is being relocated, while a sanitizer starts, and in a child of `vfork`.

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::Elf64_Sym;

const END: isize = 0;
const CALL_RELOCATION_BYTES: isize = 2;
const HASH: isize = 4;
const STRINGS: isize = 5;
const SYMBOLS: isize = 6;
const RELOCATIONS: isize = 7;
const RELOCATION_BYTES: isize = 8;
const CALL_RELOCATIONS: isize = 23;
const GNU_HASH: isize = 0x6fff_fef5;
const VERSIONS: isize = 0x6fff_fff0;
const RELATIVE_COUNT: isize = 0x6fff_fff9;
const IS_OLD_VERSION: u16 = 0x8000;
const FUNCTION: u8 = 2;

/// The public start of `struct link_map`.
#[repr(C)]
pub struct Module {
    pub bias: usize,
    path: *const c_char,
    entries: *const Entry,
    next: *const Module,
}

/// `ElfW(Dyn)`.
#[repr(C)]
struct Entry {
    tag: isize,
    value: usize,
}

/// `ElfW(Rela)`.
#[repr(C)]
pub struct Relocation {
    pub offset: usize,
    pub info: u64,
    pub addend: usize,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const Module,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: Entry;
}

/// The executable and the libraries, in the order of loading. Those that were there from the start, the
/// C library among them, stay for good. To go past them, the caller must keep `dlclose` out.
pub fn modules() -> impl Iterator<Item = &'static Module> + Clone {
    // SAFETY: the loader keeps this list whole.
    unsafe { std::iter::successors(_r_debug.first.as_ref(), |module| module.next.as_ref()) }
}

/// Those that were loaded after the probe.
pub fn later_modules() -> impl Iterator<Item = &'static Module> + Clone {
    modules().skip_while(|module| !module.is_ours()).skip(1)
}

impl Module {
    pub fn is_ours(&self) -> bool {
        std::ptr::eq(self.entries, &raw const _DYNAMIC)
    }

    /// Holds its code, which linkers put before the dynamic section.
    pub fn span(&self) -> Range<usize> {
        self.bias..self.entries.addr()
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: every module has a name, if only an empty one.
        unsafe { CStr::from_ptr(self.path) }
    }

    pub fn tables(&self) -> Tables {
        let mut tables = Tables { bias: self.bias, ..Tables::default() };
        let mut entry = self.entries;
        // SAFETY: the entries run to one that marks the end.
        while let Some(&Entry { tag, value }) = unsafe { entry.as_ref() }.filter(|it| it.tag != END) {
            match tag {
                HASH => tables.hash = self.address(value),
                GNU_HASH => tables.gnu_hash = self.address(value),
                STRINGS => tables.strings = self.address(value),
                SYMBOLS => tables.symbols = self.address(value),
                VERSIONS => tables.versions = self.address(value),
                RELOCATIONS => tables.relocations = self.address(value),
                RELOCATION_BYTES => tables.relocation_bytes = value,
                CALL_RELOCATIONS => tables.call_relocations = self.address(value),
                CALL_RELOCATION_BYTES => tables.call_relocation_bytes = value,
                RELATIVE_COUNT => tables.relative_count = value,
                _ => {}
            }
            entry = entry.wrapping_add(1);
        }
        tables
    }

    /// The loader adds the bias to these entries only where it can write to them.
    fn address(&self, value: usize) -> usize {
        let (moved, near) = (value.wrapping_add(self.bias), self.entries.addr());
        if moved.abs_diff(near) < value.abs_diff(near) { moved } else { value }
    }
}

/// A symbol's name, with the hash under which GNU tables file it.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a CStr,
    pub hash: u32,
}

impl Name<'_> {
    pub fn new(text: &CStr) -> Name<'_> {
        let hash =
            text.to_bytes().iter().fold(5381u32, |sum, &byte| sum.wrapping_mul(33).wrapping_add(byte.into()));
        Name { text, hash }
    }

    fn old_hash(&self) -> u32 {
        self.text.to_bytes().iter().fold(0u32, |sum, &byte| {
            let sum = (sum << 4).wrapping_add(byte.into());
            (sum ^ (sum >> 24 & 0xf0)) & 0x0fff_ffff
        })
    }
}

/// Where a module's tables lie. Zero stands for one that it lacks.
#[derive(Default)]
pub struct Tables {
    bias: usize,
    hash: usize,
    gnu_hash: usize,
    strings: usize,
    symbols: usize,
    versions: usize,
    relocations: usize,
    relocation_bytes: usize,
    call_relocations: usize,
    call_relocation_bytes: usize,
    relative_count: usize,
}

/// An item of one of a loaded module's tables.
fn item<T>(table: usize, index: usize) -> &'static T {
    // SAFETY: the callers take the table and the index from the module's own description.
    unsafe { &*(table as *const T).add(index) }
}

impl Tables {
    pub fn symbol(&self, index: usize) -> &'static Elf64_Sym {
        item(self.symbols, index)
    }

    /// Where that entry lies.
    pub fn place_of(&self, index: usize) -> usize {
        self.symbols + index * size_of::<Elf64_Sym>()
    }

    pub fn name(&self, index: usize) -> &'static CStr {
        // SAFETY: a symbol's name is a string in this table.
        unsafe { CStr::from_ptr((self.strings + self.symbol(index).st_name as usize) as *const c_char) }
    }

    /// Those that may name a symbol, but for the calls' own.
    pub fn relocations(&self) -> impl Iterator<Item = &'static Relocation> {
        (self.relative_count..self.relocation_bytes / size_of::<Relocation>())
            .map(|index| item(self.relocations, index))
    }

    /// The calls' own.
    pub fn call_relocations(&self) -> impl Iterator<Item = &'static Relocation> {
        (0..self.call_relocation_bytes / size_of::<Relocation>())
            .map(|index| item(self.call_relocations, index))
    }

    /// The address of the plain function that the module has at an index.
    pub fn function(&self, index: usize) -> Option<usize> {
        let symbol = self.symbol(index);
        (symbol.st_info & 0xf == FUNCTION).then(|| self.bias.wrapping_add(symbol.st_value as usize))
    }

    /// The index of the module's definition, in its current version.
    pub fn find(&self, name: Name) -> Option<usize> {
        let is_it = |index| {
            self.symbol(index).st_shndx != 0
                && (self.versions == 0 || item::<u16>(self.versions, index) & IS_OLD_VERSION == 0)
                && self.name(index) == name.text
        };
        if self.gnu_hash != 0 {
            let mut index = self.first_candidate(name.hash)?;
            loop {
                let word = self.chain_word(index).load(Relaxed);
                if word | 1 == name.hash | 1 && is_it(index) {
                    return Some(index);
                }
                index = (word & 1 == 0).then_some(index + 1)?;
            }
        }
        let word = |index| *item::<u32>(self.hash, index) as usize;
        let buckets = (self.hash != 0).then(|| word(0)).filter(|&count| count > 0)?;
        let first = word(2 + name.old_hash() as usize % buckets);
        std::iter::successors(Some(first), |index| Some(word(2 + buckets + index)))
            .take_while(|&index| index != 0)
            .find(|&index| is_it(index))
    }

    /// Like [`Tables::find`], for many names in a row. Most are turned away by their hash alone.
    pub fn has(&self, hash: u32, text: impl FnOnce() -> &'static CStr) -> bool {
        (self.gnu_hash == 0 || self.first_candidate(hash).is_some())
            && self.find(Name { text: text(), hash }).is_some()
    }

    /// The number of buckets, the first symbol that is filed, and the filter's words and shift.
    fn header(&self) -> &'static [u32; 4] {
        item(self.gnu_hash, 0)
    }

    fn buckets(&self) -> usize {
        self.gnu_hash + 16 + 8 * self.header()[2] as usize
    }

    fn first_candidate(&self, hash: u32) -> Option<usize> {
        let &[buckets, _, words, shift] = self.header();
        let filter = *item::<u64>(self.gnu_hash + 16, ((hash / 64) & words.checked_sub(1)?) as usize);
        if filter >> (hash % 64) & filter >> (hash.wrapping_shr(shift) % 64) & 1 == 0 {
            return None;
        }
        Some(*item::<u32>(self.buckets(), hash.checked_rem(buckets)? as usize) as usize).filter(|&it| it != 0)
    }

    /// A symbol's hash, but for the lowest bit, which marks the last of a bucket.
    pub fn chain_word(&self, index: usize) -> &'static AtomicU32 {
        let &[buckets, first, ..] = self.header();
        item(self.buckets(), buckets as usize + index - first as usize)
    }

    /// The indexes of what the module exports, if it has a GNU table.
    pub fn exports(&self) -> Option<Range<usize>> {
        let &[buckets, first, ..] = (self.gnu_hash != 0).then(|| self.header())?;
        let starts = (0..buckets as usize).rev().map(|bucket| *item::<u32>(self.buckets(), bucket) as usize);
        let last_start = starts.max().filter(|&it| it != 0)?;
        let last = (last_start..).find(|&index| self.chain_word(index).load(Relaxed) & 1 == 1)?;
        Some(first as usize..last + 1)
    }
}

/// A function of the C library's that we stand in front of, or another tool's stand-in for it.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Next {
        Next { name, address: AtomicUsize::new(0) }
    }

    pub fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            let name = Name::new(self.name);
            // Where CUDA has loaded the probe, the C library came before it.
            let others = later_modules().chain(modules().take_while(|module| !module.is_ours()));
            let found = others.map(Module::tables).find_map(|tables| tables.function(tables.find(name)?));
            self.address.store(found.unwrap_or(0), Relaxed);
        }
        self.address.load(Relaxed)
    }
}
