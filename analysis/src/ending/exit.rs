//! How and when one rank ended, if that may not have been well.

use anyhow::Result;
use rankscope_trace::mpi_call;
use rankscope_trace::timeline::{Outcome, Rank};
use rankscope_trace::{Ending, Event, Kind, RunTime, Timeline};

use super::failure::{Caveat, Way};

/// A rank with no agent saves its data every half second, so it may have lived this long after it.
const UNSAVED_NS: i64 = 600_000_000;
/// Past the size budget it saves far more seldom.
const UNSAVED_TOTALS_NS: i64 = 31_000_000_000;

/// The signals that a process brings on itself.
const CRASHES: [&str; 10] = [
    "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGPIPE", "SIGSEGV", "SIGSYS", "SIGTRAP", "SIGXCPU", "SIGXFSZ",
];
/// What a shell exits with when `SIGHUP`, `SIGINT` or `SIGTERM` has ended its command.
pub const STOPPED_CODES: [i32; 3] = [129, 130, 143];
/// Likewise for `SIGKILL`.
pub const KILLED_CODE: u8 = 137;

/// What ended a rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It called `MPI_Abort`.
    Abort,
    /// It exited with a code other than zero.
    Code,
    /// It exited with zero, and never called `MPI_Finalize`.
    Desertion,
    Crash,
    OutOfMemory,
    /// `SIGKILL`.
    Kill,
    /// A signal by which users, Slurm and launchers stop a job.
    Stop,
    Unknown,
}

pub struct Exit<'a> {
    pub rank: &'a Rank,
    pub cause: Cause,
    pub signal: Option<&'a str>,
    pub code: Option<u8>,
    /// It began to end between these two.
    pub after: RunTime,
    pub by: RunTime,
    /// The MPI or NCCL call that it was in, or else its last.
    pub call: Option<Event>,
    pub has_finalized: bool,
}

impl<'a> Exit<'a> {
    /// `None` if the rank ended well, or still runs.
    pub fn of(timeline: &Timeline, rank: &'a Rank) -> Result<Option<Exit<'a>>> {
        let signal = rank.death.as_ref().and_then(|death| death.signal.as_deref());
        let code = exit_code(rank);
        let is_open = rank.ending == Ending::Open && rank.death.is_none();
        let call = last_call(timeline, rank)?;
        let name = call.as_ref().map_or("", |call| timeline.string(call.name));
        let has_finalized = name == mpi_call::FINALIZE && call.as_ref().is_some_and(|call| !call.unfinished)
            || rank.late_totals.iter().any(|total| total.name == mpi_call::FINALIZE);
        let cause = match (signal, code) {
            _ if name == mpi_call::ABORT => Cause::Abort,
            _ if is_open && timeline.job.outcome == Outcome::Running => return Ok(None),
            _ if rank.death.as_ref().is_some_and(|it| it.out_of_memory == Some(true)) => Cause::OutOfMemory,
            (Some("SIGKILL"), _) => Cause::Kill,
            (Some(signal), _) if CRASHES.contains(&signal) => Cause::Crash,
            (Some(_), _) => Cause::Stop,
            (_, Some(0)) if rank.mpi_library.is_some() && !has_finalized => Cause::Desertion,
            (_, Some(0)) => return Ok(None),
            (_, Some(code)) if STOPPED_CODES.contains(&code.into()) => Cause::Stop,
            (_, Some(_)) => Cause::Code,
            _ if rank.ending == Ending::Exited || has_finalized => return Ok(None),
            _ => Cause::Unknown,
        };
        let (after, by) = match (&call, &rank.death) {
            (Some(call), _) if cause == Cause::Abort => (call.start, call.start),
            _ if rank.ending == Ending::Exited => (rank.end_ns, rank.end_ns),
            (_, Some(death)) => (death.after, death.by),
            _ if is_open => (rank.end_ns, latest_end(timeline, rank)),
            _ => (rank.end_ns, rank.end_ns),
        };
        Ok(Some(Exit { rank, cause, signal, code, after, by, call, has_finalized }))
    }

    pub fn way(&self) -> Way {
        match (self.cause, self.signal, self.code) {
            (Cause::Abort, ..) => Way::Abort,
            (Cause::Desertion, ..) => Way::Desertion,
            (Cause::OutOfMemory, ..) => Way::OutOfMemory,
            (Cause::Crash, Some(signal), _) => Way::Crash(signal.into()),
            (_, Some(signal), _) => Way::Signal(signal.into()),
            (_, _, Some(code)) => Way::Code(code),
            _ if self.rank.ending == Ending::Open => Way::DataStops,
            _ if !self.rank.active => Way::Unseen,
            _ => Way::Abrupt,
        }
    }

    pub fn why_unknown(&self) -> Option<Caveat> {
        let caveat = if self.rank.ending == Ending::Open { Caveat::NoAgent } else { Caveat::Unread };
        (self.cause == Cause::Unknown).then_some(caveat)
    }

    /// Whether nobody can have done this to it.
    pub fn is_own(&self) -> bool {
        !matches!(self.cause, Cause::Kill | Cause::Stop | Cause::Unknown)
    }

    /// Whether it cannot be an answer to another rank's death, as an error in a call that communicates can.
    pub fn is_spontaneous(&self) -> bool {
        let is_outside_mpi =
            self.rank.mpi_library.is_some() && self.call.as_ref().is_none_or(|call| !call.unfinished);
        match self.cause {
            Cause::Abort | Cause::OutOfMemory => true,
            Cause::Crash if !matches!(self.signal, Some("SIGABRT" | "SIGPIPE")) => true,
            _ => self.is_own() && is_outside_mpi,
        }
    }
}

/// Whether it is plain, without reading its events, that a rank did not fail by itself.
pub fn is_clean(rank: &Rank) -> bool {
    let has_signal = rank.death.as_ref().is_some_and(|death| death.signal.is_some());
    rank.ending == Ending::Exited && !has_signal && exit_code(rank).is_none_or(|code| code == 0)
}

/// The kernel's word counts, since a process can still crash in the handlers that `exit` runs.
fn exit_code(rank: &Rank) -> Option<u8> {
    match &rank.death {
        Some(death) if death.signal.is_some() => None,
        Some(death) => death.exit_code.or(rank.exit_code),
        None => rank.exit_code,
    }
}

/// The latest that a rank can have ended whose end nobody saw.
fn latest_end(timeline: &Timeline, rank: &Rank) -> RunTime {
    let unsaved_ns = if rank.detail_end_ns.is_some() { UNSAVED_TOTALS_NS } else { UNSAVED_NS };
    // One that has only registered never saves again.
    let saved = if rank.active { rank.end_ns } else { timeline.steps[rank.step as usize].end_ns };
    RunTime(saved.0 + unsaved_ns)
}

fn last_call(timeline: &Timeline, rank: &Rank) -> Result<Option<Event>> {
    let mut last: Option<Event> = None;
    for event in
        timeline.final_events(rank, |track| matches!(track.kind, Kind::Mpi | Kind::Gloo | Kind::Nccl))
    {
        let (_, event) = event?;
        // One thread may sit in a call for the whole run, so it is the latest news that counts.
        let news = |call: &Event| if call.unfinished { call.start } else { call.end };
        last = last.filter(|last| news(last) > news(&event)).or(Some(event));
    }
    Ok(last.filter(|call| call.unfinished || rank.detail_end_ns.is_none()))
}
