//! The GPUs.

use anyhow::Result;
use rankscope_trace::Gpu;

use crate::import::database::{Database, StringTable};
use crate::import::recording::Recording;

/// The fields of `CUpti_ActivityDevice`, and our names for them.
const PROPERTIES: [(&str, &str); 14] = [
    ("globalMemorySize", "memory_bytes"),
    ("l2CacheSize", "l2_cache_bytes"),
    ("numThreadsPerWarp", "threads_per_warp"),
    ("coreClockRate", "clock_khz"),
    ("numMultiprocessors", "multiprocessors"),
    ("maxWarpsPerMultiprocessor", "warps_per_multiprocessor"),
    ("maxBlocksPerMultiprocessor", "blocks_per_multiprocessor"),
    ("maxSharedMemoryPerMultiprocessor", "shared_bytes_per_multiprocessor"),
    ("maxRegistersPerMultiprocessor", "registers_per_multiprocessor"),
    ("maxRegistersPerBlock", "registers_per_block"),
    ("maxSharedMemoryPerBlock", "shared_bytes_per_block"),
    ("maxThreadsPerBlock", "threads_per_block"),
    ("computeCapabilityMajor", "compute_capability_major"),
    ("computeCapabilityMinor", "compute_capability_minor"),
];

pub fn read(database: &Database, strings: &StringTable, out: &mut Recording) -> Result<()> {
    let columns = format!("id isCudaVisible uuid name {}", PROPERTIES.map(|it| it.0).join(" "));
    database.each(&(database.select("CUPTI_ACTIVITY_KIND_DEVICE", &columns) + " LIMIT 1024"), |row| {
        let (device, is_visible) = (row.id(), row.number::<i64>() != Some(0));
        let uuid =
            row.bytes().and_then(|it| it.try_into().ok()).map(u128::from_be_bytes).filter(|&it| it != 0);
        let name = strings.get(row.number());
        let properties =
            PROPERTIES.iter().filter_map(|&(_, ours)| Some((ours.into(), row.number()?))).collect();
        if is_visible {
            out.describe(Gpu {
                device,
                uuid: uuid.map(as_nvidia_smi).unwrap_or_default(),
                name,
                properties,
                ..Gpu::default()
            });
        }
        Ok(())
    })
}

fn as_nvidia_smi(uuid: u128) -> String {
    let hex = format!("{uuid:032x}");
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-"))
}
