//! Kernels, copies, fills and CUDA calls. Their times count from the Unix epoch.

use anyhow::Result;
use rankscope_trace::details::{Memory, WorkDetails};
use rankscope_trace::{Kind, Track};

use crate::import::cupti::{Work, timed};
use crate::import::database::{Database, StringTable};
use crate::import::name_cache::NameCache;
use crate::import::recording::Recording;
use crate::import::spelling;
use crate::import::stream_waits::ListedWaits;

/// A call is stored by its number in `cupti_runtime_cbid.h` or `cupti_driver_cbid.h`, which never
/// changes. These are the functions from number 1 on, up to CUDA 12, the last that has nvprof.
const CALLS: [(&str, &str); 2] =
    [("RUNTIME", include_str!("runtime_calls.txt")), ("DRIVER", include_str!("driver_calls.txt"))];

pub fn read(database: &Database, strings: &StringTable, out: &mut Recording) -> Result<()> {
    let select =
        &|table: &str, columns: &str| database.select(&format!("CUPTI_ACTIVITY_KIND_{table}"), columns);
    let work = Work { database, strings, select, epoch_ns: 0 };
    for table in ["CONCURRENT_KERNEL", "KERNEL", "CDP_KERNEL"] {
        work.kernels(table, &["name"], out)?;
    }
    let mut names = NameCache::default();
    for table in ["MEMCPY", "MEMCPY2"] {
        let columns = "bytes copyKind srcKind dstKind srcDeviceId dstDeviceId";
        work.read((table, Kind::Memcpy), columns, out, |row, event, out| {
            event.bytes = row.number();
            let direction = row.number().unwrap_or(0);
            event.name = names.get(direction, out, |out| out.name(spelling::copy(direction)));
            let [source, destination] = [(); 2].map(|()| Memory::from_cupti(row.number().unwrap_or(0)));
            event.details =
                out.work_details(WorkDetails::of_copy(source, destination, row.number().zip(row.number())));
        })?;
    }
    work.fills("MEMSET", out)?;

    let waits =
        ListedWaits::read(database, &|table, columns| database.select(table, columns), "cudaEventId", out)?;
    for (api, functions) in CALLS {
        let mut names = NameCache::default();
        database.each(&select(api, "start end correlationId cbid threadId"), |row| {
            let (mut event, id) = (timed(row, 0), row.id());
            event.name = names.get(id, out, |out| {
                match functions.split_whitespace().nth((id as usize).wrapping_sub(1)) {
                    Some(function) => out.name(function),
                    None => out.name(&format!("CUDA {} function {id}", api.to_lowercase())),
                }
            });
            event.details = waits.details(event.correlation);
            out.add(Track::on_thread(Kind::CudaApi, row.id()), event)
        })?;
    }
    Ok(())
}
