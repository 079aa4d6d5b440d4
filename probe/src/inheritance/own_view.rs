//! What a program reads in `LD_PRELOAD`, once the loader is done with it.
//!
//! The loader's entry for the probe holds a `$`, which `make`, `eval` or a remote shell would expand, so the
//! program gets a plain path. One whose starter had set a list of its own gets just that list: many start
//! themselves again until they find it. [`super::exec`] gives the next program the loader's entry either way.
//!
//! The list that the kernel made stays as it is. Go reads that one, and starts programs without the C library.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use rankscope_spool::preload::{self, ENTRY, LD_PRELOAD, PLATFORM};

use super::variables::{Variables, value_of};

/// Follows the probe's entry, in place of a colon, where the starter had left the probe out.
pub const PUT_BACK: &[u8] = b" ";

pub fn make() -> Option<()> {
    /// The new entry and the new list. Nothing else may refer to them later, and a leak checker would complain.
    static VIEW: OnceLock<(CString, Vec<usize>)> = OnceLock::new();

    let variables = Variables::current();
    let (list, entry) = (variables.get(LD_PRELOAD)?.to_bytes(), variables.get(ENTRY)?.to_str().ok()?);
    let shown = match list.strip_prefix(entry.as_bytes()).and_then(|rest| rest.strip_prefix(PUT_BACK)) {
        Some(theirs) => theirs.to_vec(),
        None if preload::has_probe(list) => {
            let plain = entry.replace(PLATFORM, "");
            preload::with_probe_as(plain.as_bytes(), list).collect::<Vec<_>>().join(&b':')
        }
        None => return None,
    };
    let new_entry = CString::new([LD_PRELOAD.as_bytes(), b"=", &shown].concat()).ok()?;
    let replaced = variables.entries().filter_map(|entry| match value_of(entry, LD_PRELOAD) {
        Some(_) => (!shown.is_empty()).then_some(new_entry.as_ptr()),
        None => Some(entry.as_ptr()),
    });
    let addresses = replaced.map(<*const c_char>::expose_provenance).chain([0]).collect();
    // SAFETY: both last for ever, and the loader runs constructors before `main` can start a thread.
    unsafe { Variables(VIEW.get_or_init(|| (new_entry, addresses)).1.as_ptr().cast()).make_current() };
    Some(())
}
