//! How a job went over time, in a bounded number of points.

use serde::{Deserialize, Serialize};

use crate::{AccountKind, Report};

/// Past this many, the two neighbours that cover least become one.
const MOST_POINTS: usize = 96;
/// The latest so many are left as they are.
const LATEST: usize = 32;

/// One window, or several.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrendPoint {
    /// When it begins.
    pub from_ns: i64,
    /// When it ends.
    pub to_ns: i64,
    /// How long an iteration takes: a window's median, or the mean of those. `None` if none was found.
    pub iteration_ns: Option<i64>,
    /// The share of the ranks' time that is waiting.
    pub waiting_share: f64,
}

impl TrendPoint {
    pub(super) fn later_by(self, ns: i64) -> TrendPoint {
        TrendPoint { from_ns: self.from_ns + ns, to_ns: self.to_ns + ns, ..self }
    }

    fn joined(self, next: TrendPoint) -> TrendPoint {
        let [own, other] = [self, next].map(|it| (it.to_ns - it.from_ns).max(1) as f64);
        let mean = |first: f64, second: f64| (first * own + second * other) / (own + other);
        let both = self.iteration_ns.zip(next.iteration_ns).map(|(a, b)| mean(a as f64, b as f64) as i64);
        TrendPoint {
            from_ns: self.from_ns,
            to_ns: next.to_ns,
            iteration_ns: both.or(self.iteration_ns).or(next.iteration_ns),
            waiting_share: mean(self.waiting_share, next.waiting_share),
        }
    }
}

pub fn add(trend: &mut Vec<TrendPoint>, report: &Report, [from_ns, to_ns]: [i64; 2]) {
    let iteration_ns = report.iterations.as_ref().map(|it| it.median_ns / it.stride as i64);
    let waiting_share = report.account.judged_share(AccountKind::Waiting);
    trend.push(TrendPoint { from_ns, to_ns, iteration_ns, waiting_share });
    let older = 1..if trend.len() > MOST_POINTS { trend.len() - LATEST } else { 0 };
    if let Some(second) = older.min_by_key(|&at| trend[at].to_ns - trend[at - 1].from_ns) {
        trend[second - 1] = trend[second - 1].joined(trend.remove(second));
    }
}
