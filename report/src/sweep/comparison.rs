//! Two runs side by side.

use rankscope_history::{Comparison, Inside, RunFacts};

use super::sentences;
use super::wording::{signed_duration, signed_percent};
use crate::account_name;
use crate::table::{Align, Table};
use crate::text::{printable, shortened};
use crate::words::{capitalised, duration, percent, size};

const MAX_ROWS: usize = 12;
/// A part that moved by less than this share of the run is not listed.
const LEAST_SHARE: f64 = 0.005;
/// Any job reads and prints less than this.
const LEAST_BYTES: i64 = 1 << 20;

/// The text for a terminal.
pub fn comparison(comparison: &Comparison) -> String {
    let Comparison { before, after, difference } = comparison;
    let line = |text: String| printable(&text) + "\n";
    let mut text = line(format!("{} against {}", after.run, before.run)) + "\n";
    let details = [sentences::account(difference), sentences::circumstances(difference)].concat();
    for sentence in [sentences::comparison(comparison)].into_iter().chain(details) {
        text += &line(format!("  {}.", capitalised(&sentence)));
    }

    let numbers = [("before", Align::Right), ("after", Align::Right), ("change", Align::Right)];
    let mut totals = Table::new([("", Align::Left)].into_iter().chain(numbers));
    let times = [
        ("wall time", difference.before_ns, difference.after_ns),
        ("window", before.window_ns, after.window_ns),
    ];
    for (name, old, new) in times {
        let Some((old, new)) = old.zip(new).filter(|&(old, _)| old > 0) else { continue };
        totals.add([
            name.into(),
            duration(old),
            duration(new),
            signed_percent(new as f64 / old as f64 - 1.0),
        ]);
    }
    let sizes = |run: &Inside| [run.peak_memory_bytes, run.read_bytes, run.written_bytes];
    let names = ["peak memory", "read", "written"];
    for (name, (old, new)) in
        names.into_iter().zip(sizes(&before.inside).into_iter().zip(sizes(&after.inside)))
    {
        if let Some((old, new)) = old.zip(new).filter(|&(old, new)| old.max(new) >= LEAST_BYTES) {
            let change = if old > 0 { signed_percent(new as f64 / old as f64 - 1.0) } else { "new".into() };
            totals.add([name.into(), size(old as f64), size(new as f64), change]);
        }
    }
    let factors = |RunFacts { efficiency: it, inside, .. }: &RunFacts| {
        [
            it.parallel,
            it.load_balance,
            it.communication,
            it.serialisation,
            it.transfer,
            inside.thread_efficiency,
        ]
    };
    let names = [
        "parallel efficiency",
        "load balance",
        "communication",
        "serialisation",
        "transfer",
        "thread efficiency",
    ];
    for (name, (old, new)) in names.into_iter().zip(factors(before).into_iter().zip(factors(after))) {
        if let Some((old, new)) = old.zip(new) {
            totals.add([name.into(), percent(old), percent(new)]);
        }
    }
    text += &format!("\n{}", totals.render("  "));

    let least_ns = (difference.before_ns.unwrap_or(0) as f64 * LEAST_SHARE) as i64;
    let mut entries = difference.account.clone();
    entries.retain(|entry| entry.before_ns.max(entry.after_ns) > least_ns);
    entries.sort_by_key(|entry| -(entry.after_ns - entry.before_ns).abs());
    let mut account = Table::new([("account of the mean rank", Align::Left)].into_iter().chain(numbers));
    for entry in &entries {
        account.add([
            account_name(entry.kind).into(),
            duration(entry.before_ns),
            duration(entry.after_ns),
            signed_duration(entry.after_ns - entry.before_ns),
        ]);
    }
    if !entries.is_empty() {
        text += &format!("\n{}", account.render("  "));
    }

    let moved: Vec<_> =
        difference.parts.iter().filter(|part| (part.after_ns - part.before_ns).abs() > least_ns).collect();
    let mut parts =
        Table::new([("time of a rank in", Align::Left), ("on", Align::Left)].into_iter().chain(numbers));
    for part in moved.iter().take(MAX_ROWS) {
        let change = part.change.map_or("new".into(), signed_percent);
        parts.add([
            shortened(&part.name, 51),
            sentences::place(part),
            duration(part.before_ns),
            duration(part.after_ns),
            change,
        ]);
    }
    if !moved.is_empty() {
        text += &format!("\n{}", parts.render("  "));
    }
    text + "\n  One run on each side cannot tell a change from noise. A sweep with repeats can.\n"
}
