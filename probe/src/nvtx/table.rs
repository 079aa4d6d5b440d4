//! The functions that go into NVTX's tables, by the numbers in `nvtxTypes.h`.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::wchar_t;

use super::kept::Handle;
use super::ranges;
use super::text::{Attributes, Text};

pub type ExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_int, *mut *const *mut *const c_void, *mut c_uint) -> c_int,
}

const CALLBACKS: u32 = 1;
const CORE: c_int = 1;
const CORE2: c_int = 5;
/// What push and pop return without a tool. A program may print it, so it stays the same with us.
const NO_DEPTH: c_int = -2;

macro_rules! functions {
    ($($number:literal: ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        [$(($number, {
            unsafe extern "C" fn function($($argument: $type),*) $(-> $result)? {
                #[allow(unused_unsafe, reason = "a few have no pointer to follow")]
                // SAFETY: the arguments are the program's, and are what NVTX's interface asks for.
                unsafe { $body }
            }
            function as *const c_void
        })),*]
    };
}

type Event = *const Attributes;

/// Entries that are left alone do nothing.
///
/// # Safety
/// `export_table` is NVTX's.
pub unsafe fn fill(export_table: ExportTable) -> Option<()> {
    let core = functions! {
        1: (event: Event) { ranges::mark(None, Text::of(event)) }
        2: (name: *const c_char) { ranges::mark(None, Text::narrow(name)) }
        3: (name: *const wchar_t) { ranges::mark(None, Text::wide(name)) }
        4: (event: Event) -> u64 { ranges::start(None, Text::of(event)) }
        5: (name: *const c_char) -> u64 { ranges::start(None, Text::narrow(name)) }
        6: (name: *const wchar_t) -> u64 { ranges::start(None, Text::wide(name)) }
        7: (id: u64) { ranges::end(id) }
        8: (event: Event) -> c_int { ranges::push(None, Text::of(event)); NO_DEPTH }
        9: (name: *const c_char) -> c_int { ranges::push(None, Text::narrow(name)); NO_DEPTH }
        10: (name: *const wchar_t) -> c_int { ranges::push(None, Text::wide(name)); NO_DEPTH }
        11: () -> c_int { ranges::pop(None); NO_DEPTH }
        14: (thread: u32, name: *const c_char) { ranges::name_thread(thread, Text::narrow(name)) }
        15: (thread: u32, name: *const wchar_t) { ranges::name_thread(thread, Text::wide(name)) }
    };
    let with_domains = functions! {
        1: (domain: Handle, event: Event) { ranges::mark(domain, Text::of(event)) }
        2: (domain: Handle, event: Event) -> u64 { ranges::start(domain, Text::of(event)) }
        3: (_domain: Handle, id: u64) { ranges::end(id) }
        4: (domain: Handle, event: Event) -> c_int { ranges::push(domain, Text::of(event)); NO_DEPTH }
        5: (domain: Handle) -> c_int { ranges::pop(domain); NO_DEPTH }
        10: (_domain: Handle, text: *const c_char) -> Handle { Text::narrow(text).register() }
        11: (_domain: Handle, text: *const wchar_t) -> Handle { Text::wide(text).register() }
        12: (name: *const c_char) -> Handle { Text::narrow(name).register() }
        13: (name: *const wchar_t) -> Handle { Text::wide(name).register() }
    };
    // SAFETY: NVTX answers with null or with a table that begins with its size.
    let callbacks =
        unsafe { export_table(CALLBACKS).as_ref() }.filter(|it| it.size >= size_of::<Callbacks>())?;
    for (module, functions) in [(CORE, &core[..]), (CORE2, &with_domains[..])] {
        let (mut table, mut last) = (std::ptr::null(), 0);
        // SAFETY: both are valid places to write.
        if unsafe { (callbacks.module_table)(module, &mut table, &mut last) } == 0 || table.is_null() {
            continue;
        }
        for &(number, function) in functions.iter().filter(|&&(number, _)| number <= last as usize) {
            // SAFETY: the table ends with a null entry no earlier than at `last`, and its other
            // entries point to the function pointers that NVTX calls.
            if let Some(slot) = unsafe { (*table.add(number)).as_mut() } {
                *slot = function;
            }
        }
    }
    Some(())
}
