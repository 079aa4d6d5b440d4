//! The path of every MPI call. While a thread's ring has room, a call waits for no lock and makes no system
//! call, and allocates only to wait for more requests than it ever has, or at a Fortran call site that is new to it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rankscope_spool::clock::coarse_ns;
use rankscope_spool::record::Kind;
use rankscope_spool::{Definition, POLL_KINDS};

use super::library::{Library, library};
use super::observe::Call;
use super::shape::{Arguments, Shape};
use super::table::{FUNCTIONS, Row};
use super::target::{Export, Target};
use super::thread::{self, Lane, Local, Record};
use super::{communicator, large_count, polls};
use crate::contained;
use crate::recorder::{self, core_speed};
use crate::usage::{self, Aside};

/// Returned for a function that no loaded library has. It is an error class in every interface.
const NO_SUCH_FUNCTION: i32 = 16;

static RECORDING: AtomicBool = AtomicBool::new(false);

/// Stops recording, in a forked child.
pub fn forget() {
    RECORDING.store(false, Relaxed);
    thread::local().forget();
}

/// Marks the thread as inside MPI, even if an exception takes it out again.
struct Inside(&'static Local);

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        self.0.busy.set(false);
    }
}

/// The copy of [`intercept`] that reads the row's shape at run time.
const SHARED: usize = usize::MAX;

/// Which copy of [`intercept`] serves a function. Those that programs call in tight loops have their own, from
/// which the compiler drops all that their shape does not need. Each copy lengthens the build.
pub const fn copy_for(row: Row) -> usize {
    use Row::*;
    match row {
        Send | Isend | Recv | Irecv | Sendrecv | Wait | Waitall | Waitany | Test | Testall | Testany
        | Iprobe | Waitsome | Testsome | Reduce | Allreduce | Iallreduce | Bcast | Barrier => row as usize,
        _ => SHARED,
    }
}

#[inline(always)]
fn row<const COPY: usize>(export: &Export) -> usize {
    if COPY == SHARED { export.row.into() } else { COPY }
}

/// Makes the call and records it.
///
/// # Safety
/// The arguments must be the application's, for this function.
#[inline(never)]
pub unsafe fn intercept<const COPY: usize>(export: &Export, arguments: &mut Arguments, site: u64) -> i32 {
    let Some(target) = export.target() else { return NO_SUCH_FUNCTION };
    let local = thread::local();
    // SAFETY: the caller's promise, and `busy` keeps the lane to this call.
    unsafe {
        if local.busy.replace(true) {
            return forward(export, target, arguments);
        }
        let _inside = Inside(local);
        let recording =
            RECORDING.load(Acquire) || matches!(FUNCTIONS[row::<COPY>(export)].shape, Shape::Init) && wake();
        if !recording {
            return forward(export, target, arguments);
        }
        match (library(), local.lane().as_mut()) {
            (Ok(library), Some(lane)) if COPY < POLL_KINDS && lane.polls.spares(coarse_ns) => {
                record::<COPY, true>(export, target, arguments, site, library, lane)
            }
            (Ok(library), Some(lane)) => {
                record::<COPY, false>(export, target, arguments, site, library, lane)
            }
            _ => {
                recorder::current().inspect(|recorder| recorder.spool.count_unrecorded(1));
                forward(export, target, arguments)
            }
        }
    }
}

#[inline(always)]
unsafe fn forward(export: &Export, target: Target, arguments: &Arguments) -> i32 {
    // SAFETY: as for `intercept`.
    unsafe {
        match target.narrowed.then(library) {
            Some(Ok(library)) => {
                large_count::call(library, &FUNCTIONS[usize::from(export.row)], target, arguments)
            }
            Some(Err(_)) => NO_SUCH_FUNCTION,
            None => target.call(arguments),
        }
    }
}

/// It is generic so that each copy has its own closures, which the compiler inlines only if they have one caller.
#[inline(always)]
unsafe fn record<const COPY: usize, const IS_UNTIMED: bool>(
    export: &Export,
    target: Target,
    arguments: &mut Arguments,
    site: u64,
    library: &Library,
    lane: &mut Lane,
) -> i32 {
    let shape = &FUNCTIONS[row::<COPY>(export)].shape;
    let anchor = std::ptr::from_ref(arguments).addr();
    // SAFETY: every wrapper keeps its arguments in its own frame.
    let find_site = |lane: &mut Lane| crate::python::site_for(unsafe { lane.bindings.site(site, anchor) });
    let mut call = Call::new(library, arguments, lane);
    // SAFETY: as for `intercept`.
    let prepared = contained(
        #[inline(always)]
        || unsafe { call.before(&FUNCTIONS[row::<COPY>(export)].shape) },
    )
    .is_some();
    let (mut site, mut start_ns) = (0, 0);
    if !IS_UNTIMED {
        (site, start_ns) = (find_site(call.lane), call.lane.clock.now_ns());
        if call.lane.polls.is_under_way() {
            catch_up(call.lane, start_ns, row::<COPY>(export) < POLL_KINDS);
        }
        call.enter(row::<COPY>(export) as u16, start_ns, site);
        if start_ns >= call.lane.next_lap_ns {
            call.lane.next_lap_ns = core_speed::run_lap();
        }
    }
    if matches!(shape, Shape::Init | Shape::Finalize | Shape::Abort) {
        contained(save);
    }
    let is_start_or_end = matches!(shape, Shape::Init | Shape::Finalize);
    let aside = is_start_or_end.then(|| contained(Aside::for_process)).flatten().flatten();
    // SAFETY: as for `intercept`; only ignored statuses have been replaced, by our own.
    let code = unsafe { forward(export, target, call.arguments) };
    // A callback may have forked, and the child has no ring.
    if !RECORDING.load(Relaxed) {
        return code;
    }
    // SAFETY: MPI has accepted the arguments.
    if IS_UNTIMED && code == 0 && unsafe { call.has_found_nothing(shape) } {
        call.lane.polls.count_untimed();
        call.lane.ring.count_poll(row::<COPY>(export));
        return code;
    }
    let end_ns = call.lane.clock.now_ns();
    if IS_UNTIMED {
        call.lane.polls.suspect(end_ns);
        (site, start_ns) = (find_site(call.lane), catch_up(call.lane, end_ns, true));
    }
    contained(
        #[inline(always)]
        || {
            // Captured from outside, these would no longer be constants.
            let row = row::<COPY>(export);
            let shape = &FUNCTIONS[row].shape;
            Record::begin(call.lane, start_ns, end_ns, site);
            if code == 0 && prepared {
                // SAFETY: MPI has accepted the arguments.
                unsafe { call.after(&FUNCTIONS[row], start_ns, end_ns) };
            } else if prepared {
                call.after_failure(shape);
            }
            if row < POLL_KINDS && !call.record.has_parts() {
                let goes_on = call.lane.ring.fold_poll(row, start_ns, end_ns, site, polls::GAP_NS);
                call.lane.polls.note_miss([start_ns, end_ns], goes_on, coarse_ns);
            } else {
                if row < POLL_KINDS {
                    call.lane.polls.end();
                }
                call.record.push(call.lane, Kind::MpiCall, row as u16);
            }
            call.lane.ring.leave();
            if matches!(shape, Shape::Init | Shape::Finalize) {
                if let (Shape::Init, 0, Some(recorder)) = (shape, code, recorder::current()) {
                    // SAFETY: MPI has just been initialised.
                    unsafe { communicator::define_world(recorder, library) };
                }
                aside.into_iter().for_each(Aside::end);
                save();
            }
        },
    );
    code
}

/// Gives the run of polls its end so far, and returns that.
#[inline(never)]
fn catch_up(lane: &mut Lane, now_ns: u64, is_poll: bool) -> u64 {
    let end_ns = lane.polls.catch_up(now_ns);
    lane.ring.extend_polls(end_ns);
    if !is_poll {
        lane.polls.end();
    }
    end_ns
}

#[cold]
fn wake() -> bool {
    let woken = contained(|| {
        let recorder = recorder::wake("mpi")?;
        library().inspect_err(|cause| recorder.warn(format!("MPI was not recorded: {cause}"))).ok()?;
        recorder.define(&Definition::MpiFunctions(
            FUNCTIONS.iter().map(|function| function.name.into()).collect(),
        ));
        Some(())
    });
    RECORDING.store(woken.flatten().is_some(), Release);
    RECORDING.load(Relaxed)
}

#[cold]
fn save() {
    if let Some(recorder) = recorder::current() {
        usage::define(recorder);
        recorder.define_new_modules();
        core_speed::so_far().inspect(|(_, speed)| recorder.define(speed));
        recorder.save_unless_attended();
    }
}
