//! What an event's `details` say, in the words of a run of our own.

use serde_json::{Map, Value, json};

use super::database::Row;

/// By `CUpti_ActivityMemoryKind`.
pub const MEMORY_KINDS: [&str; 8] =
    ["unknown", "pageable", "pinned", "device", "array", "managed", "device_static", "managed_static"];

/// The part of an event that repeats, so that its JSON is written once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Details {
    Kernel(Launch),
    /// Indices into [`MEMORY_KINDS`], and the two GPUs of a copy between peers.
    Copy {
        source: usize,
        destination: usize,
        peers: Option<(u32, u32)>,
    },
}

/// How a kernel was launched, as far as the file says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Launch {
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    pub dynamic_shared_bytes: Option<u32>,
    pub graph: Option<u32>,
    /// The NCCL operation that it carries out.
    pub nccl: Option<&'static str>,
}

impl Launch {
    pub const COLUMNS: &str = "gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory \
                               dynamicSharedMemory graphId";

    /// Takes a row's [`Launch::COLUMNS`].
    pub fn from_row(row: &mut Row) -> Launch {
        Launch {
            grid: row.dimensions(),
            block: row.dimensions(),
            registers: row.number(),
            static_shared_bytes: row.number(),
            dynamic_shared_bytes: row.number(),
            graph: row.number().filter(|&graph| graph != 0),
            nccl: None,
        }
    }
}

impl Details {
    pub fn to_json(&self) -> String {
        let memory = |kind: usize| json!(MEMORY_KINDS.get(kind).unwrap_or(&MEMORY_KINDS[0]));
        let fields = match *self {
            Details::Kernel(ref launch) => vec![
                ("grid", json!(launch.grid)),
                ("block", json!(launch.block)),
                ("registers", json!(launch.registers)),
                ("static_shared_bytes", json!(launch.static_shared_bytes)),
                ("dynamic_shared_bytes", json!(launch.dynamic_shared_bytes)),
                ("graph", json!(launch.graph)),
                ("nccl", json!(launch.nccl.map(|name| [name]))),
            ],
            Details::Copy { source, destination, peers } => vec![
                ("source", memory(source)),
                ("destination", memory(destination)),
                ("source_device", json!(peers.map(|it| it.0))),
                ("destination_device", json!(peers.map(|it| it.1))),
            ],
        };
        let known = fields.into_iter().filter(|(_, value)| !value.is_null());
        Value::Object(known.map(|(key, value)| (key.into(), value)).collect::<Map<_, _>>()).to_string()
    }
}

/// The details of a range that a framework made for one of its operators, and not the programmer.
pub const OPERATOR: &str = r#"{"domain":"operator"}"#;
