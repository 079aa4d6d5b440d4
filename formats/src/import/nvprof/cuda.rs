//! Kernels, copies, fills and CUDA calls. Their times count from the Unix epoch.

use anyhow::Result;
use rankscope_trace::{Event, Kind, NodeTime, Track};

use crate::import::database::{Database, Row, StringTable};
use crate::import::details::{Details, Launch};
use crate::import::name_cache::NameCache;
use crate::import::recording::Recording;
use crate::import::spelling;

/// A call is stored by its number in `cupti_runtime_cbid.h` or `cupti_driver_cbid.h`, which never
/// changes. These are the functions from number 1 on, up to CUDA 12, the last that has nvprof.
const CALLS: [(&str, &str); 2] =
    [("RUNTIME", include_str!("runtime_calls.txt")), ("DRIVER", include_str!("driver_calls.txt"))];

pub fn read(database: &Database, strings: &StringTable, out: &mut Recording) -> Result<()> {
    let mut names = NameCache::default();
    let launch =
        "gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory dynamicSharedMemory";
    for table in ["CONCURRENT_KERNEL", "KERNEL", "CDP_KERNEL"] {
        work(database, (table, Kind::Kernel), &format!("name {launch} graphId"), out, |row, event, out| {
            let id = row.number();
            event.name = names.get(id, out, |out| out.name(&spelling::kernel(&strings.get(id))));
            event.details = out.details(Details::Kernel(Launch::from_row(row)));
        })?;
    }
    let mut names = NameCache::default();
    for table in ["MEMCPY", "MEMCPY2"] {
        let columns = "bytes copyKind srcKind dstKind srcDeviceId dstDeviceId";
        work(database, (table, Kind::Memcpy), columns, out, |row, event, out| {
            event.bytes = row.number();
            let direction = row.number().unwrap_or(0);
            event.name = names.get(direction, out, |out| out.name(spelling::copy(direction)));
            let [source, destination] = [(); 2].map(|()| row.number().unwrap_or(0));
            event.details =
                out.details(Details::Copy { source, destination, peers: row.number().zip(row.number()) });
        })?;
    }
    let name = out.name("Memset");
    work(database, ("MEMSET", Kind::Memset), "bytes", out, |row, event, _| {
        (event.name, event.bytes) = (name, row.number())
    })?;

    for (api, functions) in CALLS {
        let (table, mut names) = (format!("CUPTI_ACTIVITY_KIND_{api}"), NameCache::default());
        database.each(&database.select(&table, "start end correlationId cbid threadId"), |row| {
            let (mut event, id) = (timed(row), row.id());
            event.name = names.get(id, out, |out| {
                match functions.split_whitespace().nth((id as usize).wrapping_sub(1)) {
                    Some(function) => out.name(function),
                    None => out.name(&format!("CUDA {} function {id}", api.to_lowercase())),
                }
            });
            out.add(Track::on_thread(Kind::CudaApi, row.id()), event)
        })?;
    }
    Ok(())
}

/// Reads a table of GPU work. `complete` gets the further `columns`.
fn work(
    database: &Database,
    (table, kind): (&str, Kind),
    columns: &str,
    out: &mut Recording,
    mut complete: impl FnMut(&mut Row, &mut Event<NodeTime>, &mut Recording),
) -> Result<()> {
    let columns = format!("start end correlationId deviceId streamId {columns}");
    database.each(&database.select(&format!("CUPTI_ACTIVITY_KIND_{table}"), &columns), |row| {
        let mut event = timed(row);
        let track = Track::on_stream(kind, row.id(), row.id());
        complete(row, &mut event, out);
        out.add(track, event)
    })
}

fn timed(row: &mut Row) -> Event<NodeTime> {
    let [start, end] = [(); 2].map(|()| NodeTime(row.number().unwrap_or(0)));
    Event { start, end, correlation: row.id().into(), ..Event::default() }
}
