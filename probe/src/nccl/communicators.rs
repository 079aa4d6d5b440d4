//! Which communicator each handle stands for.
//!
//! Asking NCCL about a communicator that is still being made is an error, and a split in a group or
//! of a non-blocking communicator gives out its handle later. So what cannot be learnt when one is
//! made is learnt at its first operation.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rankscope_spool::nccl::Membership;
use rankscope_spool::{Definition, clock};

use super::binding::Binding;
use super::identity::{self, Identity, Repeats};
use crate::lock;
use crate::recorder::Recorder;

/// The most communicators whose handles are awaited. That of a failed one never comes.
const MAX_AWAITED: usize = 1024;
/// Earlier releases launch a group's communicators in order of first use.
const ORDERS_BY_HASH: u32 = 22600;

/// Handles that have been defined, each in the one slot that it can have. Operations look here first.
static DEFINED: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];
static TABLE: Mutex<Table> =
    Mutex::new(Table { known: BTreeMap::new(), awaited: Vec::new(), joined: Repeats::new() });
static SEES_CREATIONS: AtomicBool = AtomicBool::new(false);

struct Table {
    known: BTreeMap<usize, Known>,
    /// Where NCCL will write a handle, and the identity for it.
    awaited: Vec<(usize, Identity)>,
    joined: Repeats,
}

#[derive(Default)]
struct Known {
    /// `None` if it was made by a call that we did not see.
    identity: Option<Identity>,
    is_defined: bool,
    splits: i32,
    /// How often it has been shrunk, by the ranks that were left out.
    shrinks: BTreeMap<Vec<i32>, u32>,
}

fn slot(handle: usize) -> &'static AtomicUsize {
    &DEFINED[handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54]
}

/// Notes that a call which makes a communicator has come through the interposer.
pub fn note_creation() {
    SEES_CREATIONS.store(true, Relaxed);
}

/// Whether any has.
pub fn sees_creations() -> bool {
    SEES_CREATIONS.load(Relaxed)
}

/// A communicator that is being joined by its id. The membership is defined at once, so that it is known even
/// if the call never returns.
pub fn join(recorder: &Recorder, id: &[u8], rank: i32, size: i32) -> Option<Identity> {
    let (rank, size) = identity::rank_and_size(rank, size)?;
    let identity = lock(&TABLE).joined.next(identity::hash_of_id(id), rank, size);
    define(recorder, 0, Some(identity.membership(rank, size)), clock::now_ns());
    Some(identity)
}

/// A communicator whose ranks are all in this process. NCCL keeps its id to itself.
pub fn private(recorder: &Recorder) -> Identity {
    let own =
        format!("{} {:?} {}", rankscope_spool::settings::host_name(), recorder.spool.key(), clock::now_ns());
    Identity::made_up(&own)
}

/// The part of a split that has this colour. Every rank of the parent makes the call.
pub fn split(parent: usize, colour: i32) -> Option<Identity> {
    child_of(parent, |known| {
        known.splits = known.splits.wrapping_add(1);
        Some(known.identity.as_ref()?.split(known.splits, colour)).filter(|_| colour >= 0)
    })
}

/// What is left of `parent`. Only the ranks that stay make the call.
pub fn shrink(parent: usize, excluded: &[i32]) -> Option<Identity> {
    let mut excluded = excluded.to_vec();
    excluded.sort_unstable();
    child_of(parent, |known| {
        let earlier = *known.shrinks.entry(excluded.clone()).and_modify(|count| *count += 1).or_default();
        Some(known.identity.as_ref()?.shrunk(&excluded, earlier))
    })
}

fn child_of(parent: usize, derive: impl FnOnce(&mut Known) -> Option<Identity>) -> Option<Identity> {
    let mut table = lock(&TABLE);
    table.collect_handles();
    derive(table.known.get_mut(&parent)?)
}

/// The plugin says whose `handle` is, during a call that began at `since_ns`. That counts if the
/// communicator's making was not seen.
pub fn adopt(recorder: &Recorder, handle: usize, membership: &Membership, since_ns: u64) {
    if lock(&TABLE).known.get(&handle).is_none_or(|known| known.identity.is_none()) {
        define(recorder, handle, Some(membership.clone()), since_ns);
    }
}

/// NCCL has written a communicator's handle to `place`, or has put null there and will.
///
/// # Safety
/// `place` must be valid to read.
pub unsafe fn made(
    recorder: &Recorder,
    binding: &Binding,
    place: *mut usize,
    identity: Identity,
    is_ready: bool,
) {
    // SAFETY: by the caller's promise. One of NCCL's threads may be writing it.
    let handle = unsafe { AtomicUsize::from_ptr(place) }.load(Acquire);
    let mut table = lock(&TABLE);
    table.awaited.retain(|&(earlier, _)| earlier != place.addr());
    if handle != 0 {
        table.add(handle, identity);
    } else if table.awaited.len() < MAX_AWAITED {
        table.awaited.push((place.addr(), identity));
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
    if let (None, [(_, identity)]) = (table.known.get(&handle), &table.awaited[..]) {
        // The program has moved the handle from where NCCL put it, but it can be only this one.
        let identity = identity.clone();
        table.awaited.clear();
        table.add(handle, identity);
    }
    let known = table.known.entry(handle).or_default();
    let identity = known.identity.clone();
    let was_defined = std::mem::replace(&mut known.is_defined, true);
    drop(table);
    if !was_defined {
        // SAFETY: by the caller's promise.
        let ask = |name| unsafe { binding.ask(name, handle) };
        let membership = |identity: Identity| {
            let membership = identity.membership(ask("ncclCommUserRank")?, ask("ncclCommCount")?);
            let launch_order = membership.launch_order.filter(|_| binding.version() >= Some(ORDERS_BY_HASH));
            Some(Membership { device: ask("ncclCommCuDevice"), launch_order, ..membership })
        };
        define(recorder, handle, identity.and_then(membership), clock::now_ns());
        recorder.define_new_modules();
    }
    slot(handle).store(handle, Release);
}

pub fn define(recorder: &Recorder, handle: usize, membership: Option<Membership>, time_ns: u64) {
    recorder.define(&Definition::NcclCommunicator { time_ns, handle: handle as u64, membership });
}

impl Table {
    fn add(&mut self, handle: usize, identity: Identity) {
        slot(handle).store(0, Release);
        self.known.insert(handle, Known { identity: Some(identity), ..Known::default() });
    }

    /// The program may have freed a place by now, and reading it through the kernel cannot crash.
    fn collect_handles(&mut self) {
        let open = || std::fs::File::open("/proc/self/mem").ok();
        let Some(memory) = (!self.awaited.is_empty()).then(open).flatten() else { return };
        for (place, identity) in std::mem::take(&mut self.awaited) {
            let mut bytes = [0; _];
            let handle =
                memory.read_exact_at(&mut bytes, place as u64).map_or(0, |()| usize::from_ne_bytes(bytes));
            if handle == 0 || self.known.contains_key(&handle) {
                self.awaited.push((place, identity));
            } else {
                self.add(handle, identity);
            }
        }
    }
}
