//! The chain of activities that the run's length depends on. It runs backward from the end, and
//! changes rank at every wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use super::Subject;
use super::label::Label;
use super::spans::Spans;
use super::work::Work;
use crate::graph::{ActivityId, Built, Side};
use crate::math::statistics::add_each;
use crate::{CriticalPath, PathActivity, Span, SpanKind};

/// The time that the path spends in each activity and on each rank.
#[derive(Serialize, Deserialize)]
pub struct PathTimes {
    by_activity: Vec<i64>,
    pub by_rank: Vec<i64>,
}

/// The path's part in a segment. It passes each cut on the rank that came last.
pub fn follow(
    ranks: &[Rank],
    Built { segment, activities, last, .. }: &Built,
    spans: &mut Spans,
) -> Result<PathTimes> {
    let (mut by_activity, mut by_rank) = (vec![0; activities.len()], vec![0; ranks.len()]);
    let window = &segment.window;
    let (mut left_ns, mut reached) = (window.length_ns(), window.end);
    let (mut open, mut outcome) = (None::<Span>, Ok(()));
    segment.back_from(*last, |node| {
        let (from, time) = match node.wait.zip(node.cause()) {
            Some((wait, cause)) => (Some(cause), wait.until),
            None => (node.from, if node.from.is_some() { node.began } else { window.start }),
        };
        let ns = left_ns - window.measure(window.start, time).min(left_ns);
        by_activity[node.activity.0 as usize] += ns;
        by_rank[node.id.rank()] += ns;
        let (rank, on_gpu) = (ranks[node.id.rank()].rank, node.id.side() != Side::Host);
        let start = time.clamp(window.start, reached);
        match &mut open {
            Some(span) if (span.rank, span.on_gpu) == (rank, on_gpu) => span.start = start,
            _ if start == reached => {}
            open => {
                let span =
                    Span { kind: SpanKind::CriticalPath, rank, on_gpu, start, end: reached, cause: None };
                open.replace(span).into_iter().for_each(|span| spans.add(span));
                outcome = spans.save();
            }
        }
        (left_ns, reached) = (left_ns - ns, start);
        from.filter(|_| left_ns > 0 && outcome.is_ok())
    })?;
    open.into_iter().for_each(|span| spans.add(span));
    outcome.map(|()| PathTimes { by_activity, by_rank })
}

impl PathTimes {
    pub fn new(rank_count: usize) -> PathTimes {
        PathTimes { by_activity: Vec::new(), by_rank: vec![0; rank_count] }
    }

    /// Takes in another segment's, whose activities have these ids.
    pub fn absorb(&mut self, other: PathTimes, ids: &[ActivityId]) {
        for (id, ns) in ids.iter().map(|id| id.0 as usize).zip(other.by_activity) {
            self.by_activity.resize(self.by_activity.len().max(id + 1), 0);
            self.by_activity[id] += ns;
        }
        add_each(&mut self.by_rank, &other.by_rank);
    }
}

pub fn report(subject: &Subject, work: &Work, PathTimes { by_activity, .. }: &PathTimes) -> CriticalPath {
    let mut everywhere = vec![0i128; by_activity.len()];
    for (activity, effort) in work.efforts.iter().flatten() {
        everywhere[activity.0 as usize] += i128::from(effort.time_ns);
    }
    let mut sums: BTreeMap<Label, (i64, i128)> = BTreeMap::new();
    for (id, (&on_path, &in_all)) in (0..).zip(by_activity.iter().zip(&everywhere)) {
        let sum = sums.entry(subject.label(ActivityId(id))).or_default();
        *sum = (sum.0 + on_path, sum.1 + in_all);
    }
    let length_ns = by_activity.iter().sum();
    let activity = |(Label { kind, name }, (time_ns, in_all)): (Label, (i64, i128))| PathActivity {
        kind,
        name,
        time_ns,
        share: time_ns as f64 / length_ns as f64,
        imbalance_ns: (time_ns - (in_all / subject.seen.len() as i128) as i64).max(0),
    };
    let mut activities: Vec<PathActivity> =
        sums.into_iter().filter(|(_, sum)| sum.0 > 0).map(activity).collect();
    activities.sort_by_key(|it| Reverse(it.time_ns));
    activities.truncate(crate::MOST_ROWS.critical_path);
    CriticalPath { length_ns, activities }
}
