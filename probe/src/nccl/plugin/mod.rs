//! The profiler plugin: NCCL calls it however NCCL itself was loaded.
//!
//! It asks only for events that NCCL's host code reports in passing. Those of kernel channels would make
//! kernels write time stamps and add a host callback to each captured launch, and those of the proxy
//! would cost its thread a call for each step.
//!
//! Handles are numbers and not pointers, since a graph repeats its events for as long as it lives.

mod interface;
mod offer;
mod plans;
mod unseen;

use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use rankscope_spool::clock;
use rankscope_spool::nccl::{Membership, SUCCESS};

use self::interface::{Descriptor, GROUP_END_BEGINS, Handle, Table, kind};
pub use self::offer::offer;
use super::identity::{self, Repeats};
use super::intercept::{self, Operation};
use super::{SOURCE, communicators, launching};
use crate::recorder::Recorder;
use crate::{contained, lock};

const WANTED: u64 = {
    use kind::*;
    GROUP_API | COLL_API | P2P_API | KERNEL_LAUNCH | PLAN | COLL | P2P | CE_COLL
};

/// The handles of the events that need stopping. A call's handle is its start, which is never so small.
const GROUP: Handle = 1;
const LAUNCH: Handle = 2;

const TABLE: Table =
    Table { name: c"rankscope".as_ptr(), init, start_event, stop_event, record_event_state, finalize };

/// One rank of a communicator. It is never freed, so that no late event can find it gone.
struct Context {
    membership: Membership,
    /// What records call it: its `ncclComm_t` once the interposer has seen that, or else this one's own
    /// address. Zero until it has been defined.
    handle: AtomicU64,
}

impl Context {
    /// The handle for a call that the interposer has not seen.
    fn handle(&self, recorder: &Recorder) -> u64 {
        if self.handle.load(Relaxed) == 0 {
            let own = std::ptr::from_ref(self).addr();
            communicators::define(recorder, own, Some(self.membership.clone()), clock::now_ns());
            self.handle.store(own as u64, Relaxed);
        }
        self.handle.load(Relaxed)
    }

    /// The interposer is recording the call that NCCL tells of.
    fn share(&self, recorder: &Recorder, Operation { start_ns, communicator }: Operation) -> Handle {
        if self.handle.swap(communicator, Relaxed) != communicator {
            communicators::adopt(recorder, communicator as usize, &self.membership, start_ns);
        }
        start_ns as Handle
    }
}

/// It never fails: some releases then unload the plugin from under the other communicators.
unsafe extern "C" fn init(
    context: *mut *const c_void,
    hash: u64,
    activation_mask: *mut c_int,
    _name: *const c_char,
    _nodes: c_int,
    size: c_int,
    rank: c_int,
    _logger: *const c_void,
) -> c_int {
    static REPEATS: Mutex<Repeats> = Mutex::new(Repeats::new());
    let make = || {
        let (recorder, (rank, size)) = SOURCE.recorder().zip(identity::rank_and_size(rank, size))?;
        let membership = lock(&REPEATS).next(hash, rank, size).membership(rank, size);
        let made: &Context = Box::leak(Box::new(Context { membership, handle: AtomicU64::new(0) }));
        // A communicator that is only split may still be the one that numbers the ranks.
        if !communicators::sees_creations() {
            made.handle(recorder);
        }
        Some(std::ptr::from_ref(made).cast())
    };
    let made = contained(make).flatten();
    // SAFETY: NCCL gives valid places. The mask is the whole process's, and other threads read it.
    unsafe {
        context.write(made.unwrap_or_default());
        if made.is_some() {
            AtomicI32::from_ptr(activation_mask).store(WANTED as c_int, Relaxed);
        }
    }
    SUCCESS
}

unsafe extern "C" fn start_event(
    context: *const c_void,
    handle: *mut Handle,
    event: *const Descriptor,
) -> c_int {
    // SAFETY: NCCL gives a valid place and descriptor, and what `init` made.
    unsafe {
        let started =
            contained(|| start(&*event, || Some((SOURCE.recorder()?, context.cast::<Context>().as_ref()?))));
        handle.write(started.flatten().unwrap_or(0));
    }
    SUCCESS
}

/// Someone may have NCCL report other kinds than we asked for, with a context that is not ours.
///
/// # Safety
/// `event` is NCCL's.
unsafe fn start(
    event: &Descriptor,
    find: impl FnOnce() -> Option<(&'static Recorder, &'static Context)>,
) -> Option<Handle> {
    let (recorder, context) = (event.kind & WANTED != 0).then(find)??;
    // SAFETY: each kind reads its own member of the union, whose texts are NCCL's constants.
    unsafe {
        match event.kind {
            kind::COLL_API | kind::P2P_API if intercept::is_busy() => {
                return Some(context.share(recorder, intercept::current_operation()?));
            }
            kind::COLL_API => {
                return unseen::collective(recorder, context.handle(recorder), &event.of.coll_api);
            }
            kind::P2P_API => return unseen::message(recorder, context.handle(recorder), &event.of.p2p_api),
            kind::GROUP_API => {
                unseen::begin_group(event.of.group_api.depth);
                return Some(GROUP);
            }
            kind::KERNEL_LAUNCH => {
                plans::launch(recorder, context.handle(recorder));
                return Some(begin_launch());
            }
            kind::CE_COLL => {
                plans::copy_engines(recorder, event.parent);
                return Some(begin_launch());
            }
            kind::PLAN => plans::begin(recorder, context.handle(recorder)),
            kind::COLL => plans::task(recorder, event.parent, 0),
            kind::P2P => plans::task(recorder, event.parent, event.of.p2p.peer),
            _ => {}
        }
    }
    None
}

fn begin_launch() -> Handle {
    launching::begin();
    launching::note_launch();
    LAUNCH
}

extern "C" fn stop_event(handle: Handle) -> c_int {
    contained(|| match handle {
        GROUP => unseen::end_group(),
        LAUNCH => launching::end(),
        _ => {}
    });
    SUCCESS
}

extern "C" fn record_event_state(handle: Handle, state: c_int, _arguments: *const c_void) -> c_int {
    if (handle, state) == (GROUP, GROUP_END_BEGINS) {
        contained(|| SOURCE.recorder().map(unseen::begin_group_end));
    }
    SUCCESS
}

extern "C" fn finalize(_context: *const c_void) -> c_int {
    SUCCESS
}
