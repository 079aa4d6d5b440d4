//! Kernels, copies, fills and CUDA calls.

use anyhow::Result;
use rankscope_trace::details::{CudaCallDetails, Memory, WorkDetails};
use rankscope_trace::{Kind, StringId, Track};

use super::{Tables, thread};
use crate::import::cupti::{Work, timed};
use crate::import::name_cache::NameCache;
use crate::import::recording::Recording;
use crate::import::spelling;
use crate::import::stream_waits::ListedWaits;

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const FILLS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
/// By default a graph is recorded as a whole, without its kernels.
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
pub const WORK_TABLES: [&str; 4] = [KERNELS, COPIES, FILLS, GRAPHS];
/// Of the driver too.
pub const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
/// The class of the second row that a call gets under `--cudabacktrace`.
const BACKTRACE: i64 = 67;

pub fn read(tables: &Tables, out: &mut Recording) -> Result<()> {
    let select = &|table: &str, columns: &str| tables.select(table, "globalPid", columns);
    let work =
        Work { database: tables.database, strings: &tables.strings, select, epoch_ns: tables.epoch_ns };
    work.kernels(KERNELS, &["demangledName", "shortName"], out)?;

    let mut names = NameCache::default();
    let columns = "bytes copyKind srcKind dstKind srcDeviceId dstDeviceId";
    work.read((COPIES, Kind::Memcpy), columns, out, |row, event, out| {
        event.bytes = row.number();
        // Migrations of unified memory have numbers of their own.
        let direction = match row.number().unwrap_or(0) {
            11 => 1,
            12 => 2,
            13 => 8,
            as_in_cupti => as_in_cupti,
        };
        event.name = names.get(direction, out, |out| out.name(spelling::copy(direction)));
        // CUPTI's kinds begin with "unknown", and these end with it.
        let [source, destination] =
            [(); 2].map(|()| Memory::from_cupti(row.number::<u8>().map_or(0, |kind| usize::from(kind) + 1)));
        let peers = row.number().zip(row.number()).filter(|(from, to)| from != to);
        event.details = out.work_details(WorkDetails::of_copy(source, destination, peers));
    })?;

    work.fills(FILLS, out)?;

    let mut names = NameCache::default();
    work.read((GRAPHS, Kind::Kernel), "graphId", out, |row, event, out| {
        let graph = row.id();
        event.name = names.get(graph, out, |out| {
            out.warn(
                "CUDA graphs were recorded whole, and count as compute even if they hold NCCL or copies. \
                 `nsys profile --cuda-graph-trace=node` records their kernels",
            );
            out.name(&format!("CUDA graph {graph}"))
        });
        event.details = out.work_details(WorkDetails { graph: Some(graph), ..WorkDetails::default() });
    })?;
    calls(tables, &ListedWaits::read(tables.database, select, "eventId", out)?, out)
}

fn calls(tables: &Tables, waits: &ListedWaits, out: &mut Recording) -> Result<()> {
    let (mut names, mut backtrace) = (NameCache::default(), None::<StringId>);
    let query = tables.select(CALLS, "globalTid", "start end correlationId nameId eventClass");
    tables.database.each(&query, |row| {
        let (mut event, id) = (timed(row, tables.epoch_ns), row.number());
        event.name = names.get(id, out, |out| out.name(&spelling::call(&tables.strings.get(id))));
        event.details = waits.details(event.correlation);
        if row.number() == Some(BACKTRACE) {
            event.correlation = 0;
            event.details =
                *backtrace.get_or_insert_with(|| out.details(&CudaCallDetails { backtrace: true }));
        }
        out.add(Track::on_thread(Kind::CudaApi, thread(row)), event)
    })
}
