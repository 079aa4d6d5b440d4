//! The readings of GPUs, ranks and nodes, thinned to a resolution.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{GpuReading, RunTime, Timeline};
use serde::{Deserialize, Serialize};

/// Any job reads, prints and sends less than this.
const LEAST_BYTES: u64 = 1 << 20;

/// Whose readings they are, which says what their values mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// Memory in bytes, and bytes a second that are read and written.
    Rank,
    /// Bytes a second that are received and sent, by the network's interfaces and then by InfiniBand's ports.
    Node,
    /// Utilisation in percent, memory in bytes, power in milliwatts, clock in MHz, temperature in °C.
    #[serde(untagged)]
    Gpu(u32),
}

/// Each list has a value for each time, which holds until the next.
#[derive(Serialize)]
pub struct Counters {
    owner: Owner,
    pub times: Vec<i64>,
    values: Vec<Vec<Option<u64>>>,
}

type Reading<const N: usize> = (RunTime, [Option<u64>; N]);

/// The counters of a rank and its node that deserve a row.
pub fn notable(timeline: &Timeline, rank: &Rank) -> Result<Vec<(Owner, usize)>> {
    fn grown<const N: usize>(readings: &[Reading<N>], column: usize) -> bool {
        let values = || readings.iter().filter_map(|(_, values)| values[column]);
        values().max().zip(values().min()).is_some_and(|(most, least)| most - least >= LEAST_BYTES)
    }
    let (own, node) = (of_rank(timeline, rank)?, of_node(timeline, rank)?);
    let memory = own.iter().any(|(_, [memory, ..])| memory.is_some()).then_some(0);
    let own =
        memory.into_iter().chain((1..3).filter(|&column| grown(&own, column))).map(|it| (Owner::Rank, it));
    Ok(own.chain((0..4).filter(|&column| grown(&node, column)).map(|it| (Owner::Node, it))).collect())
}

/// Means over `resolution`, with the reading on either side of the time so that lines reach its edges.
pub fn between(
    timeline: &Timeline,
    rank: &Rank,
    owner: Owner,
    span: (i64, i64),
    resolution: i64,
) -> Result<Counters> {
    let of_gpu = |it: GpuReading| {
        (it.time, [it.utilisation_percent, it.memory_used_bytes, it.power_mw, it.clock_mhz, it.temperature_c])
    };
    match owner {
        Owner::Rank => thinned(owner, rates(&of_rank(timeline, rank)?, 1), span, resolution),
        Owner::Node => thinned(owner, rates(&of_node(timeline, rank)?, 0), span, resolution),
        Owner::Gpu(device) => {
            thinned(owner, timeline.gpu_readings(device).map(|it| it.map(of_gpu)), span, resolution)
        }
    }
}

fn of_rank(timeline: &Timeline, rank: &Rank) -> Result<Vec<Reading<3>>> {
    let readings = timeline.rank_readings(rank)?.into_iter();
    Ok(readings.map(|it| (it.time, [it.memory_bytes, it.read_bytes, it.written_bytes])).collect())
}

fn of_node(timeline: &Timeline, rank: &Rank) -> Result<Vec<Reading<4>>> {
    let readings = timeline.node_readings(&rank.node)?.into_iter();
    Ok(readings
        .map(|it| {
            (
                it.time,
                [it.received_bytes, it.sent_bytes, it.infiniband_received_bytes, it.infiniband_sent_bytes],
            )
        })
        .collect())
}

/// The columns from `first_sum` on are running sums, and become what is added in a second until their next value.
/// A reading may lack some values, and the earlier ones then still hold. A sum that falls has begun again.
fn rates<const N: usize>(
    readings: &[Reading<N>],
    first_sum: usize,
) -> impl Iterator<Item = Result<Reading<N>>> + use<N> {
    let mut rates = Vec::from_iter(readings.iter().map(|&(time, _)| (time, [None; N])));
    for column in 0..N {
        let known = readings
            .iter()
            .enumerate()
            .filter_map(|(nth, (time, values))| Some((nth, *time, values[column]?)));
        for ((first, start, before), (last, end, after)) in known.clone().zip(known.skip(1)) {
            let rate = after
                .checked_sub(before)
                .map(|added| (added as f64 * 1e9 / (end - start).max(1) as f64) as u64);
            let value = if column < first_sum { Some(before) } else { rate };
            rates[first..last].iter_mut().for_each(|(_, values)| values[column] = value);
        }
    }
    rates.into_iter().map(Ok)
}

fn thinned<const N: usize>(
    owner: Owner,
    readings: impl Iterator<Item = Result<Reading<N>>>,
    (from, to): (i64, i64),
    resolution: i64,
) -> Result<Counters> {
    let mut counters = Counters { owner, times: Vec::new(), values: vec![Vec::new(); N] };
    // Each value's sum over time, and that time, since the last that is kept.
    let (mut sums, mut held) = ([(0.0, 0.0); N], None::<Reading<N>>);
    for reading in readings {
        let reading @ (RunTime(time), values) = reading?;
        if let Some((RunTime(since), values)) = held.replace(reading) {
            let length = (time - since).max(1) as f64;
            for ((value, (sum, whole)), list) in values.into_iter().zip(&mut sums).zip(&mut counters.values) {
                if let (Some(value), Some(mean)) = (value, list.last_mut()) {
                    (*sum, *whole) = (*sum + value as f64 * length, *whole + length);
                    *mean = Some((*sum / *whole).round() as u64);
                }
            }
        }
        if time <= from {
            counters.times.clear();
            counters.values.iter_mut().for_each(Vec::clear);
        }
        if counters.times.last().is_none_or(|&last| last < from || time > to || time - last >= resolution) {
            counters.times.push(time);
            counters.values.iter_mut().zip(values).for_each(|(list, value)| list.push(value));
            sums = [(0.0, 0.0); N];
        }
        if time > to {
            break;
        }
    }
    Ok(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_become_rates_whose_means_go_by_time() {
        const S: i64 = 1_000_000_000;
        let sums = [(0, Some(0)), (1, Some(900)), (2, None), (4, Some(1200)), (5, Some(7)), (6, Some(9))];
        let readings = sums.map(|(second, sum)| (RunTime(second * S), [Some(64 + second as u64), sum]));
        let thinned =
            |resolution| thinned(Owner::Rank, rates(&readings, 1), (0, 6 * S), resolution).unwrap().values;
        assert_eq!(thinned(0)[0], [Some(64), Some(65), Some(66), Some(68), Some(69), None]);
        assert_eq!(thinned(0)[1], [Some(900), Some(100), Some(100), None, Some(2), None]);
        assert_eq!(thinned(4 * S)[1], [Some(1200 / 4), Some(2)]);
    }
}
