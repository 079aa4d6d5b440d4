//! Looks for shapes in how work is spread over ranks and time, and asks a replay what each costs.

mod change;
mod explain;
mod farm;
mod jitter;
mod link;
mod master;
mod table;
mod uneven;

use anyhow::Result;
pub use link::Flights;

use self::change::Change;
use self::link::SlowLink;
use self::table::{Cursor, Table};
use super::replay::Replay;
use super::{Evidence, Subject};
use crate::graph::ActivityId;

/// Less than this share of the window is not worth anybody's time.
const LEAST_SHARE: f64 = 0.02;
/// Nor can less than this be told from one delay by the operating system's scheduler.
const LEAST_SAVING_NS: i64 = 10_000_000;
/// What does not recur must save this much more, since any run has a few hiccups.
const HICCUPS_NS: i64 = 100_000_000;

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
    places: Vec<usize>,
    /// The ranks that they are compared with.
    others: Vec<usize>,
    parts: Vec<Part>,
    /// How often the largest part comes.
    instances: u32,
    recurs: bool,
    saving_ns: i64,
    saving_if_removed_ns: i64,
}

/// A suspect, with the changes that share its excess out and that remove it.
type Trial = (Suspect, [Change; 2]);

impl Suspect {
    fn new(
        pattern: Pattern,
        places: Vec<usize>,
        others: Vec<usize>,
        parts: Vec<Part>,
        instances: u32,
    ) -> Suspect {
        let recurs = !matches!(pattern, Pattern::Episode | Pattern::Jitter);
        Suspect { pattern, places, others, parts, instances, recurs, saving_ns: 0, saving_if_removed_ns: 0 }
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
pub fn find(subject: &Subject, evidence: &Evidence) -> Result<Vec<Suspect>> {
    if subject.seen.len() < 2 {
        return Ok(Vec::new());
    }
    let table = Table::new(subject, evidence, master::find(subject, evidence))?;
    let mut is_taken = vec![false; table.columns.len()];
    let mut suspects: Vec<Suspect> =
        farm::find(subject, evidence, &table, &mut is_taken).into_iter().collect();
    let mut trials = uneven::find(subject, evidence, &table, &mut is_taken);
    trials.extend(jitter::find(subject, evidence, &table, &is_taken, &trials));
    trials.extend(link::find(subject, evidence.flights));

    if !trials.is_empty() {
        let changes: Vec<&Change> = trials.iter().flat_map(|(_, changes)| changes).collect();
        let (mut replay, mut cursor) = (Replay::new(subject.graph, changes.len()), Cursor::new(&table));
        subject.graph.nodes.forward(|node| {
            let cell = cursor.next(node, subject.window);
            replay.add(node, |lengths| {
                lengths
                    .iter_mut()
                    .zip(&changes)
                    .for_each(|(length, it)| *length = it.apply(subject, node, cell));
            });
            Ok(())
        })?;
        for ((suspect, _), savings) in trials.into_iter().zip(replay.savings().chunks(2)) {
            suspects.push(Suspect { saving_ns: savings[0], saving_if_removed_ns: savings[1], ..suspect });
        }
    }
    suspects.retain(|suspect| suspect.matters(subject, suspect.saving_ns));
    Ok(suspects)
}
