//! The GPUs, under the numbers that a process knows them by.

use anyhow::Result;
use rankscope_trace::Gpu;

use super::Tables;
use crate::import::recording::Recording;

/// The columns of `TARGET_INFO_GPU`, and our names for them.
const PROPERTIES: [(&str, &str); 14] = [
    ("totalMemory", "memory_bytes"),
    ("l2CacheSize", "l2_cache_bytes"),
    ("threadsPerWarp", "threads_per_warp"),
    ("clockRate", "clock_khz"),
    ("smCount", "multiprocessors"),
    ("maxWarpsPerSm", "warps_per_multiprocessor"),
    ("maxBlocksPerSm", "blocks_per_multiprocessor"),
    ("maxShmemPerSm", "shared_bytes_per_multiprocessor"),
    ("maxRegistersPerSm", "registers_per_multiprocessor"),
    ("maxRegistersPerBlock", "registers_per_block"),
    ("maxShmemPerBlock", "shared_bytes_per_block"),
    ("maxThreadsPerBlock", "threads_per_block"),
    ("computeMajor", "compute_capability_major"),
    ("computeMinor", "compute_capability_minor"),
];

pub fn read(tables: &Tables, out: &mut Recording) -> Result<()> {
    let database = tables.database;
    // Newer releases know each process's numbering. Older ones have only that of nsys itself.
    let mut own: Vec<(Option<i64>, Option<u32>)> = Vec::new();
    let numbering = database.select("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId pid");
    database.each(&format!("SELECT * FROM ({numbering}) WHERE pid = {} LIMIT 1024", tables.pid), |row| {
        own.push((row.number(), row.number()));
        Ok(())
    })?;
    let columns = format!("id cuDevice uuid name {}", PROPERTIES.map(|it| it.0).join(" "));
    database.each(&(database.select("TARGET_INFO_GPU", &columns) + " LIMIT 1024"), |row| {
        let (id, general) = (row.number(), row.number());
        let device =
            if own.is_empty() { general } else { own.iter().find(|it| it.0 == id).and_then(|it| it.1) };
        let uuid =
            row.text().filter(|it| !it.is_empty()).map(|it| format!("GPU-{}", it.trim_start_matches("GPU-")));
        let name = row.text().unwrap_or_default().into();
        let property = |&(theirs, ours): &(&str, &str)| {
            Some((ours.into(), row.number::<u64>()? / if theirs == "clockRate" { 1000 } else { 1 }))
        };
        let properties = PROPERTIES.iter().filter_map(property).collect();
        if let Some(device) = device {
            out.describe(Gpu { device, uuid: uuid.unwrap_or_default(), name, properties, ..Gpu::default() });
        }
        Ok(())
    })
}
