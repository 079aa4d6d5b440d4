//! A status in Prometheus's text format.

use std::collections::BTreeMap;

use rankscope_analysis::windows::Status;
use rankscope_analysis::{AccountKind, Finding};
use rankscope_trace::timeline::Outcome;

use super::Shown;
use crate::WordedFinding;
use crate::wording::verdict;
use crate::words::{ranges, spelled};

type Labels = Vec<(&'static str, String)>;

/// Every series has the label `run`, so that several jobs' files can lie in one collector's folder.
pub fn metrics(Shown { status: Status { so_far, latest, since_ns }, age_ns }: Shown) -> String {
    let seconds = |ns: i64| ns as f64 / 1e9;
    let common: Labels =
        [("run", Some(so_far.job.name.clone())), ("slurm_job", so_far.job.slurm_job.clone())]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, series: Vec<(Labels, f64)>| {
        text += &format!("# HELP rankscope_{name} {help}\n# TYPE rankscope_{name} gauge\n");
        // Two findings may have the same labels, which a series may not.
        let mut sums: BTreeMap<String, f64> = BTreeMap::new();
        for (labels, value) in series {
            let pairs =
                common.iter().chain(&labels).map(|(name, value)| format!("{name}=\"{}\"", escaped(value)));
            *sums.entry(Vec::from_iter(pairs).join(",")).or_default() += value;
        }
        text.extend(sums.iter().map(|(labels, value)| format!("rankscope_{name}{{{labels}}} {value}\n")));
    };
    let one = |value: Option<f64>| Vec::from_iter(value.map(|value| (Labels::new(), value)));

    let is_running = so_far.job.outcome == Outcome::Running;
    gauge("running", "Whether the job still runs.", one(Some(f64::from(u8::from(is_running)))));
    gauge("age_seconds", "How long ago the data behind these figures ends.", one(Some(seconds(age_ns))));
    let kinds = ["loss", "healthy", "cannot_tell", "ended_badly"];
    let is_latest = |kind: &str| {
        (vec![("kind", kind.into())], f64::from(u8::from(kind == verdict::kind(&latest.verdict))))
    };
    gauge("verdict", "1 for the kind of the latest verdict.", kinds.map(is_latest).into());
    let since = so_far.job.start_wall_ns.map(|zero_ns| seconds(zero_ns + since_ns));
    gauge("verdict_since_timestamp_seconds", "Since when that holds.", one(since));
    let iteration = so_far.iterations.as_ref().map(|it| seconds(it.median_ns / it.stride as i64));
    gauge("iteration_seconds", "The median length of an iteration in the latest window.", one(iteration));
    let kinds = AccountKind::ALL
        .into_iter()
        .filter(|&kind| kind != AccountKind::Startup && latest.account.total_ns() > 0.0);
    let shares = kinds.map(|kind| (vec![("kind", spelled(kind))], latest.account.judged_share(kind)));
    gauge("time_ratio", "Where the ranks' time went in the latest window.", shares.collect());
    let finding = |finding: &Finding| {
        let labels = vec![
            ("kind", spelled(finding.kind)),
            ("ranks", ranges(finding.ranks.iter().copied())),
            ("nodes", finding.nodes.join(",")),
            ("where", WordedFinding::of(finding).place.unwrap_or_default()),
        ];
        (labels, finding.saving_share.unwrap_or(0.0))
    };
    let findings = latest.findings.iter().map(finding).collect();
    gauge(
        "finding_saving_ratio",
        "The share of the latest window that fixing a finding would save.",
        findings,
    );
    let caused = so_far.ranks.iter().filter_map(|rank| {
        Some((vec![("rank", rank.rank.to_string()), ("node", rank.node.clone())], seconds(rank.caused_ns?)))
    });
    gauge(
        "caused_waiting_seconds",
        "The waiting of all ranks that began with a rank, so far.",
        caused.collect(),
    );
    text
}

fn escaped(value: &str) -> String {
    crate::printable(value).replace('\\', r"\\").replace('"', "\\\"")
}
