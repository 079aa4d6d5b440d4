//! A finding with its words.

use rankscope_analysis::{
    Evidence, FileCause, Finding, FindingKind, Name, PythonCause, Report, WorstInstance, brief,
};
use rankscope_trace::State;
use serde::Serialize;

use super::{
    Explanation, gpu, hang, inside, lateness, names, no_core, node_signs, python, shared_cores, windows,
};
use crate::words::{duration, numbered, percent};

/// A [`Finding`] as `report.json` gives it.
#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "Finding"))]
pub struct WordedFinding<'a> {
    kind: FindingKind,
    step: u32,
    ranks: &'a [u32],
    /// What the ranks are doing, if that is known.
    #[serde(rename = "where")]
    pub place: Option<String>,
    path: &'a [String],
    saving_ns: i64,
    saving_share: Option<f64>,
    saving_if_removed_ns: Option<i64>,
    deadlock: bool,
    /// What is wrong, with the evidence.
    pub text: String,
    /// What to try.
    pub next_step: Option<String>,
    /// For the hang of a running job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub debug_command: Option<String>,
    nodes: &'a [String],
    late_ns: Option<i64>,
    #[cfg_attr(feature = "typescript", ts(as = "Option<String>"))]
    state: Option<State>,
    below_clock_bound: bool,
    worst: Option<&'a WorstInstance>,
    /// What Python stacks show the time to be.
    cause: Option<PythonCause>,
    /// The stage of a pipeline that its ranks are in.
    stage: Option<u32>,
    /// For `file_io`.
    file_cause: Option<FileCause>,
    /// For `memory_growth`, unless the limit was reached.
    time_left_ns: Option<i64>,
    /// When it held, if the step was judged in windows.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    #[cfg_attr(feature = "typescript", ts(skip))]
    times: &'a [[i64; 2]],
}

/// A finding in a few words: `straggler, rank 2 on n3, in solve`.
pub fn headline(finding: &Finding) -> String {
    let kind = Some(crate::words::spelled(finding.kind).replace('_', " "));
    let node = if let [node] = &finding.nodes[..] { format!(" on {node}") } else { String::new() };
    let ranks = (!finding.ranks.is_empty()).then(|| numbered("rank", finding.ranks.clone()) + &node);
    let place = WordedFinding::of(finding).place.map(|place| format!("in {place}"));
    Vec::from_iter([kind, ranks, place].into_iter().flatten()).join(", ")
}

impl WordedFinding<'_> {
    /// Words a finding.
    pub fn of(finding: &Finding) -> WordedFinding<'_> {
        let Explanation { mut text, next_step } = match &finding.evidence {
            Evidence::Hang(hang) => hang::explain(finding, hang),
            Evidence::Straggler(straggler) => lateness::explain(finding, &straggler.delay),
            Evidence::GrowingImbalance(growing) => lateness::explain(finding, &growing.delay),
            Evidence::Imbalance(delay)
            | Evidence::Jitter(delay)
            | Evidence::Turns(delay)
            | Evidence::Serial(delay)
            | Evidence::SlowNode(delay) => lateness::explain(finding, delay),
            Evidence::Pipeline(pipeline) => lateness::explain(finding, &pipeline.delay),
            Evidence::LongTask(task) => lateness::long_task(finding, task),
            Evidence::NoCore(lack) => no_core::explain(finding, lack),
            Evidence::SlowCore(slow) => lateness::slow_core(finding, slow),
            Evidence::SlowLink(link) => lateness::slow_link(finding, link),
            Evidence::SlowGpu(slow) => gpu::slow_gpu(slow),
            Evidence::ExposedCommunication(exposed) => gpu::exposed_communication(finding, exposed),
            Evidence::LaunchBound(launches) => gpu::launch_bound(finding, launches),
            Evidence::Synchronisation(waits) => gpu::synchronisation(finding, waits),
            Evidence::BlockingCopies(copies) => gpu::blocking_copies(finding, copies),
            Evidence::SharedGpu(shared) => gpu::shared_gpu(shared),
            Evidence::SharedCores(shared) => shared_cores::explain(finding, shared),
            Evidence::ThreadImbalance(imbalance) => inside::threads(finding, imbalance),
            Evidence::FileIo(files) => inside::files(finding, files),
            Evidence::MemoryGrowth(growth) => inside::memory(finding, growth),
            Evidence::DataLoading(loading) => python::data_loading(loading),
        };
        text.extend(finding.node_signs.iter().map(node_signs::sentence));
        text += &windows::times(finding);
        let (file_cause, time_left_ns) = match &finding.evidence {
            Evidence::FileIo(files) => (Some(files.cause), None),
            Evidence::MemoryGrowth(growth) => (None, growth.time_left_ns),
            _ => (None, None),
        };
        let place = match (&finding.evidence, &finding.place) {
            (Evidence::SlowLink(link), _) => Some(link.nodes.join(" and ")),
            (Evidence::SlowCore(_), _) => Some(finding.nodes.join(" and ")),
            (_, Some(Name::Given(name))) => Some(name.clone()),
            (_, place) => place.as_ref().map(|code| brief(&names::name(code))),
        };
        WordedFinding {
            kind: finding.kind,
            step: finding.step,
            ranks: &finding.ranks,
            place,
            path: &finding.path,
            saving_ns: finding.saving_ns,
            saving_share: finding.saving_share,
            saving_if_removed_ns: finding.saving_if_removed_ns,
            deadlock: finding.is_deadlock(),
            text,
            next_step,
            debug_command: if let Evidence::Hang(it) = &finding.evidence {
                hang::debug_command(finding, it)
            } else {
                None
            },
            nodes: &finding.nodes,
            late_ns: finding.late_ns,
            state: finding.state,
            below_clock_bound: finding.below_clock_bound,
            worst: finding.worst.as_ref(),
            cause: finding.python_cause(),
            stage: finding.delay().and_then(|delay| Some(delay.stage?.number)),
            file_cause,
            time_left_ns,
            times: &finding.times,
        }
    }
}

/// The findings of several steps that say the same, as when a script runs one program again and again.
pub struct Alike<'a> {
    /// The one that saves most.
    pub first: &'a Finding,
    all: Vec<&'a Finding>,
}

impl Alike<'_> {
    /// Any hang, and then those that save most together.
    pub fn of(report: &Report) -> Vec<Alike<'_>> {
        let mut groups: Vec<Alike> = Vec::new();
        for finding in &report.findings {
            let is_same = |group: &&mut Alike| {
                (group.first.kind, &group.first.ranks, &group.first.place)
                    == (finding.kind, &finding.ranks, &finding.place)
                    && group.all.iter().all(|other| other.step != finding.step)
            };
            match groups.iter_mut().find(is_same) {
                Some(group) => group.all.push(finding),
                None => groups.push(Alike { first: finding, all: vec![finding] }),
            }
        }
        let weight_ns =
            |group: &Alike| group.all.iter().map(|finding| i128::from(finding.weight_ns())).sum::<i128>();
        groups.sort_by_key(|group| (group.first.kind != FindingKind::Hang, -weight_ns(group)));
        groups
    }

    pub fn saving_ns(&self) -> i64 {
        self.all.iter().map(|finding| finding.saving_ns).sum()
    }

    pub fn saving_if_removed_ns(&self) -> Option<i64> {
        self.all.iter().map(|finding| finding.saving_if_removed_ns).sum()
    }

    /// `1.20 s (25%)`, of the steps that were judged.
    pub fn saving(&self, report: &Report) -> String {
        let judged_ns: i64 = report.steps.iter().filter_map(|step| step.window_ns).sum();
        format!(
            "{} ({})",
            duration(self.saving_ns()),
            percent(self.saving_ns() as f64 / judged_ns.max(1) as f64)
        )
    }

    /// `steps 1-3`, if several steps were judged.
    pub fn steps(&self, report: &Report) -> Option<String> {
        let mut steps: Vec<u32> = self.all.iter().map(|finding| finding.step).collect();
        steps.sort_unstable();
        (report.steps.iter().filter(|step| step.window_ns.is_some()).count() > 1)
            .then(|| numbered("step", steps))
    }
}
