//! What an event's `details` say, with a struct for each kind of event.
//!
//! They are stored as a JSON object with the fields in this order. A field that is absent, false or empty is
//! left out, and an event that has none left has no details.

use std::borrow::Cow;
use std::num::ParseIntError;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The stored form of some details. `None` if there is nothing to say.
pub fn to_json(details: &impl Serialize) -> Option<String> {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(details) else { return None };
    fields.retain(|_, value| {
        !(value.is_null() || value == false || value.as_array().is_some_and(Vec::is_empty))
    });
    (!fields.is_empty()).then(|| Value::Object(fields).to_string())
}

/// Of a kernel, a copy or a fill. Another tool's file may lack any of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkDetails {
    /// A kernel's blocks.
    pub grid: Option<[u32; 3]>,
    /// The threads of each.
    pub block: Option<[u32; 3]>,
    /// For each thread.
    pub registers: Option<u32>,
    /// For each block, as the kernel was compiled.
    pub static_shared_bytes: Option<u32>,
    /// For each block, as the launch asked.
    pub dynamic_shared_bytes: Option<u32>,
    /// What a copy reads.
    pub source: Option<Memory>,
    /// What it writes.
    pub destination: Option<Memory>,
    /// The GPU that a copy between peers reads.
    pub source_device: Option<u32>,
    /// The one that it writes.
    pub destination_device: Option<u32>,
    /// The CUDA graph that it is part of.
    pub graph: Option<u32>,
    /// Absent if its times were measured.
    pub times: Option<Times>,
    /// If it never ended, how many pieces were launched after it and have no times either.
    pub queued: Option<u64>,
    /// The NCCL operations that it carries out.
    pub nccl: Vec<String>,
    /// Whether it left only because its communicator was aborted.
    pub aborted: bool,
}

impl WorkDetails {
    /// Those of a copy. `peers` are the GPUs that it goes from and to.
    pub fn of_copy(source: Memory, destination: Memory, peers: Option<(u32, u32)>) -> WorkDetails {
        let (source_device, destination_device) = peers.unzip();
        WorkDetails {
            source: Some(source),
            destination: Some(destination),
            source_device,
            destination_device,
            ..WorkDetails::default()
        }
    }

    /// Whether it copies from or to pageable memory.
    pub fn is_pageable(&self) -> bool {
        [self.source, self.destination].contains(&Some(Memory::Pageable))
    }
}

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "they are those of CUpti_ActivityMemoryKind")]
pub enum Memory {
    Unknown,
    Pageable,
    Pinned,
    Device,
    Array,
    Managed,
    DeviceStatic,
    ManagedStatic,
}

impl Memory {
    /// By CUPTI's number.
    pub fn from_cupti(number: usize) -> Memory {
        use Memory::*;
        let all = [Unknown, Pageable, Pinned, Device, Array, Managed, DeviceStatic, ManagedStatic];
        all.get(number).copied().unwrap_or(Unknown)
    }

    /// By a name such as `Device Static`.
    pub fn from_name(name: &str) -> Memory {
        serde_json::from_value(name.to_ascii_lowercase().replace(' ', "_").into()).unwrap_or(Memory::Unknown)
    }
}

/// Where the times of GPU work come from, if CUPTI gave none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Times {
    /// From its launch, and the return of the call that waited for it.
    Estimated,
    /// Nowhere. It may have ended, or not begun.
    Unknown,
}

/// Of an NCCL call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NcclCallDetails {
    /// How many elements it moves.
    pub count: Option<u64>,
    /// Their type.
    pub datatype: Option<Cow<'static, str>>,
    /// The stream that it was given.
    pub stream: Option<StreamHandle>,
    /// The caller's rank in the communicator.
    pub nccl_rank: Option<u32>,
    /// The communicator's size.
    pub nccl_ranks: Option<u32>,
    /// Whether it was captured into a CUDA graph.
    pub captured: bool,
    /// Whether it runs on the copy engines, and so has no kernel.
    pub copy_engines: bool,
    /// The result with which NCCL refused it.
    pub error: Option<i32>,
}

/// A `cudaStream_t`, which is stored in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct StreamHandle(pub u64);

impl From<StreamHandle> for String {
    fn from(handle: StreamHandle) -> String {
        format!("{:#x}", handle.0)
    }
}

impl TryFrom<String> for StreamHandle {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<StreamHandle, ParseIntError> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(StreamHandle)
    }
}

/// Of a CUDA call, unless it is a [`StreamWait`](crate::stream_wait::StreamWait).
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CudaCallDetails {
    /// Whether it is the second row that Nsight Systems gives a call for its backtrace.
    pub backtrace: bool,
}

/// Of a range.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RangeDetails {
    domain: Option<String>,
    #[serde(rename = "async")]
    is_async: bool,
    mark: bool,
}

/// How a range lies among the others of its thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RangeForm {
    /// It was pushed and popped.
    Nested,
    /// It was started and ended by its id, so it need not nest.
    Async,
    /// It is one moment.
    Mark,
}

impl RangeDetails {
    /// The domain of the ranges that a framework makes for its operators.
    pub const OPERATOR: &str = "operator";
    /// That of the calls of Python functions.
    pub const PYTHON: &str = "python";
    /// That in which NCCL marks its own calls.
    const NCCL: &str = "NCCL";

    /// The default domain is empty.
    pub fn new(domain: &str, form: RangeForm) -> RangeDetails {
        RangeDetails {
            domain: (!domain.is_empty()).then(|| domain.into()),
            is_async: form == RangeForm::Async,
            mark: form == RangeForm::Mark,
        }
    }

    /// Whether it says what its thread is doing. NCCL's only repeat its calls, and an asynchronous one belongs
    /// to no thread.
    pub fn describes_thread(&self) -> bool {
        !self.is_async && self.domain.as_deref() != Some(Self::NCCL)
    }

    /// Whether a framework made it, and not the programmer.
    pub fn is_operator(&self) -> bool {
        self.domain.as_deref() == Some(Self::OPERATOR)
    }
}

/// Of the mark that ends a rank which was imported from a Flight Recorder dump.
#[derive(Serialize, Deserialize)]
pub struct DumpDetails {
    /// As for any range.
    pub domain: String,
    /// Likewise.
    pub mark: bool,
    /// The oldest operation that has not ended.
    #[serde(default)]
    pub open: Option<OpenOperation>,
}

impl DumpDetails {
    /// That of the mark.
    pub const NAME: &str = "Flight Recorder dump";
}

/// An operation that has not ended, beside what the other ranks' dumps say.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenOperation {
    /// As `nccl:all_reduce`.
    pub name: String,
    /// The description of its process group, or else the name.
    pub group: String,
    /// The file and line of Python that began it.
    pub line: Option<String>,
    /// Whether the whole group takes part.
    pub is_collective: bool,
    /// The ranks that have not got to it.
    pub awaited: Vec<u32>,
    /// Those that are past it.
    pub finished: Vec<u32>,
    /// Whether at least as many ranks have another operation, or another size, in its place.
    pub differs: bool,
}

/// Of an OpenACC event.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenaccDetails {
    /// What a launch starts.
    pub kernel: Option<String>,
    /// What any other event is about.
    pub variable: Option<String>,
    /// The number in its `async` clause.
    pub queue: Option<i64>,
    /// Whether the compiler added it.
    pub implicit: bool,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    fn assert_kept<Details: Serialize + DeserializeOwned>(json: &str) {
        assert_eq!(to_json(&serde_json::from_str::<Details>(json).unwrap()).unwrap(), json);
    }

    #[test]
    fn the_stored_form_is_read_and_written_back_to_the_letter() {
        assert_kept::<WorkDetails>(
            r#"{"grid":[8,1,1],"block":[32,1,1],"registers":0,"static_shared_bytes":0,"dynamic_shared_bytes":4,"graph":2,"times":"unknown","queued":0,"nccl":["Send"],"aborted":true}"#,
        );
        assert_kept::<WorkDetails>(
            r#"{"source":"device_static","destination":"unknown","source_device":0,"destination_device":1}"#,
        );
        assert_kept::<NcclCallDetails>(
            r#"{"count":0,"datatype":"float32","stream":"0x0","nccl_rank":0,"nccl_ranks":2,"captured":true,"copy_engines":true,"error":4}"#,
        );
        assert_kept::<RangeDetails>(r#"{"domain":"io","async":true}"#);
        assert_kept::<OpenaccDetails>(r#"{"variable":"a","queue":-1,"implicit":true}"#);
        assert_eq!(to_json(&RangeDetails::new("", RangeForm::Nested)), None);
    }
}
