//! Joins what NVML saw on each node to the GPUs that the ranks used.

use anyhow::{Context, Result};
use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::alignment::Alignment;
use crate::storage::table;
use crate::{Gpu, GpuReading, NodeFile, NodeTime, gpu_reading};

/// Writes the table `gpus`, which begins with `used`, and the readings on the aligned clock. A GPU
/// that is neither used nor the job's is somebody else's business, and is left out.
pub fn write(used: &[Gpu], nodes: &[NodeFile], alignment: &Alignment, connection: &Connection) -> Result<()> {
    let mut gpus = used.to_vec();
    let mut devices: FxHashMap<String, usize> = gpus.iter().map(|gpu| gpu.uuid.clone()).zip(0..).collect();
    let mut insert = connection.prepare("INSERT INTO gpu_blocks VALUES (?, ?, ?)")?;
    for node in nodes.iter().filter(|node| !node.gpus.is_empty()) {
        let mut kept: FxHashMap<u32, u32> = FxHashMap::default();
        for seen in &node.gpus {
            if seen.is_allocated && !devices.contains_key(&seen.gpu.uuid) {
                devices.insert(seen.gpu.uuid.clone(), gpus.len());
                gpus.push(Gpu { device: gpus.len() as u32, node: node.host.clone(), ..seen.gpu.clone() });
            }
            if let Some(gpu) = devices.get(&seen.gpu.uuid).map(|&device| &mut gpus[device]) {
                gpu.driver.clone_from(&seen.gpu.driver);
                for (name, &value) in &seen.gpu.properties {
                    gpu.properties.entry(name.clone()).or_insert(value);
                }
                kept.insert(seen.gpu.device, gpu.device);
            }
        }
        let clock = alignment.clock(alignment.node(&node.host));
        let align = |it: &GpuReading<i64>| it.at(clock.align(NodeTime::from_ns(it.time as u64)).0);
        node.for_each_block(|own, readings| {
            let aligned: Vec<_> = readings.iter().map(align).collect();
            if let Some((device, first)) = kept.get(&own).zip(aligned.first()) {
                insert.execute((device, first.time, gpu_reading::encode(&aligned)?))?;
            }
            Ok(())
        })
        .with_context(|| format!("cannot merge {}", node.path.display()))?;
    }
    table::write(connection, "gpus", gpus)
}
