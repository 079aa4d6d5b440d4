//! Decides which contradictions are the fault of single events.
//!
//! A GPU's times are converted to the host's clock, in real traces with an error of up to milliseconds that
//! grows as they go on. That makes many events contradict each other alike, and none of them is set aside.

use std::collections::BTreeMap;

use rankscope_trace::clock::MAX_DRIFT;
use rankscope_trace::{EventId, NodeTime, StringId, Track};
use rustc_hash::FxHashMap;

use super::extent::Body;
use super::{Fault, MAX_SET_ASIDE, Seen, lane};

/// How much later than the host's clock a GPU's may be, beyond what the launches and the drift allow.
const GPU_LATE_NS: i64 = 1_000_000;
/// How much earlier. Only work that finds its GPU idle shows that, so it is not known from being common.
const GPU_EARLY_NS: i64 = 50_000_000;
/// However common it is, a stream's work is not out of order by more than this.
const MOST_DISORDER_NS: i64 = 5_000_000;
/// A kernel that never takes less than this is not rounded to nothing.
const LEAST_LENGTH_NS: i64 = 50_000;

/// What it takes, besides a charge, to set an event aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    Enough,
    /// That it would make the trace much longer.
    IfGross,
    /// That no other kernel of its name has a length at all like its own.
    IfUnlikeNamesakes,
}

/// Something that speaks against an event.
pub struct Charge {
    pub accused: Seen,
    pub fault: Fault,
    /// By how much its time is impossible.
    pub excess_ns: i64,
    pub proof: Proof,
    /// The event that it contradicts, which may be the wrong one.
    pub witness: Option<EventId>,
}

impl Charge {
    pub fn new(accused: Seen, fault: Fault, excess_ns: i64, proof: Proof) -> Charge {
        Charge { accused, fault, excess_ns, proof, witness: None }
    }

    fn is_by_wait(&self) -> bool {
        matches!(self.fault, Fault::AfterWait | Fault::OutlastsWait)
    }
}

pub struct Verdict {
    pub faults: BTreeMap<EventId, Fault>,
    /// Warnings of contradictions that are too common to be put down to single events.
    pub doubts: Vec<String>,
}

/// Of the work of one name that has a length.
struct Lengths {
    shortest_ns: i64,
    /// The longest first.
    longest_ns: [i64; 2],
}

pub struct Charges {
    all: Vec<Charge>,
    first: NodeTime,
    last_start: NodeTime,
    has_queues: bool,
    work: usize,
    lengths: FxHashMap<StringId, Lengths>,
    /// The least time from a launch to its work. The GPU's clock is not later than this.
    least_delay_ns: Option<i64>,
}

impl Charges {
    pub fn new(&Body { first, last_start, .. }: &Body, has_queues: bool) -> Charges {
        let (all, work, lengths, least_delay_ns) = Default::default();
        Charges { all, first, last_start, has_queues, work, lengths, least_delay_ns }
    }

    pub fn note_work(&mut self, work: Seen, launch: Option<Seen>) {
        self.work += 1;
        self.least_delay_ns =
            self.least_delay_ns.into_iter().chain(launch.map(|call| work.start - call.start)).min();
        if let length_ns @ 1.. = work.end - work.start {
            let known = self
                .lengths
                .entry(work.name)
                .or_insert(Lengths { shortest_ns: length_ns, longest_ns: [0; 2] });
            let [longest, second] = known.longest_ns;
            known.shortest_ns = known.shortest_ns.min(length_ns);
            known.longest_ns = [longest.max(length_ns), second.max(longest.min(length_ns))];
        }
    }

    pub fn add(&mut self, charge: Charge) {
        let may_hold = charge.proof != Proof::IfGross || self.is_gross(&charge);
        if may_hold && charge.excess_ns >= self.tolerance_ns(&charge) && self.all.len() < MAX_SET_ASIDE / 2 {
            self.all.push(charge);
        }
    }

    /// Whether an end lies well after everything has begun.
    pub fn overhangs(&self, end: NodeTime) -> bool {
        end - self.last_start > self.margin_ns()
    }

    pub fn verdict(mut self) -> Verdict {
        let mut charges = std::mem::take(&mut self.all);
        charges.retain(|charge| self.is_proven(charge));

        // If a stream had more than one piece of work left, it is the call that returned too soon.
        let mut left: FxHashMap<(Option<EventId>, Track), u32> = FxHashMap::default();
        let wait = |charge: &Charge| (charge.witness, lane(charge.accused.track));
        charges
            .iter()
            .filter(|charge| charge.is_by_wait())
            .for_each(|charge| *left.entry(wait(charge)).or_default() += 1);
        charges.retain(|charge| !charge.is_by_wait() || left[&wait(charge)] == 1);

        let mut doubts = Vec::new();
        for fault in
            [Fault::BeforeLaunch, Fault::AfterWait, Fault::OutOfOrder, Fault::OutlastsWait, Fault::RunsOver]
        {
            doubts.extend(self.excuse_if_common(fault, &mut charges));
        }
        charges.sort_by_key(|charge| charge.fault);
        let mut faults = BTreeMap::new();
        for Charge { accused, fault, witness, .. } in charges {
            if !witness
                .and_then(|witness| faults.get(&witness))
                .is_some_and(|fault: &Fault| fault.is_of_start())
            {
                faults.entry(accused.id).or_insert(fault);
            }
        }
        Verdict { faults, doubts }
    }

    /// Drops the charges of one kind if they are many, but for those that stand out. Returns a warning if so.
    fn excuse_if_common(&self, fault: Fault, charges: &mut Vec<Charge>) -> Option<String> {
        let is_of_kind = |charge: &Charge| charge.fault == fault && charge.accused.track.kind.is_on_gpu();
        let mut excesses: Vec<i64> =
            charges.iter().filter(|it| is_of_kind(it)).map(|it| it.excess_ns).collect();
        if excesses.len() <= (self.work / 50).max(6) {
            return None;
        }
        excesses.sort_unstable();
        let is_within_stream = matches!(fault, Fault::OutOfOrder | Fault::RunsOver) && !self.has_queues;
        let most_ns = if is_within_stream { MOST_DISORDER_NS } else { i64::MAX };
        let usual_ns = excesses[excesses.len() / 2].saturating_mul(10).min(most_ns);
        let is_excused = |charge: &mut Charge| {
            is_of_kind(charge) && charge.excess_ns <= usual_ns && !self.is_gross(charge)
        };
        let worst_ns = charges.extract_if(.., is_excused).map(|charge| charge.excess_ns).max()?;
        Some(format!(
            "GPU work often {}, by up to {:.3} ms. That is too common to be set aside, so its times may be that far off",
            fault.words(),
            worst_ns as f64 / 1e6
        ))
    }

    fn is_proven(&self, charge: &Charge) -> bool {
        let Seen { name, start, end, .. } = charge.accused;
        match (charge.proof, self.lengths.get(&name)) {
            _ if charge.is_by_wait() => {
                charge.excess_ns >= self.tolerance_ns(charge) + self.least_delay_ns.unwrap_or(0)
            }
            (Proof::Enough | Proof::IfGross, _) => true,
            (Proof::IfUnlikeNamesakes, None) => false,
            (_, Some(lengths)) if start == end => lengths.shortest_ns >= LEAST_LENGTH_NS,
            (_, Some(lengths)) => (1..(end - start) / 10).contains(&lengths.longest_ns[1]),
        }
    }

    fn tolerance_ns(&self, charge: &Charge) -> i64 {
        let drift_ns = ((charge.accused.start - self.first) as f64 * MAX_DRIFT) as i64;
        match charge.fault {
            _ if charge.is_by_wait() => GPU_LATE_NS + drift_ns,
            Fault::BeforeLaunch => GPU_EARLY_NS + drift_ns,
            Fault::OutOfOrder if !charge.accused.track.kind.is_on_gpu() => GPU_EARLY_NS + drift_ns,
            _ => 0,
        }
    }

    fn is_gross(&self, charge: &Charge) -> bool {
        self.overhangs(charge.accused.end) && charge.excess_ns > self.margin_ns()
    }

    fn margin_ns(&self) -> i64 {
        ((self.last_start - self.first) / 10).max(GPU_LATE_NS)
    }
}
