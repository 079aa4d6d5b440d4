//! Writes gloo's calls to the thread's ring.

use rankscope_spool::gloo::Function;
use rankscope_spool::mpi::Part;
use rankscope_spool::record::Kind;

use crate::mpi::thread::{self, Lane, Record};
use crate::recorder::{self, core_speed};

/// Publishes a call that may never return.
pub fn enter(function: Function, start_ns: u64, site: u64, parts: &[Part]) {
    with_lane(|lane| {
        lane.ring.enter(function.number(), start_ns, site, parts);
        if start_ns >= lane.next_lap_ns {
            lane.next_lap_ns = core_speed::run_lap();
        }
    });
}

/// Withdraws that.
pub fn leave() {
    with_lane(|lane| lane.ring.leave());
}

pub fn call(
    function: Function,
    [start_ns, end_ns]: [u64; 2],
    site: u64,
    parts: impl IntoIterator<Item = Part>,
) {
    with_lane(|lane| {
        let mut record = Record::EMPTY;
        Record::begin(lane, start_ns, end_ns, site);
        parts.into_iter().for_each(|part| record.add(lane, part));
        record.push(lane, Kind::MpiCall, function.number());
    });
}

fn with_lane(work: impl FnOnce(&mut Lane)) {
    let local = thread::local();
    if let Some(recorder) = recorder::current().filter(|it| it.is_awake())
        && !local.busy.replace(true)
    {
        // SAFETY: `busy` keeps the lane to this call.
        match unsafe { local.lane().as_mut() } {
            Some(lane) => _ = crate::contained(|| work(lane)),
            None => recorder.spool.count_unrecorded(1),
        }
        local.busy.set(false);
    }
}
