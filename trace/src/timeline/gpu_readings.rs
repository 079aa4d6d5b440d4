//! Reads a GPU's readings, a block at a time.

use anyhow::Result;

use super::Timeline;
use super::events::each;
use crate::{GpuReading, RunTime, gpu_reading};

impl Timeline {
    /// What NVML said about a GPU, in order of time, from before the first rank to after the last.
    /// There is nothing where the node had no agent or no NVML.
    pub fn gpu_readings(&self, device: u32) -> impl Iterator<Item = Result<GpuReading>> + use<> {
        let store = self.store.clone();
        let blocks = || -> Result<Vec<i64>> {
            let connection = store.connection();
            let mut select = connection
                .prepare_cached("SELECT rowid FROM gpu_blocks WHERE device = ? ORDER BY first_ns")?;
            Ok(select.query_map([device], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        each(blocks()).flat_map(move |row| {
            let block = row.and_then(|row| gpu_reading::decode(&store.data("gpu_blocks", row)?));
            each(block).map(|reading| reading.map(|it| it.at(RunTime(it.time))))
        })
    }
}
