//! The path of every call that comes through the interposer. An operation on a communicator that has been
//! used before takes no lock of ours, makes no system call and allocates nothing.

use std::cell::Cell;
use std::ffi::c_int;

use rankscope_spool::nccl::{Entry, Function, IN_PROGRESS, SUCCESS};

use super::binding::Binding;
use super::identity::Identity;
use super::{SOURCE, calls, communicators, graph, launching};
use crate::contained;
use crate::recorder::Recorder;

/// `ncclInvalidUsage`, for a function that no loaded library has.
const NO_SUCH_FUNCTION: c_int = 5;

/// Has no destructor, so that calls from other destructors are safe.
struct Local {
    /// Whether the thread is inside an NCCL call. Calls that NCCL makes to itself are not recorded.
    is_busy: Cell<bool>,
    /// How many groups are open.
    depth: Cell<u32>,
    /// Whether the open group makes a communicator.
    makes_communicator: Cell<bool>,
    operation: Cell<Option<Operation>>,
}

/// The collective, send or receive that a thread is within.
#[derive(Clone, Copy)]
pub struct Operation {
    pub start_ns: u64,
    pub communicator: u64,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            is_busy: Cell::new(false),
            depth: Cell::new(0),
            makes_communicator: Cell::new(false),
            operation: Cell::new(None),
        }
    };
}

/// Whether the interposer has seen the call that this thread is within.
pub fn is_busy() -> bool {
    LOCAL.with(|local| local.is_busy.get())
}

pub fn current_operation() -> Option<Operation> {
    LOCAL.with(|local| local.operation.get())
}

/// Marks the thread as inside NCCL, even if it is unwound out again.
struct Inside;

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        LOCAL.with(|local| {
            local.is_busy.set(false);
            local.operation.set(None);
        });
    }
}

/// A call that is being recorded.
pub struct Call<Forward> {
    pub recorder: &'static Recorder,
    binding: &'static Binding,
    entry: Entry,
    forward: Forward,
}

/// The arguments that all operations share.
pub struct Operands {
    pub communicator: usize,
    pub stream: usize,
    pub count: usize,
    pub datatype: c_int,
    pub peer: c_int,
}

/// Makes a call: through `record` if it is recorded. `forward` calls the address that it is given.
#[inline(always)]
pub fn intercept<Forward: FnOnce() -> c_int>(
    function: Function,
    site: u64,
    forward: impl FnOnce(usize) -> Forward,
    record: impl FnOnce(Call<Forward>) -> c_int,
) -> c_int {
    let binding = Binding::of(site);
    let Some(forward) = binding.address(function).map(forward) else { return NO_SUCH_FUNCTION };
    if LOCAL.with(|local| local.is_busy.replace(true)) {
        return forward();
    }
    let _inside = Inside;
    let Some(recorder) = SOURCE.recorder() else { return forward() };
    let entry = Entry {
        is_grouped: LOCAL.with(|local| local.depth.get() > 0),
        ..Entry::of(function, crate::python::site_for(site))
    };
    record(Call { recorder, binding, entry, forward })
}

impl<Forward: FnOnce() -> c_int> Call<Forward> {
    /// Makes the call between its two records.
    #[inline]
    pub fn timed(self) -> c_int {
        let Call { recorder, entry, forward, .. } = self;
        let call = calls::enter(recorder, entry);
        if entry.communicator != 0 {
            let operation = Operation { start_ns: call.start_ns(), communicator: entry.communicator };
            LOCAL.with(|local| local.operation.set(Some(operation)));
        }
        let result = forward();
        call.leave(result);
        if result == IN_PROGRESS {
            launching::note_in_progress();
        }
        result
    }

    /// A collective, a send or a receive.
    ///
    /// # Safety
    /// The operands must be the application's.
    #[inline]
    pub unsafe fn operation(
        mut self,
        Operands { communicator, stream, count, datatype, peer }: Operands,
    ) -> c_int {
        // SAFETY: NCCL is about to use both itself.
        let graph = contained(|| unsafe {
            communicators::prepare(self.recorder, self.binding, communicator);
            graph::capturing(stream)
        });
        let [communicator, stream, count] = [communicator, stream, count].map(|word| word as u64);
        self.entry =
            Entry { communicator, stream, count, datatype, peer, graph: graph.unwrap_or(0), ..self.entry };
        let _launching = (!self.entry.is_grouped).then(launching::Span::begin);
        self.timed()
    }

    /// It takes no time, and so leaves no record.
    #[inline]
    pub fn group_start(self) -> c_int {
        LOCAL.with(|local| local.depth.set(local.depth.get().saturating_add(1)));
        (self.forward)()
    }

    /// Only the end of the outermost group does anything.
    #[inline]
    pub fn group_end(mut self) -> c_int {
        if LOCAL.with(|local| local.depth.replace(local.depth.get().saturating_sub(1))) > 1 {
            return (self.forward)();
        }
        self.entry.is_grouped = false;
        let launching = launching::Span::begin();
        let result = self.timed();
        drop(launching);
        if LOCAL.with(|local| local.makes_communicator.take()) {
            contained(communicators::collect_handles);
        }
        result
    }

    /// A call that writes `count` handles to `places`. `identify` is asked before the call.
    ///
    /// # Safety
    /// `places` and `count` must be the application's.
    pub unsafe fn creation(
        self,
        places: *mut usize,
        count: c_int,
        identify: impl FnOnce(&Recorder) -> Option<Identity>,
    ) -> c_int {
        let Call { recorder, binding, entry, .. } = self;
        communicators::note_creation();
        let identity = contained(|| identify(recorder)).flatten();
        LOCAL.with(|local| local.makes_communicator.set(entry.is_grouped));
        let result = self.timed();
        if let (Some(identity), SUCCESS | IN_PROGRESS, false) = (identity, result, places.is_null()) {
            let is_ready = result == SUCCESS && !entry.is_grouped;
            for index in 0..count.max(0) as usize {
                // SAFETY: NCCL has accepted the places.
                contained(|| unsafe {
                    communicators::made(recorder, binding, places.add(index), identity.clone(), is_ready)
                });
            }
        }
        result
    }

    pub fn destruction(mut self, communicator: usize) -> c_int {
        self.entry.communicator = communicator as u64;
        contained(|| communicators::forget(communicator));
        self.timed()
    }
}
