//! A recording, and the events that its `fields` call for.

use std::fs::{self, File};
use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Lab, Run, repository};

/// The calls in the recordings that launch, copy, set or wait.
const CALLS: [&str; 11] = [
    "cuLaunchKernelEx",
    "cudaDeviceSynchronize",
    "cudaEventSynchronize",
    "cudaGraphLaunch",
    "cudaLaunchKernel",
    "cudaMemcpy",
    "cudaMemcpyAsync",
    "cudaMemset",
    "cudaMemsetAsync",
    "cudaStreamSynchronize",
    "cudaStreamWaitEvent",
];

/// A `CUpti_ActivitySynchronizationType`.
const STREAM_WAIT_EVENT: u32 = 2;

/// The kernels of the tour, as its source names them.
const KERNELS: [(&str, &str); 4] = [
    ("_ZN6solver4axpyIfEEvT_PKS1_PS1_i", "solver::axpy<float>"),
    ("_ZN6solver4axpyIdEEvT_PKS1_PS1_i", "solver::axpy<double>"),
    ("_Z4spinx", "spin"),
    ("_Z5emptyv", "empty"),
];

/// An event, with times that count from the rank's first event.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    start_ns: i64,
    end_ns: i64,
    kind: String,
    /// `None` for a kernel that is not the tour's.
    name: Option<String>,
    correlation: i64,
    stream: Option<i64>,
    bytes: Option<i64>,
    details: Option<String>,
}

pub struct Recording {
    /// Its name in the lab.
    pub file: String,
    records: Vec<Value>,
}

impl Recording {
    /// Puts a recording where the stand-in can read it.
    pub fn unpack(lab: &Lab, name: &str) -> Recording {
        let file = format!("{name}.jsonl");
        let packed = File::open(repository().join(format!("tests/fixtures/cupti/{file}.zst"))).unwrap();
        let text = String::from_utf8(zstd::decode_all(packed).unwrap()).unwrap();
        fs::write(lab.path(&file), &text).unwrap();
        Recording { file, records: text.lines().map(|line| serde_json::from_str(line).unwrap()).collect() }
    }

    /// From its first start to its last end.
    pub fn span(&self) -> Range<i64> {
        let times = |key| self.records.iter().filter_map(move |record| record["fields"][key].as_i64());
        times("start").min().unwrap()..times("end").max().unwrap()
    }

    pub fn length_ms(&self) -> i64 {
        (self.span().end - self.span().start) / 1_000_000 + 1
    }

    pub fn device(&self) -> &Value {
        self.fields_of("DEVICE").next().unwrap()
    }

    /// In order.
    pub fn kernel_starts(&self) -> Vec<i64> {
        let mut starts: Vec<_> =
            self.fields_of("CONCURRENT_KERNEL").map(|it| it["start"].as_i64().unwrap()).collect();
        starts.sort_unstable();
        starts
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.rows_without_waits();
        // The recordings have no records of events, so they do not say what a stream waits for.
        for wait in self.fields_of("SYNCHRONIZATION").filter(|it| it["type"] == STREAM_WAIT_EVENT) {
            let call = rows.iter_mut().find(|row| row.correlation == wait["correlationId"]).unwrap();
            call.details = Some(json!({"waiting_stream": wait["streamId"]}).to_string());
        }
        rows
    }

    pub fn rows_without_waits(&self) -> Vec<Row> {
        from_first_start(self.records.iter().filter_map(expected).collect())
    }

    fn fields_of(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.records.iter().filter(move |record| record["kind"] == kind).map(|record| &record["fields"])
    }
}

fn expected(record: &Value) -> Option<Row> {
    let fields = &record["fields"];
    let number = |key: &str| fields[key].as_i64().unwrap();
    let (kind, name, details) = match record["kind"].as_str().unwrap() {
        "CONCURRENT_KERNEL" => {
            let mut details = json!({
                "grid": [number("gridX"), number("gridY"), number("gridZ")],
                "block": [number("blockX"), number("blockY"), number("blockZ")],
                "registers": number("registersPerThread"),
                "static_shared_bytes": number("staticSharedMemory"),
                "dynamic_shared_bytes": number("dynamicSharedMemory"),
            });
            if number("graphId") != 0 {
                details["graph"] = number("graphId").into();
            }
            let name = KERNELS.iter().find(|(mangled, _)| fields["name"] == *mangled).map(|it| it.1);
            ("kernel", name, Some(details))
        }
        "MEMCPY" => {
            let name = match number("copyKind") {
                1 => "Memcpy HtoD",
                2 => "Memcpy DtoH",
                8 => "Memcpy DtoD",
                other => panic!("no recording has a copy of kind {other}"),
            };
            let memory = |key| ["pageable", "pinned", "device"][number(key) as usize - 1];
            (
                "memcpy",
                Some(name),
                Some(json!({"source": memory("srcKind"), "destination": memory("dstKind")})),
            )
        }
        "MEMSET" => ("memset", Some("Memset"), None),
        "RUNTIME" | "DRIVER" => {
            let name = fields["callbackName"].as_str()?.split('_').next().filter(|it| CALLS.contains(it))?;
            ("cuda_api", Some(name), None)
        }
        _ => return None,
    };
    Some(Row {
        start_ns: number("start"),
        end_ns: number("end"),
        kind: kind.into(),
        name: name.map(String::from),
        correlation: number("correlationId"),
        stream: fields["streamId"].as_i64(),
        bytes: fields["bytes"].as_i64(),
        details: details.map(|it| it.to_string()),
    })
}

/// The events of a run with one rank, as `rankscope sql` shows them.
pub fn rows_of(run: &Run) -> Vec<Row> {
    let row = |event: &Value| {
        let text = |key: &str| event[key].as_str().map(String::from);
        Row {
            start_ns: event["start_ns"].as_i64().unwrap(),
            end_ns: event["end_ns"].as_i64().unwrap(),
            kind: text("kind").unwrap(),
            name: text("name")
                .filter(|name| event["kind"] != "kernel" || KERNELS.iter().any(|it| it.1 == name)),
            correlation: event["correlation"].as_i64().unwrap(),
            stream: event["stream"].as_i64(),
            bytes: event["bytes"].as_i64(),
            details: text("details"),
        }
    };
    from_first_start(run.sql("SELECT * FROM events").iter().map(row).collect())
}

fn from_first_start(rows: Vec<Row>) -> Vec<Row> {
    let first = rows.iter().map(|row| row.start_ns).min().unwrap_or(0);
    rows.into_iter()
        .map(|row| Row { start_ns: row.start_ns - first, end_ns: row.end_ns - first, ..row })
        .collect()
}
