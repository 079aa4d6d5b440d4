//! The dumps of PyTorch's Flight Recorder, one for each rank. They say when each of the last operations was queued and
//! whether it has ended, which explains a hang and times nothing.

mod dump;
mod pickle;
mod standing;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_trace::details::{DumpDetails, RangeDetails, RangeForm};
use rankscope_trace::{Event, Kind, NodeTime, Track};

use self::dump::Dump;
pub use self::standing::{Job, Standing};
use crate::import::file_name;
use crate::import::recording::Recording;
use crate::import::trace::{Process, Reader, Trace, World};

const DOMAIN: &str = "flight recorder";
const UNTIMED: &str = "a Flight Recorder dump does not say when it was taken. It is taken to be of a job that had stopped, \
                       as at a timeout; in one that runs well, operations are open too";

struct FlightRecorder(PathBuf);

/// Whether JSON that begins so is a dump, and no profiler's trace.
pub fn is_in_json(head: &[u8]) -> bool {
    let has = |key: &str| head.windows(key.len()).any(|part| part == key.as_bytes());
    (has("\"entries\"") || has("\"pg_status\"")) && !has("\"traceEvents\"") && !has("\"distributedInfo\"")
}

pub fn survey(path: &Path) -> Result<Trace> {
    let (dump, name) = (Dump::read(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    // PyTorch puts the rank after a prefix of the user's, which may name a worker or a task.
    let marked = file_name::marked_rank(&name).filter(|_| name.to_lowercase().contains("rank"));
    let rank = marked.or_else(|| file_name::last_number(&name));
    let standing = Standing::of(&dump);
    let mut process = Process {
        rank: Some(
            rank.context("a Flight Recorder dump has its rank only in its name, which must end with it")?,
        ),
        is_rank_from_name: true,
        has_no_clock: true,
        least_ranks: standing.least_ranks(),
        standing: Some(standing),
        ..Process::default()
    };
    dump.entries.iter().for_each(|entry| process.cover(entry.time_created_ns, entry.time_created_ns));
    Ok(Trace::new(path, "Flight Recorder dump", vec![process], FlightRecorder(path.into())))
}

impl Reader for FlightRecorder {
    fn read(&self, _: &Process, world: &World, out: &mut Recording) -> Result<()> {
        let (dump, track) = (Dump::read(&self.0)?, Track::on_thread(Kind::Range, 0));
        let at = |ns: i64| Event {
            start: NodeTime(ns.clamp(1, 1 << 62)),
            end: NodeTime(ns.clamp(1, 1 << 62)),
            ..Event::default()
        };
        let details = out.details(&RangeDetails::new(DOMAIN, RangeForm::Mark));
        for entry in &dump.entries {
            let name = out.name(&entry.profiling_name);
            out.add(track, Event { name, details, ..at(entry.time_created_ns) })?;
        }
        let (job, last_ns) = world.dumps();
        let open = job.open_operation(out.rank());
        out.warn(UNTIMED);
        let details = out.details(&DumpDetails { domain: DOMAIN.into(), mark: true, open });
        let name = out.name(DumpDetails::NAME);
        out.add(track, Event { name, details, ..at(*last_ns) })
    }
}
