//! Joins an agent's readings of a rank to the few that the rank took itself.

use rankscope_spool::usage::Transfers;
use rankscope_trace::{NodeTime, RankReading};

use super::records::Frames;

pub fn own(time_ns: u64, peak_memory_bytes: Option<u64>, files: Option<Transfers>) -> RankReading<NodeTime> {
    let [read_bytes, written_bytes, read_calls, write_calls] = files.map_or([None; 4], |it| it.0.map(Some));
    let time = NodeTime::from_ns(time_ns);
    RankReading {
        time,
        peak_memory_bytes,
        read_bytes,
        written_bytes,
        read_calls,
        write_calls,
        ..Default::default()
    }
}

/// Those that an agent took.
pub fn read(frames: &Frames) -> impl Iterator<Item = RankReading<NodeTime>> {
    frames.payloads().flat_map(|(_, json)| serde_json::from_slice::<Vec<_>>(&json).unwrap_or_default())
}

/// In order of time, with counts that never fall.
pub fn join(agents: &[RankReading<NodeTime>], own: &[RankReading<NodeTime>]) -> Vec<RankReading<NodeTime>> {
    let mut all = [agents, own].concat();
    all.sort_by_key(|reading| reading.time);
    // What MPI transfers while it starts is set aside only afterwards.
    let mut later = [u64::MAX; 4];
    for it in all.iter_mut().rev() {
        let counts = [&mut it.read_bytes, &mut it.written_bytes, &mut it.read_calls, &mut it.write_calls];
        for (count, later) in counts.into_iter().zip(&mut later) {
            *count = count.map(|count| count.min(*later));
            *later = count.unwrap_or(*later);
        }
    }
    // The process that had the peak may have ended.
    let mut peak = None;
    for it in &mut all {
        peak = peak.max(it.peak_memory_bytes);
        it.peak_memory_bytes = peak;
    }
    all
}
