//! What the live analysis and the agent beside it tell each other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rankscope_spool::Spool;

/// What a rank is lent at a time. Its backlog may come in one frame.
const LOAN_BYTES: u64 = 64 << 20;

/// Each starts out false or zero.
#[derive(Default)]
pub struct Controls {
    /// Whether ranks may write past their shares of the size budget, since their journals can be judged and removed.
    pub may_lend: AtomicBool,
    /// Whether any rank of the job has. Only this node's are noted here by the agent.
    pub is_over_budget: AtomicBool,
    /// If not zero, the agent begins a new journal when it has written this much to one.
    pub journal_bytes: AtomicU64,
    /// Until this raw time, ranks in light mode record all their GPU work.
    pub capture_until_ns: AtomicU64,
}

impl Controls {
    /// Lets a spool's next frame be written in full, or takes back what it was lent. `lent` is the sum so far.
    pub(crate) fn lend(&self, spool: &Spool, lent: &AtomicU64) {
        if self.may_lend.load(Relaxed) {
            let bytes = LOAN_BYTES.saturating_sub(spool.allowance());
            spool.change_allowance(|left| left.saturating_add(bytes));
            lent.fetch_add(bytes, Relaxed);
        } else {
            let bytes = lent.swap(0, Relaxed);
            spool.change_allowance(|left| left.saturating_sub(bytes));
        }
    }

    /// Notes whether a spool has used more than its own share.
    pub(crate) fn review(&self, spool: &Spool, lent: &AtomicU64) {
        self.is_over_budget.fetch_or(spool.allowance() < lent.load(Relaxed), Relaxed);
    }
}
