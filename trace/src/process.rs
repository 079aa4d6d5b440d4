//! What a rank database says about its process, besides the events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CommunicatorId, Kind, Members, NodeTime, Skip, WallAnchor};

/// Who a process was, and how complete its data is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessInfo {
    /// Its node.
    pub host: String,
    /// For an imported file, whose `host` stands for that file alone: the machine that it was recorded on.
    pub machine: Option<String>,
    /// Its pid there.
    pub pid: u32,
    /// The program's name.
    pub command: String,
    /// Its rank, by MPI's answer or else the launcher's variables.
    pub rank: u32,
    /// How many ranks its launch has.
    pub ranks: u32,
    /// The same for all ranks of a launch. Launches that follow each other may share it.
    pub launch: String,
    /// The variables by which its launcher identified it.
    pub launcher: BTreeMap<String, String>,
    /// Whether it used any source. Otherwise only its lifetime is known.
    pub active: bool,
    /// The MPI library, if its calls were recorded.
    pub mpi_library: Option<String>,
    /// When the program was loaded.
    pub start: NodeTime,
    /// When its data ends.
    pub end: NodeTime,
    /// Why its data ends there.
    pub ending: Ending,
    /// What it passed to `exit`.
    pub exit_code: Option<u8>,
    /// What an agent saw of its end.
    pub death: Option<Death>,
    /// Its node's wall clock.
    pub wall: WallAnchor,
    /// Where events are missing.
    pub gaps: Vec<Gap>,
    /// The counts that were kept in those gaps.
    pub skips: Vec<Skip>,
    /// When it was stopped or frozen, in order and with no overlap.
    pub stops: Vec<Stop>,
    /// How often a second its cores got through the probe's fixed loop, on average.
    pub core_speed: Option<i64>,
    /// From here on there are only [`ProcessInfo::late_totals`], because the size budget was spent.
    pub detail_end: Option<NodeTime>,
    /// What happened after [`ProcessInfo::detail_end`], and in the gaps that were [thinned](Loss::Thinned).
    pub late_totals: Vec<Total>,
    /// When all of its GPU work was recorded in spite of light mode.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captures: Vec<[NodeTime; 2]>,
    /// The names that it gave its threads.
    pub thread_names: BTreeMap<u32, String>,
    /// The GPUs that it could see.
    pub gpus: Vec<Gpu>,
    /// What could not be recorded, and why.
    pub warnings: Vec<String>,
}

impl ProcessInfo {
    /// When its events begin. That is after its start if the first of them were given up.
    pub fn kept_from(&self) -> NodeTime {
        let is_first = |gap: &&Gap| gap.cause == Loss::Thinned && gap.start <= self.start;
        self.gaps.iter().find(is_first).map_or(self.start, |gap| gap.end.min(self.end))
    }
}

/// How a process's data ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It left through `exit`.
    #[default]
    Exited,
    /// It ended some other way, and all that it had recorded was saved.
    Killed,
    /// It was alive when last seen: it still runs, or its last moments were not saved.
    Open,
}

/// What an agent saw of a process's end. With neither a signal nor a code, it came too late for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Death<Time = NodeTime> {
    /// The process was not yet dead at this time.
    pub after: Time,
    /// It had begun to die by this.
    pub by: Time,
    /// The name of the signal that ended it.
    pub signal: Option<String>,
    /// Or its exit code.
    pub exit_code: Option<u8>,
    /// Whether the kernel killed for memory in its cgroup as it died.
    pub out_of_memory: Option<bool>,
    /// Whether the other ranks on its node were still unharmed; `None` if there were none, or nobody looked.
    pub is_alone: Option<bool>,
}

/// A stretch in which a process could not run, because a signal had stopped it or its cgroup was frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop<Time = NodeTime> {
    /// It was not yet stopped before this.
    pub start: Time,
    /// It could run again by this.
    pub end: Time,
}

/// A stretch in which events were lost, or not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap<Time = NodeTime> {
    /// No event before this was lost.
    pub start: Time,
    /// Nor any after this.
    pub end: Time,
    /// How many were; `None` if the data that would say is itself lost.
    pub events: Option<u64>,
    /// Why.
    pub cause: Loss,
}

impl<Time: Copy> Gap<Time> {
    /// One that has no length, and only counts events as lost.
    pub fn at(time: Time, events: u64, cause: Loss) -> Self {
        Gap { start: time, end: time, events: Some(events), cause }
    }

    /// A stretch that an imported trace does not cover.
    pub fn untraced(start: Time, end: Time) -> Self {
        Gap { start, end, events: Some(0), cause: Loss::Untraced }
    }
}

/// Why events were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// A ring was full.
    Overflow,
    /// Part of a journal cannot be read.
    Damage,
    /// CUPTI did not deliver them. MPI calls are not affected.
    Cupti,
    /// The probe had no ring for a thread, or failed. Nobody knows when.
    Probe,
    /// GPU work was not recorded outside the capture window. MPI, NCCL and NVTX calls were.
    Uncaptured,
    /// Another tool, such as `torch.profiler`, took CUPTI. MPI, NCCL and NVTX calls are not affected.
    OtherTool,
    /// GPU work never got its times: CUPTI still held them when the data ends, or the job was about to be
    /// cancelled. The kernels that communicate are there all the same.
    Untimed,
    /// The time between two windows of an imported trace.
    Untraced,
    /// An imported file ends too early.
    Truncated,
    /// An imported event has no times, or impossible ones. One that communicates is there with no length.
    Impossible,
    /// They were judged while the job ran, and given up to keep within the size budget. They were counted first.
    Thinned,
}

impl Loss {
    /// Whether only GPU work and CUDA calls are missing.
    pub fn is_of_gpu(self) -> bool {
        matches!(self, Loss::Cupti | Loss::Uncaptured | Loss::OtherTool | Loss::Untimed)
    }

    /// Whether everything that communicates is still there, if only to keep count.
    pub fn keeps_order(self) -> bool {
        matches!(self, Loss::Untimed | Loss::Impossible)
    }

    /// Whether they are missing by intent, so that no event counts as lost.
    pub fn is_pause(self) -> bool {
        matches!(self, Loss::Uncaptured | Loss::OtherTool | Loss::Untraced | Loss::Thinned)
    }
}

/// The sum of the events that share a kind and a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    /// Their kind.
    pub kind: Kind,
    /// Their name.
    pub name: String,
    /// How many there were.
    pub count: u64,
    /// How long they took.
    pub time_ns: u64,
}

/// A GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The number that tracks know it by.
    pub device: u32,
    /// What tells it from every other GPU.
    pub uuid: String,
    /// The model.
    pub name: String,
    /// In a timeline, the node that it is in.
    #[serde(default)]
    pub node: String,
    /// The version of its driver, where NVML gave it.
    #[serde(default)]
    pub driver: Option<String>,
    /// Sizes and limits.
    pub properties: BTreeMap<String, u64>,
}

/// A communicator. Within a rank database, a parent comes before its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    /// Its number.
    pub id: CommunicatorId,
    /// What all its members made it from, if anything.
    pub parent: CommunicatorId,
    /// What tells it from its siblings besides order and members.
    pub label: String,
    /// Its group.
    pub members: Members,
    /// The other group, if it is an intercommunicator.
    pub remote: Members,
}

impl Communicator {
    /// Whether it is NCCL's or gloo's, and not MPI's.
    pub fn is_of_training(&self) -> bool {
        ["nccl ", "gloo "].iter().any(|start| self.label.starts_with(start))
    }
}
