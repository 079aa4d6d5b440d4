//! Gives each communicator a label that all its ranks arrive at without talking: a hash of its unique
//! id, or else its parent's label, the split's place in order, and the colour.
//!
//! Asking NCCL about a communicator that is still being made is an error, and a split in a group or
//! of a non-blocking communicator gives out its handle later. So what cannot be learnt when one is
//! made is learnt at its first operation.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use rankscope_spool::nccl::Seat;
use rankscope_spool::{Definition, clock};

use super::binding::Binding;
use crate::recorder::{Recorder, lock};

/// The most communicators whose handles are awaited. That of a failed one never comes.
const MAX_AWAITED: usize = 1024;

/// Handles that have been defined, each in the one slot that it can have. Operations look here first.
static DEFINED: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];
static TABLE: Mutex<Table> =
    Mutex::new(Table { known: BTreeMap::new(), awaited: Vec::new(), joined: BTreeMap::new() });

struct Table {
    known: BTreeMap<usize, Known>,
    /// Where NCCL will write a handle, and the label for it.
    awaited: Vec<(usize, String)>,
    /// How often each rank has joined by each id. `NCCL_COMM_ID` makes all ids the same.
    joined: BTreeMap<(u64, i32), u32>,
}

#[derive(Default)]
struct Known {
    /// `None` if it was made by a call that we did not see.
    label: Option<String>,
    is_defined: bool,
    /// How many children it has had by each way of making them.
    children: BTreeMap<String, u32>,
}

fn slot(handle: usize) -> &'static AtomicUsize {
    &DEFINED[handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54]
}

/// FNV-1a, which unlike the standard library's hash is the same in every build.
fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes
        .into_iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The label of a communicator that is being joined by its id. The seat is defined at once, so that
/// it is known even if the call never returns.
pub fn join(recorder: &Recorder, id: &[u8], rank: i32, size: i32) -> Option<String> {
    let id = hash(id.iter().copied());
    let (own, size) = (u32::try_from(rank).ok()?, u32::try_from(size).ok().filter(|_| rank < size)?);
    let earlier = *lock(&TABLE).joined.entry((id, rank)).and_modify(|count| *count += 1).or_default();
    let label = format!("nccl {:016x}", id.wrapping_add(earlier.into()));
    define(recorder, 0, Some(Seat { label: label.clone(), rank: own, size, device: None }));
    Some(label)
}

/// A label for a communicator whose ranks are all in this process.
pub fn private_label(recorder: &Recorder) -> String {
    let own =
        format!("{} {:?} {}", rankscope_spool::settings::host_name(), recorder.spool.key(), clock::now_ns());
    format!("nccl {:016x}", hash(own.into_bytes()))
}

/// The label of the part of a split that has this colour. Every rank of the parent makes the call.
pub fn split(parent: usize, colour: i32) -> Option<String> {
    Some(format!("{}:{colour}", child(parent, "split".into())?)).filter(|_| colour >= 0)
}

/// The label of what is left of `parent`. Only the ranks that stay make the call.
pub fn shrink(parent: usize, excluded: &[i32]) -> Option<String> {
    let mut excluded = excluded.to_vec();
    excluded.sort_unstable();
    child(parent, format!("shrink {:x}", hash(excluded.iter().flat_map(|rank| rank.to_le_bytes()))))
}

fn child(parent: usize, way: String) -> Option<String> {
    let mut table = lock(&TABLE);
    table.collect_handles();
    let known = table.known.get_mut(&parent)?;
    let earlier = known.children.entry(way.clone()).and_modify(|count| *count += 1).or_default();
    Some(format!("{}/{way} {earlier}", known.label.as_ref()?))
}

/// NCCL has written a communicator's handle to `place`, or has put null there and will.
///
/// # Safety
/// `place` must be valid to read.
pub unsafe fn made(recorder: &Recorder, binding: &Binding, place: *mut usize, label: String, is_ready: bool) {
    // SAFETY: by the caller's promise. One of NCCL's threads may be writing it.
    let handle = unsafe { AtomicUsize::from_ptr(place) }.load(Acquire);
    let mut table = lock(&TABLE);
    table.awaited.retain(|&(earlier, _)| earlier != place.addr());
    if handle != 0 {
        table.add(handle, label);
    } else if table.awaited.len() < MAX_AWAITED {
        table.awaited.push((place.addr(), label));
    }
    drop(table);
    if is_ready {
        // SAFETY: NCCL has just said so.
        unsafe { prepare(recorder, binding, handle) };
    }
}

/// For when a group has ended, while the places of its handles are sure to hold them.
pub fn collect_handles() {
    lock(&TABLE).collect_handles();
}

/// NCCL may give the handle out again as soon as it has freed it.
pub fn forget(handle: usize) {
    let mut table = lock(&TABLE);
    table.collect_handles();
    table.known.remove(&handle);
    slot(handle).store(0, Release);
}

/// Defines a handle unless that has been done.
///
/// # Safety
/// `handle` is null, or a communicator that is ready for use.
#[inline]
pub unsafe fn prepare(recorder: &Recorder, binding: &Binding, handle: usize) {
    if handle != 0 && slot(handle).load(Acquire) != handle {
        // SAFETY: by the caller's promise.
        unsafe { describe(recorder, binding, handle) }
    }
}

#[cold]
unsafe fn describe(recorder: &Recorder, binding: &Binding, handle: usize) {
    let mut table = lock(&TABLE);
    table.collect_handles();
    if let (None, [(_, label)]) = (table.known.get(&handle), &table.awaited[..]) {
        // The program has moved the handle from where NCCL put it, but it can be only this one.
        let label = label.clone();
        table.awaited.clear();
        table.add(handle, label);
    }
    let known = table.known.entry(handle).or_default();
    let (label, was_defined) = (known.label.clone(), std::mem::replace(&mut known.is_defined, true));
    drop(table);
    if !was_defined {
        // SAFETY: by the caller's promise.
        let ask = |name| unsafe { binding.ask(name, handle) };
        let seat = |label| {
            let (rank, size) = (ask("ncclCommUserRank")?, ask("ncclCommCount")?);
            Some(Seat { label, rank, size, device: ask("ncclCommCuDevice") })
        };
        define(recorder, handle, label.and_then(seat));
        recorder.define_new_modules();
    }
    slot(handle).store(handle, Release);
}

fn define(recorder: &Recorder, handle: usize, seat: Option<Seat>) {
    recorder.define(&Definition::NcclCommunicator { time_ns: clock::now_ns(), handle: handle as u64, seat });
}

impl Table {
    fn add(&mut self, handle: usize, label: String) {
        slot(handle).store(0, Release);
        self.known.insert(handle, Known { label: Some(label), ..Known::default() });
    }

    /// The program may have freed a place by now, and reading it through the kernel cannot crash.
    fn collect_handles(&mut self) {
        let open = || std::fs::File::open("/proc/self/mem").ok();
        let Some(memory) = (!self.awaited.is_empty()).then(open).flatten() else { return };
        for (place, label) in std::mem::take(&mut self.awaited) {
            let mut bytes = [0; _];
            let handle =
                memory.read_exact_at(&mut bytes, place as u64).map_or(0, |()| usize::from_ne_bytes(bytes));
            if handle == 0 || self.known.contains_key(&handle) {
                self.awaited.push((place, label));
            } else {
                self.add(handle, label);
            }
        }
    }
}
