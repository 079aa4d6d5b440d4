//! What a trace says beside its events. It may say it before them or after.

use std::collections::BTreeMap;

use rankscope_trace::Gpu;
use serde_json::Value;

use super::json;

/// Kineto's names for a GPU's properties, and ours.
const PROPERTIES: [(&str, &str); 11] = [
    ("totalGlobalMem", "memory_bytes"),
    ("warpSize", "threads_per_warp"),
    ("numSms", "multiprocessors"),
    ("sharedMemPerMultiprocessor", "shared_bytes_per_multiprocessor"),
    ("maxSharedMemoryPerMultiProcessor", "shared_bytes_per_multiprocessor"),
    ("regsPerMultiprocessor", "registers_per_multiprocessor"),
    ("regsPerBlock", "registers_per_block"),
    ("sharedMemPerBlock", "shared_bytes_per_block"),
    ("maxThreadsPerBlock", "threads_per_block"),
    ("computeMajor", "compute_capability_major"),
    ("computeMinor", "compute_capability_minor"),
];

#[derive(Clone, Default)]
pub struct Header {
    /// Whether it has a key that only Kineto writes.
    pub is_kineto: bool,
    /// Whether it says that it is of AMD's GPUs.
    pub is_rocm: bool,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub host: Option<String>,
    /// What the events' times count from, since the Unix epoch. Before 2024 they count from that.
    pub base_ns: Option<i64>,
    /// The world ranks of each process group, by its name.
    pub groups: BTreeMap<String, Vec<u32>>,
    /// The names of those that have gloo for a backend.
    pub gloo_groups: Vec<String>,
    pub gpus: Vec<Gpu>,
}

impl Header {
    /// Takes in a member of the outer object.
    pub fn learn(&mut self, key: &[u8], value: &[u8]) {
        let parsed = || serde_json::from_slice::<Value>(value).unwrap_or_default();
        match key {
            b"schemaVersion" => {}
            b"roctracer_version" | b"rocprofiler-sdk_version" | b"hip_runtime_version" => self.is_rocm = true,
            b"baseTimeNanoseconds" => self.base_ns = json::integer(value),
            b"host_name" => self.host = Some(json::text(value).chars().take(255).collect()),
            b"deviceProperties" => self.gpus = items(&parsed()).take(1024).filter_map(gpu).collect(),
            b"distributedInfo" => {
                let info = parsed();
                (self.rank, self.ranks) = (small(&info["rank"]), small(&info["world_size"]));
                let group = |group: &Value| {
                    Some((
                        group["pg_name"].as_str()?.into(),
                        items(&group["ranks"]).filter_map(small).collect(),
                    ))
                };
                self.groups = items(&info["pg_config"]).filter_map(group).collect();
                let has_gloo =
                    |group: &&Value| group["backend_config"].as_str().is_some_and(|it| it.contains("gloo"));
                let names =
                    items(&info["pg_config"]).filter(has_gloo).filter_map(|it| it["pg_name"].as_str());
                self.gloo_groups = names.map(String::from).collect();
            }
            _ => return,
        }
        self.is_kineto = true;
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn small(number: &Value) -> Option<u32> {
    number.as_u64().map(|it| it.try_into().unwrap_or(u32::MAX))
}

fn gpu(device: &Value) -> Option<Gpu> {
    let known =
        PROPERTIES.iter().filter_map(|&(theirs, ours)| Some((ours.to_owned(), device[theirs].as_u64()?)));
    let threads = device["maxThreadsPerMultiprocessor"].as_u64().zip(device["warpSize"].as_u64());
    let warps = threads.and_then(|(threads, per_warp)| threads.checked_div(per_warp));
    let properties = known.chain(warps.map(|it| ("warps_per_multiprocessor".into(), it))).collect();
    let name = device["name"].as_str().unwrap_or_default().into();
    Some(Gpu { device: small(&device["id"])?, name, properties, ..Gpu::default() })
}
