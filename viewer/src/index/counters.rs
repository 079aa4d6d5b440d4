//! NVML's readings, thinned to a resolution.

use anyhow::Result;
use rankscope_trace::{GpuReading, Timeline};
use serde::Serialize;

/// The readings of one GPU. Each list has a value for each time.
#[derive(Serialize)]
pub struct Counters {
    device: u32,
    pub times: Vec<i64>,
    /// Utilisation in percent, memory in bytes, power in milliwatts, clock in MHz, temperature in °C.
    values: [Vec<Option<u64>>; 5],
}

/// Means over `resolution`, with the reading on either side of the time so that lines reach its edges.
pub fn between(timeline: &Timeline, device: u32, from: i64, to: i64, resolution: i64) -> Result<Counters> {
    let mut counters = Counters { device, times: Vec::new(), values: Default::default() };
    let mut sums = [(0u64, 0u64); 5];
    for reading in timeline.gpu_readings(device) {
        let GpuReading {
            time,
            utilisation_percent,
            memory_used_bytes,
            power_mw,
            clock_mhz,
            temperature_c,
            ..
        } = reading?;
        if time.0 <= from {
            counters.times.clear();
            counters.values.iter_mut().for_each(Vec::clear);
        }
        if counters.times.last().is_none_or(|&last| last < from || time.0 > to || time.0 - last >= resolution)
        {
            counters.times.push(time.0);
            counters.values.iter_mut().for_each(|list| list.push(None));
            sums = Default::default();
        }
        let values = [utilisation_percent, memory_used_bytes, power_mw, clock_mhz, temperature_c];
        for ((value, (sum, count)), list) in values.into_iter().zip(&mut sums).zip(&mut counters.values) {
            if let (Some(value), Some(mean)) = (value, list.last_mut()) {
                (*sum, *count) = (sum.saturating_add(value), *count + 1);
                *mean = Some(*sum / *count);
            }
        }
        if time.0 > to {
            break;
        }
    }
    Ok(counters)
}
