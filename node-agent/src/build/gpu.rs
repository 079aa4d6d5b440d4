//! Turns GPU records into events.

use anyhow::Result;
use rankscope_spool::GpuDevice;
use rankscope_trace::{ProcessInfo, RankWriter};

#[derive(Default)]
pub struct GpuEvents {}

impl GpuEvents {
    pub fn define_text(&mut self, _id: u32, _text: String) {}

    pub fn define_device(&mut self, _device: GpuDevice) {}

    pub fn add(&mut self, _writer: &mut RankWriter, _record: &[u64]) -> Result<()> {
        Ok(())
    }

    pub fn finish(self, _info: &mut ProcessInfo) {}
}
