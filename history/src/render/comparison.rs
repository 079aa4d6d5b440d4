//! Two runs side by side.

use rankscope_analysis::words::{capitalised, duration, percent};
use rankscope_report::{Align, Table, printable};
use serde::Serialize;

use super::wording::{amount, list, shortened, signed_percent};
use crate::{Commit, Difference, Efficiencies, Summary};

const MAX_ROWS: usize = 12;
/// A part that moved by less than this share of the run is not listed.
const LEAST_SHARE: f64 = 0.005;

/// What `rankscope compare --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The version of this layout.
    pub format: u32,
    /// The first run.
    pub before: RunFacts,
    /// The second.
    pub after: RunFacts,
    /// How they differ.
    #[serde(flatten)]
    pub difference: Difference,
    /// The same in one sentence.
    pub text: String,
}

/// One of the two runs.
#[derive(Clone, Debug, Serialize)]
pub struct RunFacts {
    /// As it was given.
    pub run: String,
    /// Known for a sweep's runs.
    pub commit: Option<Commit>,
    /// How it ended, as in `report.json`.
    pub outcome: String,
    /// The length of its window.
    pub window_ns: Option<i64>,
    /// How many ranks it had.
    pub ranks: usize,
    /// Its nodes.
    pub nodes: Vec<String>,
    /// Its efficiencies.
    pub efficiency: Efficiencies,
}

impl RunFacts {
    /// Those of a run with this summary.
    pub fn new(run: String, commit: Option<Commit>, outcome: String, summary: &Summary) -> RunFacts {
        let Summary { window_ns, efficiency, .. } = *summary;
        RunFacts {
            run,
            commit,
            outcome,
            window_ns,
            ranks: summary.ranks.len(),
            nodes: summary.nodes.clone(),
            efficiency,
        }
    }
}

impl Comparison {
    /// Compares the second run with the first.
    pub fn of((before, old): (RunFacts, Summary), (after, new): (RunFacts, Summary)) -> Comparison {
        let is_slower = new.wall_ns > old.wall_ns;
        let mut difference = Difference::between(&[old], &[new], is_slower);
        if before.nodes != after.nodes {
            let moved = format!("it ran on {}, and not on {}", list(&after.nodes), list(&before.nodes));
            difference.circumstances.push(moved);
        }
        let ended_early = |run: &&RunFacts| !["completed", "imported"].contains(&run.outcome.as_str());
        for run in [&before, &after].into_iter().filter(ended_early) {
            difference.circumstances.push(format!("{} did not complete ({})", run.run, run.outcome));
        }
        let change = difference.change.unwrap_or(0.0);
        let mut text = match change {
            0.0 => "the same wall time".to_owned(),
            _ => format!("{} {}", amount(change), if is_slower { "slower" } else { "faster" }),
        };
        if let Some((old, new)) = before.commit.as_ref().zip(after.commit.as_ref()).filter(|it| it.0 != it.1)
        {
            text += &format!(" at {new} than at {old}");
        }
        text.extend(difference.cause.as_ref().map(|cause| format!(": {}", cause.text())));
        Comparison { format: 1, before, after, difference, text }
    }

    /// The text for a terminal.
    pub fn terminal(&self) -> String {
        let (before, after, difference) = (&self.before, &self.after, &self.difference);
        let line = |text: String| printable(&text) + "\n";
        let mut text = line(format!("{} against {}", after.run, before.run)) + "\n";
        for sentence in [&self.text].into_iter().chain(&difference.circumstances) {
            text += &line(format!("  {}.", capitalised(sentence)));
        }

        let numbers = [("before", Align::Right), ("after", Align::Right), ("change", Align::Right)];
        let mut totals = Table::new([("", Align::Left)].into_iter().chain(numbers));
        let times = [
            ("wall time", difference.before_ns, difference.after_ns),
            ("window", before.window_ns, after.window_ns),
        ];
        for (name, old, new) in times {
            let Some((old, new)) = old.zip(new).filter(|it| it.0 > 0) else { continue };
            totals.add([
                name.into(),
                duration(old),
                duration(new),
                signed_percent(new as f64 / old as f64 - 1.0),
            ]);
        }
        let factors = |it: &Efficiencies| {
            [it.parallel, it.load_balance, it.communication, it.serialisation, it.transfer]
        };
        let names = ["parallel efficiency", "load balance", "communication", "serialisation", "transfer"];
        for (name, (old, new)) in
            names.into_iter().zip(factors(&before.efficiency).into_iter().zip(factors(&after.efficiency)))
        {
            if let Some((old, new)) = old.zip(new) {
                totals.add([name.into(), percent(old), percent(new)]);
            }
        }
        text += &format!("\n{}", totals.render("  "));

        let least_ns = (difference.before_ns.unwrap_or(0) as f64 * LEAST_SHARE) as i64;
        let moved: Vec<_> =
            difference.parts.iter().filter(|it| (it.after_ns - it.before_ns).abs() > least_ns).collect();
        let mut parts =
            Table::new([("time of a rank in", Align::Left), ("on", Align::Left)].into_iter().chain(numbers));
        for part in moved.iter().take(MAX_ROWS) {
            let change = part.change.map_or("new".into(), signed_percent);
            parts.add([
                shortened(&part.name, 50),
                part.place(),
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
}
