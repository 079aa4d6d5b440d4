//! Names the account's waiting: finds how the work is spread over ranks and time, and asks a replay what that costs.
//!
//! What sets ranks apart comes first: more work within a role or between roles, a lack of cores, a master's own
//! work, a slow link. The waiting that is left moves between ranks, or is in the algorithm, and gets a name too.

mod alone;
mod change;
mod column;
mod cores;
mod cursor;
mod explain;
mod farm;
mod filling;
mod levelling;
mod link;
pub mod master;
mod price;
mod rest;
mod shortening;
mod table;
mod uneven;

use std::cmp::Reverse;

use anyhow::Result;
pub use filling::Filling;
pub use link::Flights;
pub use price::Replays;

use self::change::Change;
use self::price::Fix;
use self::shortening::Shortening;
use self::table::Table;
use super::{Observations, Subject};
use crate::findings::relief::Relief;
use crate::findings::thresholds::{
    HICCUPS_NS, LEAST_SAVING_NS, LEAST_SHARE, LEAST_SLICES, MOST_UNPROVEN, NOTABLE_REST,
};
use crate::graph::ActivityId;
use crate::math::statistics::mean;
use crate::rank_index::RankIndex;
use crate::{LongTask, NoCore, SharedCores, SlowLink};

/// Of more roles than this, only the largest are searched for uneven work.
const MOST_ROLES: usize = 4;
/// Of more stages than this, only those whose ranks differ most.
const MOST_STAGES: usize = 16;

enum Pattern {
    Straggler,
    /// A straggler in only a few instances.
    Episode,
    Imbalance,
    BetweenRoles,
    SlowNode,
    /// With the excess in the first and the last third of the run.
    Growing(i64, i64),
    Serial,
    Jitter,
    Turns,
    Pipeline,
    /// A worker that is slow at each task, and so is given fewer.
    SlowWorker,
    LongTask(LongTask),
    SlowLink(SlowLink),
    NoCore(NoCore),
    SharedCores(SharedCores),
}

/// Something that may be a finding.
pub struct Suspect {
    pattern: Pattern,
    /// In order.
    ranks: Vec<RankIndex>,
    /// The ranks that they are compared with.
    others: Vec<RankIndex>,
    /// The work that it is about, and its time on a late rank and on another.
    activities: Vec<ActivityId>,
    late_ns: f64,
    usual_ns: f64,
    /// How often the largest part of that comes.
    instances: u32,
    recurs: bool,
    /// Whether the others hardly have that part at all.
    is_own_duty: bool,
    /// Whether its savings hold only if another is fixed too.
    is_hidden: bool,
    saving_ns: i64,
    saving_if_removed_ns: i64,
}

/// A suspect, with the change that mends it, and perhaps another that removes its excess and shares none of it out.
struct Trial {
    suspect: Suspect,
    mend: Change,
    remove: Option<Change>,
}

impl Suspect {
    fn new(pattern: Pattern, ranks: Vec<RankIndex>, others: Vec<RankIndex>) -> Suspect {
        Suspect {
            pattern,
            ranks,
            others,
            activities: Vec::new(),
            late_ns: 0.0,
            usual_ns: 0.0,
            instances: 1,
            recurs: true,
            is_own_duty: false,
            is_hidden: false,
            saving_ns: 0,
            saving_if_removed_ns: 0,
        }
    }

    fn excess_ns(&self) -> f64 {
        self.late_ns - self.usual_ns
    }

    fn matters(&self, subject: &Subject) -> bool {
        self.saving_ns >= least_ns(subject)
            && (self.recurs || self.saving_if_removed_ns >= least_ns(subject) + HICCUPS_NS)
    }

    /// What sharing saves if the excess is mostly one stretch. The others could take their parts while they wait for it,
    /// but where ranks never meet, a replay does not know when that is.
    fn least_saving_ns(&self, observed: &Observations, if_removed_ns: i64) -> Option<i64> {
        let &[rank] = &self.ranks[..] else { return None };
        let longest_ns = self.activities.iter().map(|&id| observed.work.effort(rank, id).longest_ns).max()?;
        let others = self.others.len() as i64;
        (2.0 * longest_ns as f64 >= self.excess_ns() && self.instances as usize >= LEAST_SLICES)
            .then_some(if_removed_ns / (others + 1) * others)
    }

    /// Whether it is about the work that its ranks have.
    fn is_uneven(&self) -> bool {
        !self.activities.is_empty()
    }

    /// The waiting that it shows to be some ranks' fault, over all ranks.
    pub fn at_fault_ns(&self) -> f64 {
        if self.ranks.is_empty() {
            0.0
        } else {
            self.saving_ns as f64 * (self.ranks.len() + self.others.len()) as f64
        }
    }

    /// The waiting that it shows to be part of the algorithm, over all ranks.
    pub fn by_design_ns(&self) -> f64 {
        if matches!(self.pattern, Pattern::Pipeline) {
            self.saving_ns as f64 * self.others.len() as f64
        } else {
            0.0
        }
    }
}

fn least_ns(subject: &Subject) -> i64 {
    LEAST_SAVING_NS.max(subject.share_ns(LEAST_SHARE))
}

/// What is worth reporting, in no order, and a rank whose delay is large for this run but may be a hiccup.
pub fn find(subject: &Subject, observed: &Observations) -> Result<(Vec<Suspect>, Option<RankIndex>)> {
    let mut trials = cores::find(subject, observed);
    trials.extend(link::find(subject, observed.flights));
    let (mut tables, mut role_count) = (Vec::new(), 0);
    // Uneven work costs no more than the waiting that it causes.
    let caused_ns: i64 = subject.seen.iter().map(|&rank| observed.costs.of_rank(rank)).sum();
    if caused_ns >= least_ns(subject) {
        let farm = farm::find(subject, observed);
        let mut roles: Vec<&Vec<RankIndex>> = observed.roles.iter().filter(|role| role.len() > 1).collect();
        let spread_ns = |role: &[RankIndex]| {
            let useful = || role.iter().filter_map(|&rank| subject.times[rank].useful_ns);
            useful().max().zip(useful().min()).map(|(most, least)| most - least)
        };
        roles.sort_by_key(|role| Reverse((role.len(), spread_ns(role).filter(|_| observed.has_stages))));
        for &role in roles
            .iter()
            .take(if observed.has_stages { MOST_STAGES } else { MOST_ROLES })
            .filter(|_| farm.is_none())
        {
            let table = Table::new(subject, observed, role.clone())?;
            trials.extend(uneven::within(subject, observed, (tables.len(), &table))?);
            tables.push(table);
        }
        role_count = tables.len();
        if observed.roles.len() > 1 {
            let table = Table::new(subject, observed, subject.others(observed.master.as_slice()))?;
            trials.extend(uneven::between(subject, observed, (tables.len(), &table))?);
            tables.push(table);
        }
        trials.extend(farm.into_iter().flatten().chain(master::own_work(subject, observed)));
    }
    let rest = rest::Rest::new(subject, observed, &tables[..role_count]);

    // Each trial's two fixes come first, then those of all uneven work together, and then the rest's.
    let mut fixes: Vec<Fix> = trials
        .iter()
        .flat_map(|it| [&it.mend].into_iter().chain(&it.remove))
        .map(|it| Fix::of([it]))
        .collect();
    let recurring: Vec<&Trial> =
        trials.iter().filter(|it| it.suspect.recurs && it.suspect.is_uneven()).collect();
    let may_hide = recurring.len() > 1;
    if may_hide {
        fixes.push(Fix::of(recurring.iter().map(|it| &it.mend)));
        fixes.push(Fix::of(recurring.iter().map(|it| it.remove.as_ref().unwrap_or(&it.mend))));
    }
    fixes.extend(rest.iter().flat_map(rest::Rest::fixes));
    let mut savings = price::savings(subject, &tables, &fixes)?.into_iter();
    let mut next = || savings.next().unwrap_or(0);

    let mut suspects: Vec<Suspect> = Vec::new();
    for Trial { suspect, remove, .. } in trials {
        let saving_ns = next();
        let saving_if_removed_ns = if remove.is_some() { next().max(saving_ns) } else { saving_ns };
        let saving_ns = suspect
            .least_saving_ns(observed, saving_if_removed_ns)
            .filter(|&ns| saving_ns < ns / 2)
            .unwrap_or(saving_ns);
        suspects.push(Suspect { saving_ns, saving_if_removed_ns, ..suspect });
    }
    if may_hide {
        share_hidden_savings(subject, &mut suspects, next(), next());
    }
    // Where ranks never all meet, a replay cannot tell in which instances an excess lies, and saves too little.
    let cost_ns = |it: &Suspect| {
        let waited_ns = mean(it.others.iter().map(|&rank| observed.states.waited_ns(rank) as f64));
        it.saving_if_removed_ns.max(it.excess_ns().min(waited_ns) as i64)
    };
    let is_large = |it: &&Suspect| it.is_uneven() && cost_ns(it) >= subject.share_ns(MOST_UNPROVEN);
    let unproven = suspects.iter().filter(is_large).find_map(|it| it.ranks.first().copied());
    suspects.retain(|suspect| !uneven::is_within_core_speeds(subject, suspect));
    suspects.retain(|suspect| suspect.matters(subject) && cores::is_notable(subject, suspect));
    if let Some(rest) = rest {
        suspects.extend(rest.name(
            subject,
            observed,
            &tables[..role_count],
            &suspects,
            [(); 3].map(|()| next()),
        )?);
    }
    rest::join_turns(subject, &mut suspects);
    // Ranks that all lack cores alike make every delay longer, so a comparable one that sets ranks apart takes its place.
    let apart_ns: i64 =
        suspects.iter().filter(|it| !it.ranks.is_empty()).map(|it| it.saving_if_removed_ns).sum();
    let is_of_all = |it: &Suspect| it.ranks.is_empty() && matches!(it.pattern, Pattern::NoCore(_));
    suspects.retain(|it| !is_of_all(it) || (apart_ns as f64) < NOTABLE_REST * it.saving_ns as f64);
    Ok((suspects, unproven))
}

/// The wall time saved if each rank's own time, which is all but its waiting, is multiplied by its factor.
pub fn price_pace(subject: &Subject, factors: Vec<f64>) -> Result<i64> {
    Ok(price::savings(subject, &[], &[Fix::of([&Change::Pace(factors)])])?[0])
}

/// The same for time that is taken out of ranks' work.
pub fn price_reliefs(subject: &Subject, reliefs: Vec<Relief>) -> Result<i64> {
    let change = Change::Shorten(Shortening::of(subject, reliefs)?);
    Ok(price::savings(subject, &[], &[Fix::of([&change])])?[0])
}

/// Of two ranks that are equally late, fixing one saves nothing. What fixing all would save beyond the
/// sum of each is shared among such suspects, by their excess.
fn share_hidden_savings(subject: &Subject, suspects: &mut [Suspect], together_ns: i64, if_removed_ns: i64) {
    let takes_part = |it: &Suspect| it.recurs && it.is_uneven();
    let is_hidden = |it: &Suspect| takes_part(it) && !it.matters(subject) && it.excess_ns() > 0.0;
    let shown = || suspects.iter().filter(|it| takes_part(it) && !is_hidden(it));
    let left_ns = together_ns - shown().map(|it| it.saving_ns).sum::<i64>();
    let left_if_removed_ns = if_removed_ns - shown().map(|it| it.saving_if_removed_ns).sum::<i64>();
    let excess_ns: f64 = suspects.iter().filter(|it| is_hidden(it)).map(Suspect::excess_ns).sum();
    for suspect in suspects.iter_mut().filter(|it| is_hidden(it)) {
        let share = |ns: i64| (ns.max(0) as f64 * suspect.excess_ns() / excess_ns) as i64;
        (suspect.saving_ns, suspect.saving_if_removed_ns) =
            (share(left_ns), share(left_if_removed_ns.max(left_ns)));
        suspect.is_hidden = true;
    }
}
