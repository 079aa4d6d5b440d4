//! What activities and call sites are known by.

use rankscope_trace::{StringId, Timeline};
use serde::{Deserialize, Serialize};

/// What an activity is known by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name {
    /// The code after a rank's last call.
    After(CallSite),
    /// The code before its first.
    Before(CallSite),
    /// The code from one call to the next.
    Between(CallSite, CallSite),
    /// The host's code, with no call on either side.
    Host,
    /// The program's code, between many different calls.
    OwnCode,
    /// The host's code before it launches this kernel.
    BeforeKernel(String),
    /// GPU work that light mode does not record.
    UnrecordedGpuWork,
    /// Any of the work in a GPU's queue.
    QueuedGpuWork,
    /// A GPU's pause before work that is ready.
    LaunchLatency,
    /// The name of a range, a function, a kernel, a copy, a call or a GPU.
    Given(String),
}

/// A call at one place in the program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallSite {
    /// The function that is called.
    pub call: String,
    /// Where from.
    pub location: Option<Location>,
}

/// A place in the program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Location {
    /// Such as `halo.c:31`.
    Line(String),
    /// Without debug information, its function.
    Function(String),
}

impl Name {
    pub(crate) fn of(timeline: &Timeline, name: StringId) -> Name {
        Name::Given(timeline.string(name).into())
    }

    /// Where calls have no lines, the function that makes them is most often a library's wrapper.
    pub(crate) fn without_wrappers(mut self) -> Name {
        let sites = match &mut self {
            Name::After(site) | Name::Before(site) => vec![site],
            Name::Between(last, next) => vec![last, next],
            _ => Vec::new(),
        };
        sites
            .into_iter()
            .for_each(|site| drop(site.location.take_if(|it| matches!(it, Location::Function(_)))));
        self
    }

    /// The name, if the program has one for it.
    pub fn given(&self) -> Option<&str> {
        if let Name::Given(name) = self { Some(name) } else { None }
    }
}

impl Location {
    pub(crate) fn of(timeline: &Timeline, site: StringId) -> Option<Location> {
        let frame = timeline.site(site)?;
        let function = || frame.named.then(|| Location::Function(brief(frame.function)));
        frame.location().map(Location::Line).or_else(function)
    }
}

/// A name without the template arguments that would fill a screen.
pub fn brief(name: &str) -> String {
    match name.split_once('<') {
        Some((start, _)) if name.len() > 100 && !start.is_empty() => format!("{start}<…>"),
        _ => name.into(),
    }
}
