//! NVML's readings as counter tracks, in a group for each GPU.

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Gpu, GpuReading, Throttle};

use super::Export;
use super::proto::{CounterDescriptor, TrackDescriptor};

const MEBIBYTE: f64 = (1 << 20) as f64;
/// A reason gets a track only once it has applied.
const THROTTLED: &str = "throttled by ";

/// Each counter's name and value. `first_mj` is the energy at the GPU's first reading.
fn counters(reading: &GpuReading, first_mj: u64) -> impl Iterator<Item = (String, f64)> {
    let measured = [
        ("utilisation (%)", reading.utilisation_percent, 1.0),
        ("memory utilisation (%)", reading.memory_utilisation_percent, 1.0),
        ("memory used (MiB)", reading.memory_used_bytes, MEBIBYTE),
        ("clock (MHz)", reading.clock_mhz, 1.0),
        ("memory clock (MHz)", reading.memory_clock_mhz, 1.0),
        ("power (W)", reading.power_mw, 1e3),
        ("energy (J)", reading.energy_mj.map(|mj| mj.saturating_sub(first_mj)), 1e3),
        ("temperature (°C)", reading.temperature_c, 1.0),
    ];
    let reasons = reading.throttle.into_iter().flat_map(|Throttle(bits)| {
        Throttle::REASONS.map(|(bit, words)| (format!("{THROTTLED}{words}"), f64::from(bits & bit != 0)))
    });
    measured
        .into_iter()
        .filter_map(|(name, value, unit)| Some((name.into(), value? as f64 / unit)))
        .chain(reasons)
}

impl Export<'_> {
    /// Adds the GPUs on the nodes of `ranks`.
    pub(super) fn add_gpu_counters(&mut self, ranks: &[&Rank]) -> Result<()> {
        let nodes: BTreeSet<&str> = ranks.iter().map(|rank| rank.node.as_str()).collect();
        let mut gpus = self.timeline.gpus.iter().filter(|gpu| nodes.contains(gpu.node.as_str()));
        gpus.try_for_each(|gpu| self.add_counters_of(gpu))
    }

    fn add_counters_of(&mut self, gpu: &Gpu) -> Result<()> {
        let (mut group, mut first_mj) = (None, None);
        let mut tracks: Vec<(String, u64)> = Vec::new();
        for reading in self.timeline.gpu_readings(gpu.device) {
            let reading = reading?;
            first_mj = first_mj.or(reading.energy_mj);
            // Perfetto has no time before zero, which is when the first rank began.
            if reading.time.0 < 0 || !(self.from..=self.to).contains(&reading.time) {
                continue;
            }
            for (name, value) in counters(&reading, first_mj.unwrap_or(0)) {
                let track = match tracks.iter().find(|(known, _)| *known == name) {
                    Some(&(_, track)) => track,
                    None if value == 0.0 && name.starts_with(THROTTLED) => continue,
                    None => {
                        if group.is_none() {
                            let name = Some(format!("GPU {} ({})", gpu.device, gpu.node));
                            group =
                                Some(self.writer.add_track(TrackDescriptor { name, ..Default::default() })?);
                        }
                        let track = self.writer.add_track(TrackDescriptor {
                            name: Some(format!("GPU {} {name}", gpu.device)),
                            parent_uuid: group,
                            counter: Some(CounterDescriptor {}),
                            ..Default::default()
                        })?;
                        tracks.push((name, track));
                        track
                    }
                };
                self.writer.count(track, reading.time, value)?;
            }
        }
        Ok(())
    }
}
