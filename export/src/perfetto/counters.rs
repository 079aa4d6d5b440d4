//! Readings as counter tracks, in a group for each rank, node and GPU.

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{GpuReading, NodeReading, RankReading, RunTime, Throttle};

use super::Export;
use super::proto::{CounterDescriptor, TrackDescriptor};

const MEBIBYTE: f64 = (1 << 20) as f64;
/// A reason gets a track only once it has applied.
const THROTTLED: &str = "throttled by ";

/// Each counter's name and value.
type Counters = Vec<(String, f64)>;

/// Each comes with the unit that its name gives.
fn in_units<const N: usize>(measured: [(&str, Option<u64>, f64); N]) -> Counters {
    measured.into_iter().filter_map(|(name, value, unit)| Some((name.into(), value? as f64 / unit))).collect()
}

fn of_rank(it: &RankReading) -> Counters {
    in_units([
        ("memory (MiB)", it.memory_bytes, MEBIBYTE),
        ("memory left (MiB)", it.memory_left_bytes, MEBIBYTE),
        ("read (MiB)", it.read_bytes, MEBIBYTE),
        ("written (MiB)", it.written_bytes, MEBIBYTE),
    ])
}

fn of_node(it: &NodeReading) -> Counters {
    in_units([
        ("CPU time (s)", it.cpu_ns, 1e9),
        ("received (MiB)", it.received_bytes, MEBIBYTE),
        ("sent (MiB)", it.sent_bytes, MEBIBYTE),
        ("InfiniBand received (MiB)", it.infiniband_received_bytes, MEBIBYTE),
        ("InfiniBand sent (MiB)", it.infiniband_sent_bytes, MEBIBYTE),
        ("energy (J)", it.energy_mj, 1e3),
    ])
}

/// `first_mj` is the energy at the GPU's first reading.
fn of_gpu(reading: &GpuReading, first_mj: u64) -> Counters {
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
    in_units(measured).into_iter().chain(reasons).collect()
}

impl Export<'_> {
    /// Adds those of `ranks`, and of their nodes and the GPUs there.
    pub(super) fn add_counters(&mut self, ranks: &[&Rank]) -> Result<()> {
        let timeline = self.timeline;
        for rank in ranks {
            let step = if timeline.steps.len() > 1 { format!("step {} ", rank.step) } else { String::new() };
            let (owner, readings) = (format!("{step}rank {}", rank.rank), timeline.rank_readings(rank)?);
            self.add_group(&owner, "memory and files", readings.iter().map(|it| Ok((it.time, of_rank(it)))))?;
        }
        let nodes: BTreeSet<&str> = ranks.iter().map(|rank| rank.node.as_str()).collect();
        for node in &nodes {
            self.add_group(
                node,
                "node",
                timeline.node_readings(node)?.iter().map(|it| Ok((it.time, of_node(it)))),
            )?;
        }
        for gpu in timeline.gpus.iter().filter(|gpu| nodes.contains(gpu.node.as_str())) {
            let mut first_mj = None;
            let mut counters = |reading: GpuReading| {
                first_mj = first_mj.or(reading.energy_mj);
                (reading.time, of_gpu(&reading, first_mj.unwrap_or(0)))
            };
            let readings = timeline.gpu_readings(gpu.device).map(|reading| reading.map(&mut counters));
            self.add_group(&format!("GPU {}", gpu.device), &gpu.node, readings)?;
        }
        Ok(())
    }

    fn add_group(
        &mut self,
        owner: &str,
        about: &str,
        readings: impl Iterator<Item = Result<(RunTime, Counters)>>,
    ) -> Result<()> {
        let (mut group, mut tracks) = (None, Vec::<(String, u64)>::new());
        for reading in readings {
            let (time, counters) = reading?;
            // Perfetto has no time before zero, which is when the first rank began.
            if time.0 < 0 || !(self.from..=self.to).contains(&time) {
                continue;
            }
            for (name, value) in counters {
                let track = match tracks.iter().find(|(known, _)| *known == name) {
                    Some(&(_, track)) => track,
                    None if value == 0.0 && name.starts_with(THROTTLED) => continue,
                    None => {
                        if group.is_none() {
                            let name = Some(format!("{owner} ({about})"));
                            group =
                                Some(self.writer.add_track(TrackDescriptor { name, ..Default::default() })?);
                        }
                        let track = self.writer.add_track(TrackDescriptor {
                            name: Some(format!("{owner} {name}")),
                            parent_uuid: group,
                            counter: Some(CounterDescriptor {}),
                            ..Default::default()
                        })?;
                        tracks.push((name, track));
                        track
                    }
                };
                self.writer.count(track, time, value)?;
            }
        }
        Ok(())
    }
}
