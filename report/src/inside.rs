//! The report's lines on threads, memory and files.

use rankscope_analysis::{RankReport, Report};

use crate::Align::{Left, Right};
use crate::Table;
use crate::text::{INDENT, paragraph, shortened};
use crate::wording::inside::region;
use crate::words::{duration, percent, size};

const TOP_REGIONS: usize = 4;
/// Use is uneven if one rank has so many times the memory of the median rank, and this many bytes more.
const UNEVEN_MEMORY: (f64, u64) = (1.5, 64 << 20);
/// Any job reads and prints less than this.
const LEAST_FILE_BYTES: u64 = 1 << 20;

pub fn regions(report: &Report) -> String {
    let figures = ["threads", "time", "least", "mean", "most", "balance"].map(|title| (title, Right));
    let mut table = Table::new([("OpenMP region", Left)].into_iter().chain(figures));
    for it in report.openmp.iter().take(TOP_REGIONS) {
        let times = [it.time_ns, it.min_ns, it.mean_ns, it.max_ns].map(duration);
        table.add(
            [shortened(&region(it), 48), it.threads.to_string()]
                .into_iter()
                .chain(times)
                .chain([percent(it.balance)]),
        );
    }
    if report.openmp.is_empty() { String::new() } else { table.render(INDENT) }
}

pub fn summary(report: &Report) -> String {
    [memory(report), files(report), threads(report)]
        .iter()
        .flatten()
        .map(|line| paragraph(INDENT, line))
        .collect()
}

/// The rank that has most of something, with how much, and the median.
fn most(report: &Report, value: fn(&RankReport) -> Option<u64>) -> Option<(&RankReport, u64, u64)> {
    let mut all = Vec::from_iter(report.ranks.iter().rev().filter_map(|rank| Some((rank, value(rank)?))));
    all.sort_by_key(|&(_, value)| value);
    let &(rank, most) = all.last()?;
    Some((rank, most, all[(all.len() - 1) / 2].1))
}

fn on(report: &Report, rank: &RankReport) -> String {
    if report.ranks.len() > 1 { format!(" on rank {}", rank.rank) } else { String::new() }
}

fn memory(report: &Report) -> Option<String> {
    let (rank, peak, usual) = most(report, |it| it.resources.peak_memory_bytes)?;
    let mut text = format!("Memory peaks at {}{}", size(peak as f64), on(report, rank));
    if peak as f64 >= UNEVEN_MEMORY.0 * usual as f64 && peak - usual >= UNEVEN_MEMORY.1 {
        text += &format!(", which is uneven: the median rank has {}", size(usual as f64));
    }
    let rooms = report
        .ranks
        .iter()
        .filter_map(|it| it.resources.memory_left_bytes.zip(it.resources.memory_limit_bytes));
    if let Some((left, limit)) = rooms.min() {
        text += &format!(". {} was left of a limit of {}", size(left as f64), size(limit as f64));
    }
    if let Some((rank, peak, _)) = most(report, |it| it.resources.peak_gpu_memory_bytes) {
        text += &format!(". GPU memory peaks at {}{}", size(peak as f64), on(report, rank));
    }
    Some(text + ".")
}

fn files(report: &Report) -> Option<String> {
    let part = |verb: &str, bytes: fn(&RankReport) -> Option<u64>| {
        let all: u64 = report.ranks.iter().filter_map(bytes).fold(0, u64::saturating_add);
        let (rank, most, _) = most(report, bytes).filter(|_| all >= LEAST_FILE_BYTES)?;
        let share = (report.ranks.len() > 1)
            .then(|| format!(" ({}{})", percent(most as f64 / all as f64), on(report, rank)));
        Some(format!("{} {verb}{}", size(all as f64), share.unwrap_or_default()))
    };
    let parts = [
        part("read", |it| it.resources.files.read_bytes),
        part("written", |it| it.resources.files.written_bytes),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| format!("Files: {}.", parts.join(" and ")))
}

fn threads(report: &Report) -> Option<String> {
    let it = &report.efficiency;
    let [threads, serial, balance] = [it.threads?, it.thread_serial?, it.thread_balance?].map(percent);
    let factors = format!("(serial code {serial} x balance {balance})");
    Some(match it.hybrid.zip(it.parallel) {
        Some((hybrid, ranks)) => format!(
            "Hybrid efficiency {} = ranks {} x threads {threads} {factors}",
            percent(hybrid),
            percent(ranks)
        ),
        None => format!("Thread efficiency {threads} {factors}"),
    })
}
