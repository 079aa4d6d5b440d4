//! A stream does its work in the order of the launches, and one piece after another.
//!
//! Not quite: a dependent launch starts while the kernel before it runs, and times are rounded. So an overlap
//! counts only if later work is over long before the earlier is. The branches of a graph run side by side.

use rankscope_trace::Kind;

use super::launches::ByCorrelation;
use super::verdict::{Charge, Charges, Proof};
use super::{Fault, Seen};

const OVERLAP_NS: i64 = 100_000;

#[derive(Default)]
pub struct Stream {
    /// The last two that were in order, the latest first.
    latest: [Option<Seen>; 2],
    /// Two that ran in the wrong order, until the next shows which of them is out of place.
    swapped: Option<(Seen, Seen)>,
    /// The one that ends last, and whether anything has been seen within it.
    outer: Option<(Seen, bool)>,
}

impl Stream {
    /// Work comes in order of start.
    pub fn add(&mut self, work: Seen, launches: &ByCorrelation, charges: &mut Charges) {
        if work.correlation != 0 {
            self.check_order(work, launches, charges);
        }
        // Migrations of unified memory have no launch, and are on no real stream.
        if work.correlation != 0 || work.track.kind == Kind::Kernel {
            self.check_overlap(work, charges);
        }
    }

    pub fn finish(&mut self, launches: &ByCorrelation, charges: &mut Charges) {
        self.settle_swap(None, launches, charges);
    }

    fn check_order(&mut self, work: Seen, launches: &ByCorrelation, charges: &mut Charges) {
        self.settle_swap(Some(work), launches, charges);
        let overtakers =
            self.latest.map(|earlier| earlier.filter(|earlier| has_overtaken(earlier, &work, launches)));
        match overtakers {
            [Some(earlier), Some(_)] => charges.add(out_of_order(work, earlier)),
            [Some(earlier), None] => (self.swapped, self.latest[0]) = (Some((earlier, work)), Some(work)),
            _ => self.latest = [Some(work), self.latest[0]],
        }
    }

    fn settle_swap(&mut self, next: Option<Seen>, launches: &ByCorrelation, charges: &mut Charges) {
        let Some((first, second)) = self.swapped.take() else { return };
        charges.add(out_of_order(first, second));
        let was_launched = launches.get(first.correlation).is_some_and(|launch| launch.start <= first.start);
        if was_launched && !next.is_some_and(|next| has_overtaken(&first, &next, launches)) {
            charges.add(out_of_order(second, first));
        }
    }

    fn check_overlap(&mut self, work: Seen, charges: &mut Charges) {
        let (outer, has_held_one) = self.outer.unwrap_or((work, false));
        let is_graph = outer.id == work.id || work.correlation != 0 && outer.correlation == work.correlation;
        let charge = |excess_ns, proof| Charge {
            witness: Some(work.id),
            ..Charge::new(outer, Fault::RunsOver, excess_ns, proof)
        };
        if !is_graph && outer.end - work.end > OVERLAP_NS {
            charges.add(charge(outer.end - work.end, Proof::Enough));
            // The first may itself be out of place.
            self.outer = Some(if has_held_one { (work, false) } else { (outer, true) });
            return;
        }
        if !is_graph && outer.end - work.start > 10 * (work.start - outer.start).max(OVERLAP_NS) {
            charges.add(charge(outer.end - work.start, Proof::IfUnlikeNamesakes));
        }
        if work.end >= outer.end {
            self.outer = Some((work, false));
        }
    }
}

/// Two threads may launch at once, and then either can be first.
fn has_overtaken(first: &Seen, second: &Seen, launches: &ByCorrelation) -> bool {
    second.correlation < first.correlation
        && launches
            .get(second.correlation)
            .is_some_and(|due| launches.get(first.correlation).is_none_or(|launch| launch.start >= due.end))
}

fn out_of_order(work: Seen, other: Seen) -> Charge {
    Charge::new(work, Fault::OutOfOrder, (work.start - other.start).abs(), Proof::Enough)
}
