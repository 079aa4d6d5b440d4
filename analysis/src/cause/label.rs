//! The activities that go by one name in the report.

use rankscope_trace::vocabulary::stem;
use rankscope_trace::{StringId, Timeline};

use crate::ActivityKind;
use crate::graph::{Activity, Landmark};
use crate::names::{CallSite, Location, Name};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub kind: ActivityKind,
    pub name: Name,
}

impl Label {
    pub fn of(timeline: &Timeline, activity: Activity) -> Label {
        let given = |id| Name::of(timeline, id);
        let (kind, name) = match activity {
            Activity::Code { range: StringId(0), after, before } => {
                (ActivityKind::Code, stretch(timeline, after, before))
            }
            Activity::Code { range, .. } => {
                (ActivityKind::Range, Name::Given(stem(timeline.string(range)).into()))
            }
            Activity::Kernel(name) => (ActivityKind::Kernel, given(name)),
            Activity::UnrecordedGpuWork => (ActivityKind::Kernel, Name::UnrecordedGpuWork),
            Activity::Copy(name) => (ActivityKind::Copy, given(name)),
            Activity::Cuda(name) => (ActivityKind::CudaApi, given(name)),
            Activity::File { name, .. } => (ActivityKind::File, given(name)),
            Activity::Mpi { name, .. } | Activity::Nccl(name) => (ActivityKind::Transfer, given(name)),
            Activity::Idle => (ActivityKind::LaunchLatency, Name::LaunchLatency),
        };
        Label { kind, name }
    }
}

fn stretch(timeline: &Timeline, after: Landmark, before: Landmark) -> Name {
    let call =
        |name, site| CallSite { call: timeline.string(name).into(), location: Location::of(timeline, site) };
    match (after, before) {
        (_, Landmark::Kernel(kernel)) => Name::BeforeKernel(timeline.string(kernel).into()),
        (Landmark::Call { name, site }, Landmark::Call { name: next, site: next_site }) => {
            Name::Between(call(name, site), call(next, next_site))
        }
        (_, Landmark::Call { name, site }) => Name::Before(call(name, site)),
        (Landmark::Call { name, site }, _) => Name::After(call(name, site)),
        _ => Name::Host,
    }
}
