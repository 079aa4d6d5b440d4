//! The POP efficiencies.

use rankscope_trace::Timeline;

use crate::Efficiency;
use crate::math::statistics::mean;
use crate::measure::rank_time::RankTime;
use crate::measure::threads::Split;
use crate::measure::window::Window;

/// Adds those of the threads, if any rank has a team of them.
pub fn with_threads(of_ranks: Efficiency, times: &[RankTime], window: &Window) -> Efficiency {
    if times.iter().all(|time| time.team.is_none()) {
        return of_ranks;
    }
    let splits: Vec<Split> = times.iter().map(|time| Split::of(time, window)).collect();
    let sum = |ns: fn(&Split) -> f64| splits.iter().map(|it| it.threads * ns(it)).sum::<f64>().max(1.0);
    let (all_ns, balanced_ns) =
        (sum(|it| it.serial_ns + it.parallel_ns), sum(|it| it.serial_ns / it.threads + it.parallel_ns));
    let working_ns = sum(|it| it.serial_ns / it.threads + it.parallel_ns - it.idle_ns);
    Efficiency {
        hybrid: of_ranks.parallel.map(|parallel| parallel * working_ns / all_ns),
        threads: Some(working_ns / all_ns),
        thread_serial: Some(balanced_ns / all_ns),
        thread_balance: Some(working_ns / balanced_ns),
        ..of_ranks
    }
}

/// `instant_network_ns` is the window's length in a replay in which transfers take no time.
pub fn of(
    timeline: &Timeline,
    times: &[RankTime],
    window: &Window,
    expected: u32,
    instant_network_ns: Option<i64>,
) -> Efficiency {
    let useful = Vec::from_iter(times.iter().filter_map(|time| time.useful_ns));
    // One rank of several says nothing about their balance, nor does communication that work may hide.
    let is_partial =
        useful.len() == 1 && expected > 1 || timeline.job.is_gpu_light && times.iter().any(RankTime::has_gpu);
    of_useful(&useful, window.length_ns(), !is_partial, instant_network_ns)
}

/// The same from each rank's useful time. Unless that `is_whole`, only the waiting is known.
pub fn of_useful(
    useful: &[i64],
    window_ns: i64,
    is_whole: bool,
    instant_network_ns: Option<i64>,
) -> Efficiency {
    let length = window_ns as f64;
    let Some(most) = useful.iter().max().filter(|_| length > 0.0).map(|&ns| ns as f64) else {
        return Efficiency::default();
    };
    let mean = mean(useful.iter().map(|&ns| ns as f64));
    let waiting = Some(1.0 - mean / length);
    if !is_whole {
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
        ..Efficiency::default()
    }
}
