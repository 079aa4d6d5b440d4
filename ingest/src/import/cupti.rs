//! The tables of CUPTI's records, as far as Nsight Systems and nvprof have them alike.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::details::WorkDetails;
use rankscope_trace::{Event, Kind, NodeTime, Track};

use super::database::{Database, Row, StringTable};
use super::name_cache::NameCache;
use super::recording::Recording;
use super::spelling;

const LAUNCH_COLUMNS: &str = "gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory \
                              dynamicSharedMemory graphId";

/// A GPU's properties: our name, the column of Nsight Systems, and that of nvprof.
pub const PROPERTIES: [[&str; 3]; 14] = [
    ["memory_bytes", "totalMemory", "globalMemorySize"],
    ["l2_cache_bytes", "l2CacheSize", "l2CacheSize"],
    ["threads_per_warp", "threadsPerWarp", "numThreadsPerWarp"],
    ["clock_khz", "clockRate", "coreClockRate"],
    ["multiprocessors", "smCount", "numMultiprocessors"],
    ["warps_per_multiprocessor", "maxWarpsPerSm", "maxWarpsPerMultiprocessor"],
    ["blocks_per_multiprocessor", "maxBlocksPerSm", "maxBlocksPerMultiprocessor"],
    ["shared_bytes_per_multiprocessor", "maxShmemPerSm", "maxSharedMemoryPerMultiprocessor"],
    ["registers_per_multiprocessor", "maxRegistersPerSm", "maxRegistersPerMultiprocessor"],
    ["registers_per_block", "maxRegistersPerBlock", "maxRegistersPerBlock"],
    ["shared_bytes_per_block", "maxShmemPerBlock", "maxSharedMemoryPerBlock"],
    ["threads_per_block", "maxThreadsPerBlock", "maxThreadsPerBlock"],
    ["compute_capability_major", "computeMajor", "computeCapabilityMajor"],
    ["compute_capability_minor", "computeMinor", "computeCapabilityMinor"],
];

/// Takes a row's [`PROPERTIES`].
pub fn properties(row: &mut Row) -> BTreeMap<String, u64> {
    PROPERTIES.iter().filter_map(|&[name, ..]| Some((name.into(), row.number()?))).collect()
}

/// One process's GPU work.
pub struct Work<'a> {
    pub database: &'a Database,
    pub strings: &'a StringTable<'a>,
    /// Makes the query for some columns of the process's rows in a table.
    pub select: &'a dyn Fn(&str, &str) -> String,
    /// What the times count from.
    pub epoch_ns: i64,
}

impl Work<'_> {
    /// Reads a table. `complete` gets the further `columns`.
    pub fn read(
        &self,
        (table, kind): (&str, Kind),
        columns: &str,
        out: &mut Recording,
        mut complete: impl FnMut(&mut Row, &mut Event<NodeTime>, &mut Recording),
    ) -> Result<()> {
        let columns = format!("start end correlationId deviceId streamId {columns}");
        self.database.each(&(self.select)(table, &columns), |row| {
            let mut event = timed(row, self.epoch_ns);
            let track = Track::on_stream(kind, row.id(), row.id());
            complete(row, &mut event, out);
            out.add(track, event)
        })
    }

    /// A kernel goes by the first of the columns `names` that it has.
    pub fn kernels(&self, table: &str, names: &[&str], out: &mut Recording) -> Result<()> {
        let (columns, mut known) = (format!("{} {}", names.join(" "), LAUNCH_COLUMNS), NameCache::default());
        self.read((table, Kind::Kernel), &columns, out, |row, event, out| {
            let id = names.iter().fold(None, |id, _| id.or(row.number()));
            event.name = known.get(id, out, |out| out.name(&spelling::kernel(&self.strings.get(id))));
            event.details = out.work_details(launch(row));
        })
    }

    pub fn fills(&self, table: &str, out: &mut Recording) -> Result<()> {
        let name = out.name("Memset");
        self.read((table, Kind::Memset), "bytes", out, |row, event, _| {
            (event.name, event.bytes) = (name, row.number())
        })
    }
}

/// Takes a row's [`LAUNCH_COLUMNS`].
fn launch(row: &mut Row) -> WorkDetails {
    WorkDetails {
        grid: row.dimensions(),
        block: row.dimensions(),
        registers: row.number(),
        static_shared_bytes: row.number(),
        dynamic_shared_bytes: row.number(),
        graph: row.number().filter(|&graph| graph != 0),
        ..WorkDetails::default()
    }
}

/// Takes a row's start, end and correlation.
pub fn timed(row: &mut Row, epoch_ns: i64) -> Event<NodeTime> {
    let [start, end] = [(); 2].map(|()| NodeTime(row.number().map_or(0, |ns| epoch_ns.saturating_add(ns))));
    Event { start, end, correlation: row.id().into(), ..Event::default() }
}
