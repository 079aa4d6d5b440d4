//! What a report that is the sum of windows has to add.

use rankscope_analysis::{Finding, Report};

use crate::words::{moment, percent};

/// More stretches than this are counted and not listed.
const MOST_LISTED: usize = 4;

/// `from 4.0 s to 12.0 s and from 20.0 s to 28.0 s`.
fn stretches(spans: &[[i64; 2]]) -> String {
    let spell = |&[from, to]: &[i64; 2]| format!("from {} to {}", moment(from.max(0)), moment(to));
    match spans {
        [] => String::new(),
        [one] => spell(one),
        [first, .., last] if spans.len() > MOST_LISTED => {
            format!("in {} stretches, the first {} and the last {}", spans.len(), spell(first), spell(last))
        }
        [some @ .., last] => {
            format!("{} and {}", Vec::from_iter(some.iter().map(spell)).join(", "), spell(last))
        }
    }
}

/// When a finding held, and what its evidence covers. With a space before it.
pub fn times(finding: &Finding) -> String {
    let evidence = finding.evidence_from.filter(|span| finding.times != [*span]);
    let evidence =
        evidence.map(|span| format!(" These figures are of its worst part, {}.", stretches(&[span])));
    match finding.times.is_empty() {
        true => String::new(),
        false => format!("{} It was seen {}.", evidence.unwrap_or_default(), stretches(&finding.times)),
    }
}

/// How much of a step was not judged, if any.
pub fn skipped(report: &Report) -> Option<String> {
    let skipped_ns = report.windows.as_ref()?.skipped_ns;
    let share = skipped_ns as f64 / (skipped_ns + report.window_ns?).max(1) as f64;
    (share >= 0.005).then(|| {
        format!(
            "The figures leave out {} of the job, in which the analysis had too little CPU time to keep up.",
            percent(share)
        )
    })
}

/// What the timeline has of a job that outgrew its size budget.
pub fn kept(report: &Report) -> Option<String> {
    let windows = report.windows.as_ref()?;
    let kept = if windows.kept.is_empty() {
        "only scraps of its events".into()
    } else {
        format!("all its events {}", stretches(&windows.kept))
    };
    Some(format!(
        "The job outgrew its size budget, and was judged as it ran. The timeline has {kept}. The tables of calls, kernels, \
         functions and iterations are of what it has."
    ))
}

/// When light mode recorded everything, and how to see that.
pub fn captures(report: &Report) -> Option<String> {
    let &[from, to] = report.job.gpu_captures.last().filter(|_| report.job.gpu_light)?;
    let [from_s, to_s] = [from, to].map(|ns| ns as f64 / 1e9);
    Some(format!(
        "All GPU work was recorded {}. For its figures, give `rankscope report` --from {from_s:.3} --to {to_s:.3}",
        stretches(&report.job.gpu_captures)
    ))
}
