//! The chain of activities that the run's length depends on. It runs backward from the end, and
//! changes rank at every wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::Subject;
use super::label::Label;
use super::work::Work;
use crate::graph::{ActivityId, Side};
use crate::{CriticalPath, PathActivity, Span, SpanKind};

/// The path, and the time that it spends on each rank.
pub fn follow(
    subject: &Subject,
    work: &Work,
    spans: &mut dyn FnMut(Span),
) -> Result<(CriticalPath, Vec<i64>)> {
    let Subject { graph, window, .. } = subject;
    let (mut by_activity, mut by_rank) = (vec![0; graph.activities.count()], vec![0; graph.rank_count]);
    let (mut left_ns, mut reached) = (window.length_ns(), window.end);
    let mut open: Option<Span> = None;
    graph.back_from(graph.last, window, |node| {
        let (from, time) = match node.wait.zip(node.cause()) {
            Some((wait, cause)) => (Some(cause), wait.until),
            None => (node.from, if node.from.is_some() { node.began } else { window.start }),
        };
        let ns = left_ns - window.passed(time).min(left_ns);
        by_activity[node.activity.0 as usize] += ns;
        by_rank[node.id.rank()] += ns;
        let (rank, on_gpu) = (subject.world_rank(node.id.rank()), node.id.side() != Side::Host);
        let start = time.clamp(window.start, reached);
        match &mut open {
            Some(span) if (span.rank, span.on_gpu) == (rank, on_gpu) => span.start = start,
            _ if start == reached => {}
            open => {
                let span =
                    Span { kind: SpanKind::CriticalPath, rank, on_gpu, start, end: reached, cause: None };
                open.replace(span).into_iter().for_each(&mut *spans);
            }
        }
        (left_ns, reached) = (left_ns - ns, start);
        from.filter(|_| left_ns > 0)
    })?;
    open.into_iter().for_each(spans);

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
    Ok((CriticalPath { length_ns, activities }, by_rank))
}
