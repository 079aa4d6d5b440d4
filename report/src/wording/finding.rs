//! A finding with its words.

use rankscope_analysis::{Evidence, Finding, FindingKind, Name, WorstInstance, brief};
use rankscope_trace::State;
use serde::Serialize;

use super::{Explanation, gpu, hang, lateness, names, shared_cores};

/// A [`Finding`] as `report.json` gives it.
#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "Finding"))]
pub struct WordedFinding<'a> {
    kind: FindingKind,
    ranks: &'a [u32],
    /// What the ranks are doing, if that is known.
    #[serde(rename = "where")]
    pub place: Option<String>,
    saving_ns: i64,
    saving_share: Option<f64>,
    saving_if_removed_ns: Option<i64>,
    deadlock: bool,
    /// What is wrong, with the evidence.
    pub text: String,
    /// What to try.
    pub next_step: Option<String>,
    nodes: &'a [String],
    late_ns: Option<i64>,
    #[cfg_attr(feature = "typescript", ts(as = "Option<String>"))]
    state: Option<State>,
    below_clock_bound: bool,
    worst: Option<&'a WorstInstance>,
}

impl WordedFinding<'_> {
    /// Words a finding.
    pub fn of(finding: &Finding) -> WordedFinding<'_> {
        let Explanation { text, next_step } = match &finding.evidence {
            Evidence::Hang(hang) => hang::explain(finding, hang),
            Evidence::Straggler(straggler) => lateness::explain(finding, &straggler.delay),
            Evidence::GrowingImbalance(growing) => lateness::explain(finding, &growing.delay),
            Evidence::Imbalance(delay)
            | Evidence::Jitter(delay)
            | Evidence::Serial(delay)
            | Evidence::SlowNode(delay) => lateness::explain(finding, delay),
            Evidence::SlowLink(link) => lateness::slow_link(finding, link),
            Evidence::SlowGpu(slow) => gpu::slow_gpu(slow),
            Evidence::ExposedCommunication(exposed) => gpu::exposed_communication(finding, exposed),
            Evidence::LaunchBound(launches) => gpu::launch_bound(finding, launches),
            Evidence::Synchronisation(waits) => gpu::synchronisation(finding, waits),
            Evidence::BlockingCopies(copies) => gpu::blocking_copies(finding, copies),
            Evidence::SharedGpu(shared) => gpu::shared_gpu(shared),
            Evidence::SharedCores(shared) => shared_cores::explain(finding, shared),
        };
        let place = match (&finding.evidence, &finding.place) {
            (Evidence::SlowLink(link), _) => Some(link.nodes.join(" and ")),
            (_, Some(Name::Given(name))) => Some(name.clone()),
            (_, place) => place.as_ref().map(|code| brief(&names::name(code))),
        };
        WordedFinding {
            kind: finding.kind,
            ranks: &finding.ranks,
            place,
            saving_ns: finding.saving_ns,
            saving_share: finding.saving_share,
            saving_if_removed_ns: finding.saving_if_removed_ns,
            deadlock: finding.is_deadlock(),
            text,
            next_step,
            nodes: &finding.nodes,
            late_ns: finding.late_ns,
            state: finding.state,
            below_clock_bound: finding.below_clock_bound,
            worst: finding.worst.as_ref(),
        }
    }
}
