//! What `/proc` and `/sys` say about processes and the node. Anything may be gone by the time it is read.

use std::fs;

use rankscope_trace::cpu::CpuSet;

use crate::kernel_file::text;

/// Executable memory.
#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Where in the file it begins.
    pub offset: u64,
    pub path: String,
}

/// One of a thread's files.
pub fn of_thread(pid: u32, thread: u32, name: &str) -> Option<String> {
    text(format!("/proc/{pid}/task/{thread}/{name}"))
}

pub fn kernel_setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A living thread's name and the letter of its state.
pub fn name_and_state(pid: u32, thread: u32) -> Option<(String, char)> {
    let stat = of_thread(pid, thread, "stat")?;
    // The name may itself hold brackets and spaces.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.into(), rest.chars().next().filter(|state| !"ZX".contains(*state))?))
}

/// The whole numbers in one of a thread's files.
pub fn numbers(pid: u32, thread: u32, name: &str) -> Vec<i64> {
    of_thread(pid, thread, name)
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|it| it.parse().ok())
        .collect()
}

/// The value of one line of a thread's `status`.
pub fn status(pid: u32, thread: u32, name: &str) -> Option<String> {
    let status = of_thread(pid, thread, "status")?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

pub fn allowed_cpus(pid: u32, thread: u32) -> Option<CpuSet> {
    status(pid, thread, "Cpus_allowed_list").as_deref().map(CpuSet::parse)
}

pub fn online_cpus() -> usize {
    text("/sys/devices/system/cpu/online").map_or(1, |list| CpuSet::parse(&list).0.len())
}

/// Each NUMA node with its CPUs.
pub fn numa_nodes() -> Vec<(u32, CpuSet)> {
    let nodes = CpuSet::parse(&text("/sys/devices/system/node/online").unwrap_or_default());
    let cpus =
        |node| Some((node, CpuSet::parse(&text(format!("/sys/devices/system/node/node{node}/cpulist"))?)));
    nodes.0.into_iter().filter_map(cpus).collect()
}

pub fn maps(pid: u32) -> Option<String> {
    text(format!("/proc/{pid}/maps"))
}

/// The executable mappings among [`maps`].
pub fn code_in(maps: &str) -> impl Iterator<Item = Mapping> + '_ {
    maps.lines().filter_map(|line| {
        let &[range, access, offset, _, _, path] = &line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| access.contains('x'))?;
        let [start, end, offset] = [start, end, offset].map(|it| u64::from_str_radix(it, 16).ok());
        Some(Mapping { start: start?, end: end?, offset: offset?, path: path.trim_start().into() })
    })
}

/// What a time namespace adds to our raw clock. The kernel does not add it to perf's times.
pub fn clock_offset_ns() -> i64 {
    let offsets = text("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    line.split_whitespace().zip([1_000_000_000, 1]).map(|(count, ns)| count.parse().unwrap_or(0) * ns).sum()
}
