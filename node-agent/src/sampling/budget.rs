//! How much of the size budget a rank's samples have left, and how often that lets them be taken.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::controls::Controls;

/// Shared by a rank and the processes that it starts.
#[derive(Clone)]
pub struct Budget {
    allowance_bytes: u64,
    spent_bytes: Rc<Cell<u64>>,
    controls: Arc<Controls>,
}

impl Budget {
    pub fn new(allowance_bytes: u64, controls: Arc<Controls>) -> Budget {
        Budget { allowance_bytes, spent_bytes: Rc::default(), controls }
    }

    pub fn spend(&self, bytes: u64) {
        self.spent_bytes.set(self.spent_bytes.get().saturating_add(bytes));
    }

    /// How many times longer the period must be. It doubles with each eighth of the allowance, so the
    /// whole lasts 32 times as long as it would at the full rate. `None` once nothing is left. Where old
    /// samples can be judged and given up it doubles only twice, and the job is then over its budget.
    pub fn slowdown(&self) -> Option<u64> {
        let eighths = self.spent_bytes.get() / (self.allowance_bytes / 8).max(1);
        let Controls { may_lend, is_over_budget, .. } = &*self.controls;
        if may_lend.load(Relaxed) {
            is_over_budget.fetch_or(eighths >= 8, Relaxed);
            return Some(if is_over_budget.load(Relaxed) { 1 } else { 1 << eighths.min(2) });
        }
        (eighths < 8).then(|| 1 << eighths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_that_can_be_given_up_later_hardly_thin_out() {
        let controls = Arc::<Controls>::default();
        controls.may_lend.store(true, Relaxed);
        let budget = Budget::new(8000, controls.clone());
        let after = |bytes| {
            budget.spend(bytes);
            (budget.slowdown(), controls.is_over_budget.load(Relaxed))
        };
        assert_eq!([7999, 1].map(after), [(Some(4), false), (Some(1), true)]);
    }

    #[test]
    fn samples_thin_out_and_then_stop() {
        let budget = Budget::new(8000, Arc::default());
        let after = |bytes| {
            budget.clone().spend(bytes);
            budget.slowdown()
        };
        assert_eq!([999, 1, 1000, 5999, 1].map(after), [Some(1), Some(2), Some(4), Some(128), None]);
        budget.controls.may_lend.store(true, Relaxed);
        assert_eq!((after(0), budget.controls.is_over_budget.load(Relaxed)), (Some(1), true));
    }
}
