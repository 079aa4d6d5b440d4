//! Each rank's memory, file counts and CPU time.

use std::collections::BTreeMap;
use std::sync::Arc;

use rankscope_spool::clock::now_ns;
use rankscope_spool::journal::{Content, Frame};
use rankscope_spool::usage::{self, Transfers};
use rankscope_spool::{FLUSH_PERIOD_NS, Spool};
use rankscope_trace::{NodeTime, RankReading};

use super::memory_limit::{Limit, Rooms};
use super::{faults_and_cpu_ns, period_ns, text};
use crate::cgroup::Cgroups;

const LEAST_PERIOD_NS: u64 = 50_000_000;
/// A reading takes about a tenth of a millisecond, so on a full node each rank waits this much longer for each other.
const SPACING_NS: u64 = 2_000_000;
/// Of a rank and its descendants, only so many are read.
const MOST_PROCESSES: usize = 64;

/// By the agent's number for each process.
#[derive(Default)]
pub struct RankGauges(BTreeMap<u32, Gauge>);

struct Gauge {
    spool: Arc<Spool>,
    limits: Vec<Limit>,
    unsaved: Vec<RankReading<NodeTime>>,
    due_ns: u64,
    /// The last one written.
    frame: Frame,
}

impl RankGauges {
    /// A process that wakes or calls `exec` has a new spool, and only the last is a rank's.
    pub fn watch(&mut self, pid: u32, spool: Arc<Spool>) {
        if self.0.get(&pid).is_none_or(|known| known.spool.key().created_ns < spool.key().created_ns) {
            let frame = Frame::new(Content::Readings, spool.key(), now_ns());
            let limits = Limit::all(Cgroups::of(pid));
            self.0.insert(pid, Gauge { spool, limits, unsaved: Vec::new(), due_ns: 0, frame });
        }
    }

    /// Takes the readings that are due, and returns frames for the journal.
    pub fn look(&mut self) -> Vec<(Frame, Vec<u8>)> {
        let (began_ns, mut rooms, mut frames) = (now_ns(), Rooms::default(), Vec::new());
        let least_ns = LEAST_PERIOD_NS.max(SPACING_NS * self.0.len() as u64);
        self.0.retain(|&pid, gauge| {
            if began_ns < gauge.due_ns {
                return true;
            }
            gauge.due_ns =
                began_ns + period_ns(began_ns.saturating_sub(gauge.spool.key().created_ns), least_ns);
            let reading = gauge.read(pid, &mut rooms);
            // Asked afterwards, so that it also vouches for whose the pid was.
            let is_alive = gauge.spool.owner_is_alive();
            gauge.unsaved.extend(reading.filter(|_| is_alive));
            if !is_alive || gauge.due_ns.saturating_sub(gauge.frame.time_ns) >= FLUSH_PERIOD_NS {
                frames.extend(gauge.take());
            }
            is_alive
        });
        frames
    }

    pub fn finish(self) -> impl Iterator<Item = (Frame, Vec<u8>)> {
        self.0.into_values().filter_map(|mut gauge| gauge.take())
    }
}

impl Gauge {
    /// `None` for a process that has given up its memory.
    fn read(&self, pid: u32, rooms: &mut Rooms) -> Option<RankReading<NodeTime>> {
        // Read first, so that a transfer in between makes the count too high. Ingest mends that from the later ones.
        let set_aside = self.spool.transfers_set_aside();
        let folders: Vec<String> = family(pid).iter().map(u32::to_string).collect();
        let own = Transfers::of(&folders[0]);
        let others = folders[1..].iter().filter_map(|folder| Transfers::of(folder));
        let files = own.map(|own| others.fold(own, |sum, other| sum + other) - set_aside);
        let [read_bytes, written_bytes, read_calls, write_calls] =
            files.map_or([None; 4], |it| it.0.map(Some));
        let statuses: Vec<String> = folders.iter().filter_map(|folder| usage::status(folder)).collect();
        let largest = statuses.iter().max_by_key(|status| usage::number(status, "VmRSS"))?;
        let times: Vec<[u64; 2]> = folders.iter().filter_map(|folder| faults_and_cpu_ns(folder)).collect();
        let [page_faults, cpu_ns] = [0, 1].map(|at| Some(times.iter().map(|it| it[at]).sum()));
        let room = rooms.least(&self.limits);
        Some(RankReading {
            time: NodeTime::from_ns(now_ns()),
            memory_bytes: Some(usage::number(largest, "VmRSS")?),
            private_bytes: ["RssAnon", "VmSwap"].iter().map(|name| usage::number(largest, name)).sum(),
            peak_memory_bytes: statuses.iter().filter_map(|status| usage::number(status, "VmHWM")).max(),
            memory_limit_bytes: room.map(|room| room.limit_bytes),
            memory_left_bytes: room.map(|room| room.left_bytes),
            read_bytes,
            written_bytes,
            read_calls,
            write_calls,
            cpu_ns,
            allocated_bytes: usage::number(largest, "VmData"),
            page_faults,
        })
    }

    fn take(&mut self) -> Option<(Frame, Vec<u8>)> {
        let unsaved = Some(std::mem::take(&mut self.unsaved)).filter(|unsaved| !unsaved.is_empty())?;
        self.frame = Frame { sequence: self.frame.sequence + 1, time_ns: now_ns(), ..self.frame };
        Some((self.frame, serde_json::to_vec(&unsaved).ok()?))
    }
}

/// A process, and then those that descend from its main thread.
fn family(pid: u32) -> Vec<u32> {
    let (mut all, mut searched) = (vec![pid], 0);
    while let Some(&parent) = all.get(searched).filter(|_| all.len() < MOST_PROCESSES) {
        let children = text(format!("/proc/{parent}/task/{parent}/children")).unwrap_or_default();
        all.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        searched += 1;
    }
    all.truncate(MOST_PROCESSES);
    all
}
