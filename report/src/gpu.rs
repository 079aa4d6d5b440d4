//! What the GPUs did within the window: their efficiencies, their kernels and the ranges behind them.

use rankscope_analysis::{GpuSummary, KernelRow, Occupancy, OccupancyLimit, OverRanks, Report};

use crate::Align::{Left, Right};
use crate::Table;
use crate::text::{INDENT, paragraph, shortened};
use crate::words::{duration, percent};

const TOP_ROWS: usize = 4;
/// What is left of a line once the other columns have their room.
const KERNEL_NAME: usize = 24;

/// Empty if no GPU did any work.
pub(crate) fn section(report: &Report) -> String {
    let Some(gpu) = &report.gpu else { return String::new() };
    let window_ns = report.window_ns.unwrap_or(0);
    let parts = [efficiency(gpu, window_ns), kernels(&gpu.kernels), ranges(gpu)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn efficiency(gpu: &GpuSummary, window_ns: i64) -> String {
    let (efficiency, time) = (gpu.efficiency, gpu.time);
    let product = efficiency.load_balance.map(|balance| {
        let [parallel, balance, communication, orchestration] =
            [efficiency.parallel, balance, efficiency.communication, efficiency.orchestration].map(percent);
        format!(
            "{INDENT}GPU efficiency {parallel} = load balance {balance} x communication {communication} x \
             orchestration {orchestration}\n"
        )
    });
    let mut text = format!("A GPU idles for {} of {}", duration(time.idle_ns), duration(window_ns));
    let causes = time.idle_causes.iter().flat_map(|it| {
        [
            (it.host_ns, "waiting for the host"),
            (it.stream_ns, "for other streams"),
            (it.launch_ns, "in launch gaps"),
            (it.unknown_ns, "unexplained"),
        ]
    });
    // The means are rounded, which can leave a few nanoseconds over.
    let causes: Vec<String> =
        causes.filter(|&(ns, _)| ns >= 1000).map(|(ns, cause)| format!("{} {cause}", duration(ns))).collect();
    if !causes.is_empty() {
        text += &format!(": {}", causes.join(", "));
    }
    text.push('.');
    if let Some(waiting_ns) = gpu.waiting_for_gpu_ns.filter(|&ns| ns > 0) {
        text += &format!(" A host waits {} for its GPU.", duration(waiting_ns));
    }
    product.unwrap_or_default() + &paragraph(INDENT, &text)
}

fn kernels(rows: &[KernelRow]) -> String {
    let mut table = Table::new([
        ("kernel", Left),
        ("calls", Right),
        ("a rank", Right),
        ("spread", Left),
        ("grid x block", Left),
        ("regs", Right),
        ("shared", Right),
        ("occupancy", Left),
    ]);
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let size = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    for row in rows.iter().take(TOP_ROWS) {
        table.add([
            shortened(without_namespaces(&row.name), KERNEL_NAME),
            row.count.to_string(),
            duration(row.over_ranks.mean_ns),
            spread(&row.over_ranks),
            or_dash(row.grid.zip(row.block).map(|(grid, block)| format!("{} x {}", size(grid), size(block)))),
            or_dash(row.registers.map(|registers| registers.to_string())),
            or_dash(
                row.shared_bytes
                    .map(|it| if it < 10_000 { it.to_string() } else { format!("{}K", it >> 10) }),
            ),
            or_dash(row.occupancy.as_ref().map(occupancy)),
        ]);
    }
    if rows.is_empty() { String::new() } else { table.render(INDENT) }
}

/// PyTorch's names would otherwise all be cut to `at::native::…`.
fn without_namespaces(name: &str) -> &str {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let function = &name[..name.find('<').unwrap_or(name.len())];
    let is_too_long = name.chars().count() > KERNEL_NAME;
    function.rfind("::").filter(|_| is_too_long).map_or(name, |colons| &name[colons + 2..])
}

/// The least and the most on any rank, as shares of the mean.
fn spread(time: &OverRanks) -> String {
    let [least, most] =
        [time.min_ns, time.max_ns].map(|ns| (100.0 * ns as f64 / time.mean_ns.max(1) as f64).round());
    if least == most { "-".into() } else { format!("{least}-{most}%") }
}

fn occupancy(occupancy: &Occupancy) -> String {
    // The last limit is the one that says most: every kernel would run out of warps in the end.
    let limit = match occupancy.limited_by.last().filter(|_| occupancy.theoretical < 1.0) {
        Some(OccupancyLimit::Warps | OccupancyLimit::Blocks) => " block",
        Some(OccupancyLimit::Registers) => " regs",
        Some(OccupancyLimit::SharedMemory) => " shared",
        None => "",
    };
    let grid = if occupancy.waves.is_some_and(|waves| waves < 1.0) { ", grid" } else { "" };
    format!("{}{limit}{grid}", percent(occupancy.theoretical))
}

fn ranges(gpu: &GpuSummary) -> String {
    let figures = ["launches", "compute", "NCCL", "memory"].map(|title| (title, Right));
    let columns = [("GPU work by range", Left)].into_iter().chain(figures);
    let mut table = Table::new(columns.chain([("spread", Left), ("most on", Left)]));
    for row in gpu.ranges.iter().take(TOP_ROWS) {
        let name = shortened(row.name.as_deref().unwrap_or("(no range)"), 30);
        let times = [row.compute_ns, row.communication_ns, row.memory_ns];
        let times = times.map(|ns| if ns == 0 { "-".into() } else { duration(ns) });
        let ranks = [spread(&row.over_ranks), format!("rank {}", row.over_ranks.max_rank)];
        table.add([name, row.launches.to_string()].into_iter().chain(times).chain(ranks));
    }
    if gpu.ranges.is_empty() { String::new() } else { table.render(INDENT) }
}
