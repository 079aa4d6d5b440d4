//! One run against another.

use rankscope_analysis::JobReport;
use rankscope_trace::timeline::Outcome;
use serde::Serialize;

use crate::{Circumstance, Commit, Difference, Efficiencies, Inside, RankSummary, Summary};

/// How the second of two runs differs from the first.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The first run.
    pub before: RunFacts,
    /// The second.
    pub after: RunFacts,
    /// How they differ.
    pub difference: Difference,
}

/// One of the two runs.
#[derive(Clone, Debug, Serialize)]
pub struct RunFacts {
    /// As it was given.
    pub run: String,
    /// Known for a sweep's runs.
    pub commit: Option<Commit>,
    /// How it ended.
    pub outcome: Outcome,
    /// The length of its window.
    pub window_ns: Option<i64>,
    /// How many ranks it had.
    pub ranks: usize,
    /// Its nodes.
    pub nodes: Vec<String>,
    /// Its efficiencies.
    pub efficiency: Efficiencies,
    /// Its memory, files and threads.
    #[serde(flatten)]
    pub inside: Inside,
    /// Which job it was, if its report is still there.
    #[serde(skip)]
    pub job: Option<JobReport>,
    /// Its ranks.
    #[serde(skip)]
    pub each_rank: Vec<RankSummary>,
}

impl RunFacts {
    /// Those of a run with this summary.
    pub fn new(run: String, commit: Option<Commit>, outcome: Outcome, summary: &Summary) -> RunFacts {
        let Summary { window_ns, efficiency, inside, .. } = *summary;
        RunFacts {
            run,
            commit,
            outcome,
            window_ns,
            ranks: summary.ranks.len(),
            nodes: summary.nodes.clone(),
            efficiency,
            inside,
            job: None,
            each_rank: summary.ranks.clone(),
        }
    }

    /// Whether nothing says that it stopped early.
    pub fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Completed | Outcome::Imported)
    }
}

impl Comparison {
    /// Compares the second run with the first.
    pub fn of((before, old): (RunFacts, Summary), (after, new): (RunFacts, Summary)) -> Comparison {
        let is_slower = new.wall_ns > old.wall_ns;
        let mut difference = Difference::between(&[old], &[new], is_slower);
        if before.nodes != after.nodes {
            difference
                .circumstances
                .push(Circumstance::OtherNodes { before: before.nodes.clone(), after: after.nodes.clone() });
        }
        Comparison { before, after, difference }
    }
}
