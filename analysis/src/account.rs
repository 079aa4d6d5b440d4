//! Where the time of all ranks goes. Each moment of each rank is in exactly one entry.

use std::ops::{AddAssign, Index, IndexMut};

use rankscope_trace::timeline::Step;
use rankscope_trace::{RunTime, Timeline};
use serde::{Deserialize, Serialize};

use crate::cause::Causes;
use crate::measure::gpu::RankUsage;
use crate::measure::main_thread::MainThread;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;

/// What a rank is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum AccountKind {
    /// Working, or waiting for its own GPU's work.
    Useful,
    /// Waiting for another rank, for a known cause.
    Waiting,
    /// Waiting as the algorithm requires.
    ByDesign,
    /// Communicating, for no longer than that needs.
    Transfer,
    /// Reading or writing files.
    FileIo,
    /// Ready to run, but kept from a core while it had work.
    NoCore,
    /// In a parallel region in which some of its threads wait for the others, by their share.
    IdleThreads,
    /// Stopped with the whole job.
    Paused,
    /// Before the window or after it.
    Startup,
    /// Blocked in something that was not matched or not understood.
    Unexplained,
    /// Not known.
    NotRecorded,
}

use AccountKind::*;

impl AccountKind {
    /// In the order of their numbers.
    pub const ALL: [AccountKind; 11] = [
        Useful,
        Waiting,
        ByDesign,
        Transfer,
        FileIo,
        NoCore,
        IdleThreads,
        Paused,
        Startup,
        Unexplained,
        NotRecorded,
    ];
}

/// Nanoseconds by kind, summed over ranks. They are doubles, since a large job's would overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account([f64; AccountKind::ALL.len()]);

impl Index<AccountKind> for Account {
    type Output = f64;

    fn index(&self, kind: AccountKind) -> &f64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<AccountKind> for Account {
    fn index_mut(&mut self, kind: AccountKind) -> &mut f64 {
        &mut self.0[kind as usize]
    }
}

impl AddAssign for Account {
    fn add_assign(&mut self, other: Account) {
        self.0.iter_mut().zip(other.0).for_each(|(ns, more_ns)| *ns += more_ns);
    }
}

/// How one rank's time in MPI and NCCL divides, as far as its GPUs' compute does not hide it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Blocked {
    pub waited_ns: i64,
    /// The part of that whose partners are not known.
    pub unmeasured_ns: i64,
    pub implausible_ns: i64,
    pub file_ns: i64,
    pub is_master: bool,
}

impl Account {
    /// The time of all ranks.
    pub fn total_ns(&self) -> f64 {
        self.0.iter().sum()
    }

    /// An entry's share of the time after start-up, or zero if there is none.
    pub fn judged_share(&self, kind: AccountKind) -> f64 {
        if kind == Startup { 0.0 } else { self[kind] / (self.total_ns() - self[Startup]).max(1.0) }
    }

    /// That of one step.
    pub(crate) fn of(
        timeline: &Timeline,
        step: &Step,
        window: &Window,
        ranks: (&[RankTime], &[RankUsage]),
        causes: &Causes,
    ) -> Account {
        let (times, usages) = ranks;
        let mut account = Account::default();
        let missing = (step.ranks as usize).saturating_sub(times.len());
        let (start, end) = timeline.within_stretch(step.start_ns, step.end_ns);
        account[NotRecorded] = missing as f64 * (end - start) as f64;
        for (index, (time, usage)) in times.iter().zip(usages).enumerate() {
            account += Account::of_rank(
                (step, timeline.within_stretch(time.rank.start_ns, time.rank.end_ns)),
                window,
                time,
                usage,
                causes.blocked.get(index).copied().unwrap_or_default(),
            );
        }
        // A wait's cause may go back to a rank with no data.
        let waits = &causes.waits;
        let [senders, receivers, collectives, unexplained, unmeasured] = [
            waits.late_sender_ns,
            waits.late_receiver_ns,
            waits.collective_ns,
            waits.unexplained_ns,
            waits.unmeasured_ns,
        ]
        .map(|ns| ns.unwrap_or(0) as f64);
        let without_cause =
            (unexplained - unmeasured) / (senders + receivers + collectives - unmeasured).max(1.0);
        account.take(Waiting, Unexplained, (without_cause * account[Waiting]).round());
        account.take(Waiting, ByDesign, causes.by_design_ns.min(account[Waiting] - causes.at_fault_ns));
        account
    }

    /// The step comes with the rank's start and end.
    fn of_rank(
        (step, (start, end)): (&Step, (RunTime, RunTime)),
        window: &Window,
        time: &RankTime,
        usage: &RankUsage,
        blocked: Blocked,
    ) -> Account {
        let within = |from, to| (end.min(to) - start.max(from)).max(0) as f64;
        let (mut account, inside_ns) = (Account::default(), window.measure(start, end) as f64);
        account[Startup] = (end - start) as f64;
        account.take(Startup, Useful, inside_ns);
        account.take(Startup, NotRecorded, within(window.start, window.done) - inside_ns);
        account.take(
            NotRecorded,
            Paused,
            window.paused_ns(start.max(window.start), end.min(window.done)) as f64,
        );
        match time.useful_ns {
            Some(useful_ns) => account.take(Useful, Transfer, inside_ns - useful_ns as f64),
            // One process has nobody to wait for.
            None if step.ranks == 1 && time.main_thread.is_some() => {}
            None => account.take(Useful, NotRecorded, inside_ns),
        }
        account.take(Transfer, Unexplained, blocked.unmeasured_ns as f64);
        let known_ns = (blocked.waited_ns - blocked.unmeasured_ns) as f64;
        account.take(Transfer, if blocked.is_master { ByDesign } else { Waiting }, known_ns);
        account.take(Transfer, FileIo, blocked.file_ns as f64);

        let (cores, io_ns) = (
            time.main_thread.as_ref().map(MainThread::whole).unwrap_or_default(),
            time.main_thread.as_ref().map_or(0, |it| it.files.time_ns()),
        );
        // A rank that has no core when its message comes is late to see it.
        let late_to_see_ns = blocked.implausible_ns.min(cores.runnable_ns - cores.work_runnable_ns);
        account.take(Transfer, NoCore, late_to_see_ns as f64);
        account.take(Transfer, Unexplained, (blocked.implausible_ns - late_to_see_ns) as f64);
        // What a host lacks while its GPU computes costs nothing.
        let [idle_ns, lacked_ns] =
            time.team.as_ref().map_or([0; 2], |it| [it.idle_ns() as i64, it.lacked_ns as i64]);
        for (kind, ns) in
            [(NoCore, cores.work_runnable_ns + lacked_ns), (FileIo, io_ns), (IdleThreads, idle_ns)]
        {
            account.take(Useful, kind, (ns as f64).min(account[Useful] - usage.compute_ns as f64));
        }
        account
    }

    /// Moves time from one entry to another, as far as the first has it.
    pub(crate) fn take(&mut self, from: AccountKind, to: AccountKind, ns: f64) {
        let ns = ns.min(self[from]).max(0.0);
        self[from] -= ns;
        self[to] += ns;
    }
}
