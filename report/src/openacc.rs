//! The OpenACC directives that took longest.

use rankscope_analysis::{OpenaccRegion, Report};

use crate::Align::{Left, Right};
use crate::Table;
use crate::text::{INDENT, shortened};
use crate::words::{counted, duration};

const TOP_ROWS: usize = 10;

/// Empty if no rank used OpenACC.
pub(crate) fn section(report: &Report) -> String {
    if report.openacc.is_empty() {
        return String::new();
    }
    let figures = ["calls", "a rank", "kernels", "to GPU", "from GPU"].map(|title| (title, Right));
    let mut table = Table::new([("OpenACC", Left), ("at", Left), ("in", Left)].into_iter().chain(figures));
    for region in report.openacc.iter().take(TOP_ROWS) {
        table.add([
            region.name.strip_prefix("acc ").unwrap_or(&region.name).into(),
            line(region),
            shortened(region.function.as_deref().unwrap_or("-"), 19),
            region.count.to_string(),
            duration(region.over_ranks.mean_ns),
            region.kernel_ns.filter(|&ns| ns > 0).map_or("-".into(), duration),
            size(region.bytes_to_device),
            size(region.bytes_from_device),
        ]);
    }
    let mut text = table.render(INDENT);
    if let Some(more @ 1..) = report.openacc.len().checked_sub(TOP_ROWS) {
        text += &format!("{INDENT}report.json has {} more\n", counted(more, "region"));
    }
    if report.openacc.iter().all(|region| region.line.is_none()) {
        text += &format!("{INDENT}Compile with -g to see each directive's line\n");
    }
    text
}

fn line(region: &OpenaccRegion) -> String {
    let Some((file, line)) = region.file.as_deref().zip(region.line) else { return "-".into() };
    format!("{}:{line}", shortened(file.rsplit('/').next().unwrap_or(file), 16))
}

fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(size, _)| bytes as f64 >= size) {
        Some((size, unit)) => format!("{:.1} {unit}", bytes as f64 / size),
        None if bytes == 0 => "-".into(),
        None => format!("{bytes} B"),
    }
}
