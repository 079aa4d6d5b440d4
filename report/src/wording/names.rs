//! Activities and call sites.

use rankscope_analysis::{CallSite, Location, Name};

/// `stencil`, or `between MPI_Wait (halo.c:31) and MPI_Barrier`.
pub fn name(name: &Name) -> String {
    match name {
        Name::After(last) => format!("after {}", call(last)),
        Name::Before(next) => format!("before {}", call(next)),
        Name::Between(last, next) => format!("between {} and {}", call(last), call(next)),
        Name::Host => "on the host".into(),
        Name::OwnCode => "in the program's own code".into(),
        Name::BeforeKernel(kernel) => format!("on the host before the kernel {kernel}"),
        Name::UnrecordedGpuWork => "GPU work that light mode does not record".into(),
        Name::QueuedGpuWork => "queued GPU work".into(),
        Name::LaunchLatency => "launch latency".into(),
        Name::Given(name) => name.clone(),
    }
}

fn call(site: &CallSite) -> String {
    located(&site.call, site.location.as_ref())
}

/// `MPI_Wait (halo.c:31)`.
pub fn located(call: &str, at: Option<&Location>) -> String {
    at.map_or_else(|| call.into(), |at| format!("{call} ({})", location(at)))
}

/// `halo.c:31`, or `in exchange`.
pub fn location(location: &Location) -> String {
    match location {
        Location::Line(line) => line.clone(),
        Location::Function(function) => format!("in {function}"),
    }
}
