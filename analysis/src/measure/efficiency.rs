//! The POP efficiencies.

use rankscope_trace::Timeline;

use crate::Efficiency;
use crate::math::statistics::mean;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;

/// `instant_network_ns` is the window's length in a replay in which transfers take no time.
pub fn of(
    timeline: &Timeline,
    times: &[RankTime],
    window: &Window,
    expected: u32,
    instant_network_ns: Option<i64>,
) -> Efficiency {
    let (useful, length) = (|| times.iter().filter_map(|time| time.useful_ns), window.length_ns() as f64);
    let Some(most) = useful().max().filter(|_| length > 0.0).map(|ns| ns as f64) else {
        return Efficiency::default();
    };
    let mean = mean(useful().map(|ns| ns as f64));
    let waiting = Some(1.0 - mean / length);
    // One rank of several says nothing about their balance, nor does communication that work may hide.
    if useful().count() == 1 && expected > 1
        || timeline.job.is_gpu_light && times.iter().any(RankTime::has_gpu)
    {
        return Efficiency { waiting, ..Efficiency::default() };
    }
    // A replay lets a rank's threads and streams overlap in ways that useful time does not.
    let ideal = instant_network_ns.map(|ns| (ns as f64).max(most));
    Efficiency {
        parallel: Some(mean / length),
        load_balance: (most > 0.0).then(|| mean / most),
        communication: Some(most / length),
        waiting,
        serialisation: ideal.filter(|&ideal| ideal > 0.0).map(|ideal| most / ideal),
        transfer: ideal.map(|ideal| ideal / length),
    }
}
