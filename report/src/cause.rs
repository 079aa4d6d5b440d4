//! Where the waiting is and where it began, the critical path, the iterations and NCCL's bandwidth.

use rankscope_analysis::{Iterations, NcclCollective, Parallelism, Report};

use crate::Align::{Left, Right};
use crate::Table;
use crate::text::{INDENT, paragraph, shortened};
use crate::wording::names;
use crate::words::{counted, duration, percent, ranges};

const TOP_ROWS: usize = 3;

/// A line each for the iterations, the waits and the critical path, where there are any.
pub(crate) fn summary(report: &Report) -> String {
    let lines = [
        report.iterations.as_ref().map(iterations),
        parallelism(report),
        waits(report),
        critical_path(report),
    ];
    lines.iter().flatten().map(|line| paragraph(INDENT, line)).collect()
}

/// The tables of causes and of NCCL's collectives.
pub(crate) fn section(report: &Report) -> String {
    let parts = [causes(report), nccl(&report.nccl)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn causes(report: &Report) -> String {
    let all_ranks_ns = report.window_ns.unwrap_or(0) as f64 * report.ranks.len() as f64;
    let causes: Vec<_> =
        report.causes.iter().take(TOP_ROWS).filter(|it| it.caused_ns as f64 >= 0.01 * all_ranks_ns).collect();
    let mut table = Table::new([("waiting began in", Left), ("on rank", Left), ("caused", Right)]);
    for cause in &causes {
        let function = cause.functions.first().filter(|it| 2 * it.caused_ns >= cause.caused_ns);
        let name = function.map_or_else(
            || names::name(&cause.name),
            |it| format!("{}, {}", shortened(&it.function, 32), names::name(&cause.name)),
        );
        table.add([
            shortened(&name, 72),
            shortened(&ranges(cause.ranks.clone()), 14),
            duration(cause.caused_ns),
        ]);
    }
    // With one cause, the first finding has said it all.
    if causes.len() <= usize::from(!report.findings.is_empty()) {
        String::new()
    } else {
        table.render(INDENT)
    }
}

fn nccl(rows: &[NcclCollective]) -> String {
    let figures = ["ranks", "bytes", "count", "waiting", "transfer", "bus GB/s"].map(|title| (title, Right));
    let mut table = Table::new([("NCCL, on average", Left)].into_iter().chain(figures));
    for row in rows.iter().take(TOP_ROWS) {
        table.add([
            shortened(&row.operation, 24) + if row.inferred { " (inferred)" } else { "" },
            row.ranks.to_string(),
            row.bytes.map_or("-".into(), |bytes| bytes.to_string()),
            row.count.to_string(),
            duration(row.wait_ns),
            duration(row.transfer_ns),
            row.bus_gb_per_s.map_or("-".into(), |rate| format!("{rate:.*}", if rate < 10.0 { 2 } else { 0 })),
        ]);
    }
    if rows.is_empty() { String::new() } else { table.render(INDENT) }
}

fn iterations(iterations: &Iterations) -> String {
    let Iterations { name, stride, warmup, median_ns, each, .. } = iterations;
    let (count, name) = (counted((each.len() - warmup) * stride, "iteration"), shortened(name, 40));
    let warmup = if *warmup > 0 { format!(", after {} of warm-up", warmup * stride) } else { String::new() };
    format!("{count} by {name} take a median of {}{warmup}.", duration(median_ns / *stride as i64))
}

fn parallelism(report: &Report) -> Option<String> {
    let Parallelism { stages, data, tensor } = report.parallelism?;
    let parts = [
        (Some(stages), "pipeline stages"),
        (data, "data-parallel copies"),
        (tensor, "tensor-parallel ranks"),
    ];
    let parts =
        parts.into_iter().filter_map(|(count, what)| Some(format!("{} {what}", count.filter(|&it| it > 1)?)));
    Some(format!("The ranks form {}.", parts.collect::<Vec<_>>().join(" x ")))
}

fn waits(report: &Report) -> Option<String> {
    let waits = &report.waits;
    let kinds = [
        (waits.late_sender_ns?, "for late senders"),
        (waits.late_receiver_ns?, "for late receivers"),
        (waits.collective_ns?, "in collectives"),
    ];
    let all_ns: i64 = kinds.iter().map(|kind| kind.0).sum();
    let large =
        kinds.iter().filter(|kind| 100 * kind.0 > all_ns).map(|(ns, why)| format!("{} {why}", duration(*ns)));
    let unmeasured_ns = waits.unmeasured_ns?;
    let unknown =
        [(unmeasured_ns, "was not measured"), (waits.unexplained_ns? - unmeasured_ns, "has no known cause")];
    let unknown = unknown.iter().filter(|part| 100 * part.0 > all_ns);
    let unknown: Vec<String> = unknown.map(|(ns, what)| format!("{} {what}", duration(*ns))).collect();
    let unexplained = (!unknown.is_empty()).then(|| format!(" Of that, {}.", unknown.join(" and ")));
    (all_ns > 0).then(|| {
        format!(
            "In all, ranks wait {}.{}",
            large.collect::<Vec<_>>().join(", "),
            unexplained.unwrap_or_default()
        )
    })
}

fn critical_path(report: &Report) -> Option<String> {
    let path = report.critical_path.as_ref().filter(|_| report.ranks.len() > 1)?;
    let large = path.activities.iter().take(TOP_ROWS).filter(|it| it.share >= 0.1);
    let parts: Vec<String> =
        large.map(|it| format!("{} {}", percent(it.share), shortened(&names::name(&it.name), 72))).collect();
    (!parts.is_empty()).then(|| format!("Critical path: {}.", parts.join("; ")))
}
