//! The device efficiencies, and how the GPUs spent the window.

use super::pass::RankUsage;
use super::usage::Usage;
use crate::measure::window::Window;
use crate::{DeviceEfficiency, DeviceTime, IdleCauses};

/// `ranks` are those with GPU work in the window, and there are some.
pub fn of(ranks: &[&RankUsage], window: &Window) -> (DeviceEfficiency, DeviceTime) {
    let pairs: Vec<&Usage> = ranks.iter().flat_map(|rank| rank.working_gpus()).map(|(_, it)| it).collect();
    let most = |part: fn(&Usage) -> i64| pairs.iter().map(|it| part(it)).max().unwrap_or(0) as f64;
    let (time, length) = (time(&pairs, window), window.length_ns() as f64);
    let compute_ns = time.compute_ns;
    let (most_compute, most_busy) = (most(Usage::compute_ns), most(Usage::busy_ns));
    let efficiency = DeviceEfficiency {
        parallel: compute_ns as f64 / length,
        load_balance: (most_compute > 0.0).then(|| compute_ns as f64 / most_compute),
        communication: most_compute / most_busy,
        orchestration: most_busy / length,
    };
    (efficiency, time)
}

/// The mean over some pairs of rank and GPU.
pub fn time(pairs: &[&Usage], window: &Window) -> DeviceTime {
    let mean = |part: &dyn Fn(&Usage) -> i64| {
        (pairs.iter().map(|it| i128::from(part(it))).sum::<i128>() / pairs.len() as i128) as i64
    };
    let compute_ns = mean(&Usage::compute_ns);
    let (communication_ns, busy_ns) = (mean(&Usage::exposed_communication_ns), mean(&Usage::busy_ns));
    let idle_ns = window.length_ns() - busy_ns;
    // Before its first work and after its last, a GPU has been asked for nothing.
    let outside_span = |usage: &Usage| match usage.figures.span().filter(|_| usage.figures.idle.is_some()) {
        Some((first, last)) => window.length_ns() - window.measure(first, last),
        None => 0,
    };
    let causes = IdleCauses {
        host_ns: mean(&|usage| usage.idle.host_ns + outside_span(usage)),
        stream_ns: mean(&|usage| usage.idle.stream_ns),
        launch_ns: mean(&|usage| usage.idle.launch_ns),
        unknown_ns: 0,
    };
    DeviceTime {
        compute_ns,
        exposed_communication_ns: communication_ns,
        exposed_memory_ns: busy_ns - compute_ns - communication_ns,
        idle_ns,
        idle_causes: pairs.iter().any(|usage| usage.figures.idle.is_some()).then(|| causes.out_of(idle_ns)),
    }
}
