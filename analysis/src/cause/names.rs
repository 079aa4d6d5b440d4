//! Activities and call sites in words.

use rankscope_trace::vocabulary::stem;
use rankscope_trace::{StringId, Timeline};

use crate::ActivityKind;
use crate::graph::{Activity, Landmark};

const UNRECORDED_GPU_WORK: &str = "GPU work that light mode does not record";

/// The activities that go by one name in the report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub kind: ActivityKind,
    pub name: String,
}

impl Label {
    pub fn of(timeline: &Timeline, activity: Activity) -> Label {
        let text = |id| timeline.string(id).to_string();
        let (kind, name) = match activity {
            Activity::Code { range: StringId(0), after, before } => {
                (ActivityKind::Code, stretch(timeline, after, before))
            }
            Activity::Code { range, .. } => (ActivityKind::Range, stem(timeline.string(range)).into()),
            Activity::Kernel(name) => (ActivityKind::Kernel, text(name)),
            Activity::UnrecordedGpuWork => (ActivityKind::Kernel, UNRECORDED_GPU_WORK.into()),
            Activity::Copy(name) => (ActivityKind::Copy, text(name)),
            Activity::Cuda(name) => (ActivityKind::CudaApi, text(name)),
            Activity::File { name, .. } => (ActivityKind::File, text(name)),
            Activity::Mpi { name, .. } | Activity::Nccl(name) => (ActivityKind::Transfer, text(name)),
            Activity::Idle => (ActivityKind::LaunchLatency, "launch latency".into()),
        };
        Label { kind, name }
    }

    /// Completes "rank 3 spends 2 s …".
    pub fn phrase(&self) -> String {
        let name = brief(&self.name);
        match self.kind {
            ActivityKind::Range => format!("in the range `{name}`"),
            ActivityKind::Code if name.starts_with("on the host") => name,
            ActivityKind::Code => format!("in the code {name}"),
            ActivityKind::Kernel if name != UNRECORDED_GPU_WORK => format!("in the kernel {name}"),
            _ => format!("in {name}"),
        }
    }
}

/// A name without the template arguments that would fill a screen.
pub fn brief(name: &str) -> String {
    match name.split_once('<') {
        Some((start, _)) if name.len() > 100 && !start.is_empty() => format!("{start}<…>"),
        _ => name.into(),
    }
}

fn stretch(timeline: &Timeline, after: Landmark, before: Landmark) -> String {
    let call = |name, site| call_at(timeline, name, site);
    match (after, before) {
        (_, Landmark::Kernel(kernel)) => format!("on the host before the kernel {}", timeline.string(kernel)),
        (Landmark::Call { name, site }, Landmark::Call { name: next, site: next_site }) => {
            format!("between {} and {}", call(name, site), call(next, next_site))
        }
        (_, Landmark::Call { name, site }) => format!("before {}", call(name, site)),
        (Landmark::Call { name, site }, _) => format!("after {}", call(name, site)),
        _ => "on the host".into(),
    }
}

/// `MPI_Wait (halo.c:31)`.
pub fn call_at(timeline: &Timeline, name: StringId, site: StringId) -> String {
    let name = timeline.string(name);
    location(timeline, site).map_or_else(|| name.into(), |location| format!("{name} ({location})"))
}

/// `halo.c:31`, or without debug information `in exchange`.
pub fn location(timeline: &Timeline, site: StringId) -> Option<String> {
    let frame = timeline.site(site)?;
    frame.location().or_else(|| frame.named.then(|| format!("in {}", brief(frame.function))))
}
