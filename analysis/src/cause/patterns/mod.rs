//! Looks for shapes in how work is spread over ranks and time, and asks a replay what each costs.

mod alone;
mod change;
mod explain;
mod farm;
mod jitter;
mod link;
mod master;
mod short_run;
mod table;
mod trial;
mod uneven;

use anyhow::Result;
pub use link::Flights;
pub use short_run::unproven_cause;

use self::table::Table;
use self::trial::Trial;
use super::{Observations, Subject};
use crate::SlowLink;
use crate::findings::thresholds::{HICCUPS_NS, LEAST_SAVING_NS, LEAST_SHARE};
use crate::graph::ActivityId;
use crate::rank_index::RankIndex;

enum Pattern {
    Straggler,
    /// A straggler in only a few instances.
    Episode,
    Imbalance,
    SlowNode,
    /// With the excess in the first and the last third of the run.
    Growing(i64, i64),
    Serial,
    Jitter,
    /// A worker that is slow at each task, and so is given fewer.
    SlowWorker,
    SlowLink(SlowLink),
}

/// One activity's part in a suspicion.
struct Part {
    /// The activity that the late ranks have.
    activity: ActivityId,
    /// That, and what the other ranks do in its place.
    counterparts: Vec<ActivityId>,
    late_ns: f64,
    usual_ns: f64,
}

/// Something that may be a finding.
pub struct Suspect {
    pattern: Pattern,
    /// In order.
    ranks: Vec<RankIndex>,
    /// The ranks that they are compared with.
    others: Vec<RankIndex>,
    parts: Vec<Part>,
    /// How often the largest part comes.
    instances: u32,
    recurs: bool,
    /// Whether its savings hold only if another is fixed too.
    is_hidden: bool,
    saving_ns: i64,
    saving_if_removed_ns: i64,
}

impl Suspect {
    fn new(
        pattern: Pattern,
        ranks: Vec<RankIndex>,
        others: Vec<RankIndex>,
        parts: Vec<Part>,
        instances: u32,
    ) -> Suspect {
        let recurs = !matches!(pattern, Pattern::Episode | Pattern::Jitter);
        Suspect {
            pattern,
            ranks,
            others,
            parts,
            instances,
            recurs,
            is_hidden: false,
            saving_ns: 0,
            saving_if_removed_ns: 0,
        }
    }

    fn excess_ns(&self) -> f64 {
        self.parts.iter().map(|part| part.late_ns - part.usual_ns).sum()
    }

    fn matters(&self, subject: &Subject, saving_ns: i64) -> bool {
        saving_ns >= least_ns(subject) + if self.recurs { 0 } else { HICCUPS_NS }
    }
}

fn least_ns(subject: &Subject) -> i64 {
    LEAST_SAVING_NS.max((LEAST_SHARE * subject.window.length_ns() as f64) as i64)
}

/// What is worth reporting, in no order.
pub fn find(subject: &Subject, observed: &Observations) -> Result<Vec<Suspect>> {
    if subject.seen.len() < 2 {
        return Ok(Vec::new());
    }
    // Uneven work costs no more than the waiting that it causes.
    let caused_ns: i64 = subject.seen.iter().map(|&rank| observed.costs.of_rank(rank)).sum();
    let link = link::find(subject, observed.flights);
    if caused_ns < least_ns(subject) && link.is_none() {
        return Ok(Vec::new());
    }
    let table = Table::new(subject, observed, master::find(subject, observed))?;
    let mut is_taken = vec![false; table.columns.len()];
    let mut suspects: Vec<Suspect> =
        farm::find(subject, observed, &table, &mut is_taken).into_iter().collect();
    let mut trials = uneven::find(subject, observed, &table, &mut is_taken)?;
    trials.extend(jitter::find(subject, observed, &table, &is_taken, &trials));
    trials.extend(link);

    if !trials.is_empty() {
        let (each, together) = trial::savings(subject, &table, &trials)?;
        let judged = |(Trial { suspect, .. }, [saving_ns, saving_if_removed_ns]): (Trial, [i64; 2])| {
            Suspect { saving_ns, saving_if_removed_ns, ..suspect }
        };
        let mut tried: Vec<Suspect> = trials.into_iter().zip(each).map(judged).collect();
        share_hidden_savings(subject, &mut tried, &together);
        suspects.extend(tried);
    }
    suspects.retain(|suspect| suspect.matters(subject, suspect.saving_ns));
    Ok(suspects)
}

/// Of two ranks that are equally late, fixing one saves nothing. What fixing all would save beyond the
/// sum of each is shared among such suspects, by their excess.
fn share_hidden_savings(subject: &Subject, suspects: &mut [Suspect], together: &[i64]) {
    let is_hidden = |it: &Suspect| it.recurs && !it.matters(subject, it.saving_ns);
    let shown = || suspects.iter().filter(|it| it.recurs && !is_hidden(it));
    let left_ns = together[0] - shown().map(|it| it.saving_ns).sum::<i64>();
    let left_if_removed_ns = together[1] - shown().map(|it| it.saving_if_removed_ns).sum::<i64>();
    let excess_ns: f64 = suspects.iter().filter(|it| is_hidden(it)).map(Suspect::excess_ns).sum();
    for suspect in suspects.iter_mut().filter(|it| is_hidden(it) && it.excess_ns() > 0.0) {
        let share = |ns: i64| (ns.max(0) as f64 * suspect.excess_ns() / excess_ns) as i64;
        (suspect.saving_ns, suspect.saving_if_removed_ns) =
            (share(left_ns), share(left_if_removed_ns.max(left_ns)));
        suspect.is_hidden = true;
    }
}
