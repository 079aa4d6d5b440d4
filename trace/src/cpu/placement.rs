//! Where a rank was allowed to run.

use serde::{Deserialize, Serialize};

/// CPUs by the kernel's numbers, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct CpuSet(pub Vec<u32>);

/// The most CPUs that Linux can be built for.
const MAX_CPUS: u32 = 8192;

impl CpuSet {
    /// Reads a list such as `0-3,8`, without the parts that make no sense.
    pub fn parse(list: &str) -> CpuSet {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPUS))
        };
        list.trim().split(',').filter_map(range).flatten().collect()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> CpuSet {
        CpuSet(cpus.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }
}

impl std::fmt::Display for CpuSet {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let spell = |run: &[u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        out.write_str(&self.0.chunk_by(|a, b| a + 1 == *b).map(spell).collect::<Vec<_>>().join(","))
    }
}

impl From<CpuSet> for String {
    fn from(set: CpuSet) -> String {
        set.to_string()
    }
}

impl From<String> for CpuSet {
    fn from(list: String) -> CpuSet {
        CpuSet::parse(&list)
    }
}

/// A rank's CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// Those that any of its threads may use.
    pub cpus: CpuSet,
    /// Their NUMA nodes. Empty if the kernel does not say.
    pub numa_nodes: Vec<u32>,
    /// How many CPUs the node has online.
    pub node_cpus: u32,
    /// Its threads, each as it was last seen.
    pub threads: Vec<ThreadPlacement>,
}

/// A thread's CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadPlacement {
    /// The kernel's id of it.
    pub thread: u32,
    /// The kernel's name for it.
    pub name: String,
    /// Those that it may use.
    pub cpus: CpuSet,
    /// How long it has run, by the scheduler's count.
    pub running_ns: Option<i64>,
    /// How long it has been ready to run and had no CPU.
    pub runnable_ns: Option<i64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_written_as_the_kernel_writes_it() {
        assert_eq!(CpuSet::parse("8,0-3,2,10-11\n").to_string(), "0-3,8,10-11");
        assert_eq!(CpuSet::parse("x,5,9-7,").0, [5]);
        assert_eq!(CpuSet::parse("0-4000000000").0.len(), 8193);
    }
}
