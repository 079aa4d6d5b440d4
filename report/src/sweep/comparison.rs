//! Two runs side by side.

use rankscope_history::{Comparison, EntryChange, Inside, PartChange, RankSummary, RunFacts};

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

/// What one comparison cannot say.
pub(super) const CAVEAT: &str =
    "One run on each side cannot tell a change from noise. A sweep with repeats can.";

/// A table, whose last columns are before, after and the change.
pub(super) struct Section {
    /// The titles of the others.
    pub columns: &'static [&'static str],
    pub lines: Vec<Line>,
}

pub(super) struct Line {
    pub names: Vec<String>,
    /// Before and after.
    pub values: [f64; 2],
    /// Those in words, and the change.
    pub figures: [String; 3],
}

impl Line {
    fn of_times(names: Vec<String>, [old, new]: [i64; 2], change: String) -> Line {
        Line { names, values: [old as f64, new as f64], figures: [duration(old), duration(new), change] }
    }
}

/// The text for a terminal.
pub fn comparison(comparison: &Comparison) -> String {
    let line = |text: String| printable(&text) + "\n";
    let mut text = line(format!("{} against {}", comparison.after.run, comparison.before.run)) + "\n";
    text.extend(findings(comparison).into_iter().map(|sentence| line(format!("  {sentence}"))));
    for Section { columns, lines } in [totals(comparison), account(comparison), parts(comparison, MAX_ROWS)] {
        let numbers = ["before", "after", "change"].map(|title| (title, Align::Right));
        let mut table = Table::new(columns.iter().map(|&title| (title, Align::Left)).chain(numbers));
        for Line { names, figures, .. } in &lines {
            table.add([shortened(&names[0], 51)].iter().chain(&names[1..]).chain(figures).cloned());
        }
        if !lines.is_empty() {
            text += &format!("\n{}", table.render("  "));
        }
    }
    text + &format!("\n  {CAVEAT}\n")
}

/// Whole sentences, the answer first.
pub(super) fn findings(comparison: &Comparison) -> Vec<String> {
    let difference = &comparison.difference;
    let clauses = [
        sentences::comparison(comparison),
        sentences::account(difference),
        sentences::circumstances(difference),
    ];
    clauses.concat().iter().map(|clause| capitalised(clause) + ".").collect()
}

pub(super) fn totals(Comparison { before, after, difference }: &Comparison) -> Section {
    let mut lines = Vec::new();
    let times = [
        ("wall time", difference.before_ns, difference.after_ns),
        ("window", before.window_ns, after.window_ns),
    ];
    for (name, old, new) in times {
        let Some((old, new)) = old.zip(new).filter(|&(old, _)| old > 0) else { continue };
        lines.push(Line::of_times(
            vec![name.into()],
            [old, new],
            signed_percent(new as f64 / old as f64 - 1.0),
        ));
    }
    let sizes = |run: &Inside| [run.peak_memory_bytes, run.read_bytes, run.written_bytes];
    let names = ["peak memory", "read", "written"];
    for (name, (old, new)) in
        names.into_iter().zip(sizes(&before.inside).into_iter().zip(sizes(&after.inside)))
    {
        if let Some((old, new)) = old.zip(new).filter(|&(old, new)| old.max(new) >= LEAST_BYTES) {
            let change = if old > 0 { signed_percent(new as f64 / old as f64 - 1.0) } else { "new".into() };
            let values = [old as f64, new as f64];
            lines.push(Line {
                names: vec![name.into()],
                values,
                figures: [size(values[0]), size(values[1]), change],
            });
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
            lines.push(Line {
                names: vec![name.into()],
                values: [old, new],
                figures: [percent(old), percent(new), String::new()],
            });
        }
    }
    Section { columns: &[""], lines }
}

pub(super) fn account(comparison: &Comparison) -> Section {
    let mut entries = comparison.difference.account.clone();
    entries.retain(|entry| entry.before_ns.max(entry.after_ns) > least_ns(comparison));
    entries.sort_by_key(|entry| -(entry.after_ns - entry.before_ns).abs());
    let line = |EntryChange { kind, before_ns, after_ns }| {
        Line::of_times(
            vec![account_name(kind).into()],
            [before_ns, after_ns],
            signed_duration(after_ns - before_ns),
        )
    };
    Section { columns: &["account of the mean rank"], lines: entries.into_iter().map(line).collect() }
}

pub(super) fn parts(comparison: &Comparison, most: usize) -> Section {
    let moved = comparison
        .difference
        .parts
        .iter()
        .filter(|part| (part.after_ns - part.before_ns).abs() > least_ns(comparison));
    let line = |part: &PartChange| {
        let names = vec![part.name.clone(), sentences::place(part)];
        Line::of_times(
            names,
            [part.before_ns, part.after_ns],
            part.change.map_or("new".into(), signed_percent),
        )
    };
    Section { columns: &["time of a rank in", "on"], lines: moved.take(most).map(line).collect() }
}

/// The useful time of the ranks on which it changed most. Empty unless both runs have the same ranks.
pub(super) fn ranks(Comparison { before, after, .. }: &Comparison, most: usize) -> Section {
    let pairs = before.each_rank.iter().zip(&after.each_rank);
    let are_alike = before.ranks == after.ranks && pairs.clone().all(|(old, new)| old.rank == new.rank);
    let mut times = Vec::from_iter(
        pairs.filter(|_| are_alike).filter_map(|(old, new)| Some((new, old.useful_ns?, new.useful_ns?))),
    );
    times.sort_by_key(|&(_, old, new)| -(new - old).abs());
    let line = |(rank, old, new): (&RankSummary, i64, i64)| {
        Line::of_times(
            vec![format!("rank {}", rank.rank), rank.node.clone()],
            [old, new],
            signed_duration(new - old),
        )
    };
    Section {
        columns: &["useful time of", "now on"],
        lines: times.into_iter().take(most).map(line).collect(),
    }
}

fn least_ns(comparison: &Comparison) -> i64 {
    (comparison.difference.before_ns.unwrap_or(0) as f64 * LEAST_SHARE) as i64
}
