//! What an event's `details` say about GPU work.

use rankscope_spool::gpu::{Launch, Route, Task, Work};
use serde_json::{Map, Value, json};

/// By `CUpti_ActivityMemoryKind`.
const MEMORY_KINDS: [&str; 8] =
    ["unknown", "pageable", "pinned", "device", "array", "managed", "device_static", "managed_static"];

/// The part of a piece of work that repeats, so that its JSON is written once.
#[derive(PartialEq, Eq, Hash)]
pub struct Details {
    launch: Option<Launch>,
    route: Option<Route>,
    graph: u32,
    timing: Timing,
}

/// Where the times of a piece of work come from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timing {
    /// From CUPTI.
    Measured,
    /// From its launch, and the return of the call that waited for it.
    Estimated,
    /// Nowhere. It is there to keep count.
    Unknown,
    /// It has not ended, and so many more pieces wait behind it.
    Stuck(u64),
    /// Either it has not ended, or one of so many later pieces has not.
    FirstInDoubt(u64),
    /// It is one of those.
    InDoubt,
}

impl Timing {
    pub fn is_unfinished(self) -> bool {
        matches!(self, Timing::Stuck(_) | Timing::FirstInDoubt(_) | Timing::InDoubt)
    }
}

impl Details {
    pub fn of(work: &Work, timing: Timing) -> Details {
        let (launch, route) = match work.task {
            Task::Kernel { launch, .. } => (Some(launch), None),
            Task::Copy { route, .. } => (None, Some(route)),
            Task::Memset { .. } => (None, None),
        };
        Details { launch, route, graph: work.graph, timing }
    }

    /// `None` if there is nothing to say.
    pub fn to_json(&self) -> Option<String> {
        let mut object = Map::new();
        let mut set = |key: &str, value: Value| object.insert(key.into(), value);
        if let Some(launch) = self.launch {
            set("grid", json!(launch.grid));
            set("block", json!(launch.block));
            set("registers", json!(launch.registers));
            set("static_shared_bytes", json!(launch.static_shared_bytes));
            set("dynamic_shared_bytes", json!(launch.dynamic_shared_bytes));
        }
        if let Some(route) = self.route {
            let memory = |kind: u8| json!(MEMORY_KINDS.get(usize::from(kind)).unwrap_or(&MEMORY_KINDS[0]));
            set("source", memory(route.source));
            set("destination", memory(route.destination));
            if let Some((source, destination)) = route.peers {
                set("source_device", json!(source));
                set("destination_device", json!(destination));
            }
        }
        if self.graph != 0 {
            set("graph", json!(self.graph));
        }
        match self.timing {
            Timing::Measured => None,
            Timing::Estimated => set("times", json!("estimated")),
            Timing::Unknown | Timing::InDoubt => set("times", json!("unknown")),
            Timing::Stuck(queued) => set("queued", json!(queued)),
            Timing::FirstInDoubt(queued) => {
                set("times", json!("unknown"));
                set("queued", json!(queued))
            }
        };
        (!object.is_empty()).then(|| Value::Object(object).to_string())
    }
}
