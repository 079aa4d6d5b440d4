//! The rare records that give meaning to the frequent ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::{Header, Kind};

/// The sites of Python lines are numbered from here, where no code can lie.
pub const PYTHON_SITES: u64 = 1 << 62;

/// A fact about a process. It is in the journal no later than the records that refer to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    /// Always the first.
    Process(Process),
    /// The names of the MPI functions, by number. The polling functions come first.
    MpiFunctions(Vec<String>),
    /// MPI's answer to who this process is.
    MpiWorld {
        /// The rank in `MPI_COMM_WORLD`.
        rank: u32,
        /// The size of `MPI_COMM_WORLD`.
        size: u32,
        /// The first line of `MPI_Get_library_version`.
        library: String,
    },
    /// A handle stands for a new communicator from now on.
    Communicator(Communicator),
    /// A handle stands for a new window, file or persistent collective from now on.
    #[serde(alias = "window")]
    Dependent(Dependent),
    /// The handle of a communicator, a window or a file stands for nothing any more.
    Freed {
        /// When the call that freed it began.
        time_ns: u64,
        /// The handle.
        handle: u64,
    },
    /// A handle stands for an NCCL communicator from now on.
    NcclCommunicator {
        /// Before its first operation.
        time_ns: u64,
        /// Zero while it is being made.
        handle: u64,
        /// `None` if it was made by a call that was not seen.
        #[serde(rename = "seat")]
        membership: Option<crate::nccl::Membership>,
    },
    /// A handle stands for a process group of gloo's from now on.
    GlooGroup {
        /// Before its first operation.
        time_ns: u64,
        /// The handle.
        handle: u64,
        /// This process's place in it.
        membership: crate::nccl::Membership,
    },
    /// A line of Python that records give as their site.
    PythonSite {
        /// What they have in place of an address.
        site: u64,
        /// The function.
        function: String,
        /// Its file.
        file: String,
        /// The line.
        line: u32,
    },
    /// A loaded executable or library.
    Module(Module),
    /// A string that other records refer to by number.
    Text {
        /// Its number within the process.
        id: u32,
        /// The string.
        text: String,
    },
    /// A GPU that the process can see.
    Gpu(GpuDevice),
    /// The recording of GPU work, which is on at first, was switched.
    GpuTracing {
        /// When.
        time_ns: u64,
        /// To what.
        state: crate::gpu::Tracing,
    },
    /// Of the GPUs' work, only the kernels that communicate are recorded.
    GpuLight,
    /// In light mode, all GPU work is recorded from now on, or no longer.
    GpuCapture {
        /// When.
        time_ns: u64,
        /// Which of the two.
        is_on: bool,
    },
    /// A place that OpenACC records refer to by number.
    OpenaccPlace(crate::openacc::Place),
    /// The name that NVTX was given for a thread.
    ThreadName {
        /// The kernel's number for the thread.
        thread: u32,
        /// The name.
        name: String,
    },
    /// The process was stopped or frozen for most of this span.
    Stop {
        /// It was still running then.
        start_ns: u64,
        /// It was running again.
        end_ns: u64,
    },
    /// How often a second its threads would get through a fixed loop, on average so far.
    CoreSpeed(u64),
    /// The kernel's counts as the process exits, or as MPI has started or is about to end.
    Usage {
        /// When they were read.
        time_ns: u64,
        /// The most that it or any child has had resident.
        peak_memory_bytes: Option<u64>,
        /// Without what was set aside.
        files: Option<crate::usage::Transfers>,
    },
    /// What the process passed to `exit`, or returned from `main`.
    ExitCode(u8),
    /// Something that could not be recorded, and why, for the report.
    Warning(String),
}

/// Who a process is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// The node's name.
    pub host: String,
    /// The program's name, without its folder.
    pub command: String,
    /// When the program was loaded, on the raw clock.
    pub start_ns: u64,
    /// One instant on the raw clock and on the wall clock.
    pub raw_and_wall_ns: (u64, u64),
    /// Parent, grandparent and so on.
    pub ancestors: Vec<u32>,
    /// The variables by which launchers tell a rank who it is. No others are recorded.
    pub launcher: BTreeMap<String, String>,
    /// False for a launcher's task that has used no source.
    pub awake: bool,
    /// Whether the user wants its CPU time sampled.
    #[serde(default)]
    pub wants_samples: bool,
    /// The inode of the namespace in which its pid, its ancestors' and its threads' numbers hold.
    #[serde(default)]
    pub pid_namespace: Option<u64>,
    /// Whether it runs its parent's program: it was forked, or started by Python's `multiprocessing`.
    #[serde(default)]
    pub is_offshoot: bool,
}

/// A communicator, with what is needed to recognise it on the other ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    /// When the call that made it returned; zero for a predefined one.
    pub time_ns: u64,
    /// Its handle.
    pub handle: u64,
    /// The handle of the communicator that all its members made it from.
    pub parent: Option<u64>,
    /// What tells it from its siblings besides order and members: a name or a tag.
    pub label: String,
    /// The world ranks of its group and of its remote group, or `None` if they are the parent's.
    pub groups: Option<(RankRuns, RankRuns)>,
}

/// Something that all ranks of a communicator make together, and whose collectives have an order of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependent {
    /// When the call that made it returned; for a persistent collective, when that began.
    pub time_ns: u64,
    /// What parts call it.
    pub handle: u64,
    /// The handle of the communicator whose ranks it spans.
    pub communicator: u64,
    /// `window`, `file`, or the call that made a persistent collective.
    #[serde(default = "Dependent::earliest_label")]
    pub label: String,
}

impl Dependent {
    /// The journals that have no labels have only windows.
    fn earliest_label() -> String {
        "window".into()
    }
}

/// A list of ranks as (first, stride, count), which keeps a regular one short at any size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankRuns(pub Vec<(i32, i32, u32)>);

impl FromIterator<i32> for RankRuns {
    fn from_iter<I: IntoIterator<Item = i32>>(ranks: I) -> RankRuns {
        let mut runs: Vec<(i32, i32, u32)> = Vec::new();
        let mut last = 0;
        for rank in ranks {
            match runs.last_mut() {
                Some((_, stride, count)) if *count == 1 || rank - last == *stride => {
                    *stride = rank - last;
                    *count += 1;
                }
                _ => runs.push((rank, 1, 1)),
            }
            last = rank;
        }
        RankRuns(runs)
    }
}

/// Code in the process's address space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Its file.
    pub path: String,
    /// What the loader added to the addresses in that file.
    pub bias: u64,
    /// The first address that it occupies.
    pub start: u64,
    /// The first address after it.
    pub end: u64,
}

impl Module {
    /// Whether an address lies in it.
    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Its file's name, without the folder.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A GPU. Its `device` number holds within the process only; its UUID holds everywhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuDevice {
    /// The number that the process's GPU records carry.
    pub device: u32,
    /// As `nvidia-smi -L` prints it.
    pub uuid: String,
    /// The model.
    pub name: String,
    /// Sizes and limits, such as `multiprocessors` and `memory_bytes`.
    pub properties: BTreeMap<String, u64>,
}

impl Definition {
    /// The definition as a record.
    pub fn to_record(&self) -> Vec<u64> {
        let mut json = serde_json::to_vec(self).unwrap_or_default();
        json.resize(json.len().next_multiple_of(8), b' ');
        let words = json.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        std::iter::once(Header::new(Kind::Definition, 0, 1 + json.len() / 8).0).chain(words).collect()
    }

    /// `None` if the record is damaged, or is of a kind that this version does not know.
    pub fn from_record(record: &[u64]) -> Option<Definition> {
        let json: Vec<u8> = record.get(1..)?.iter().flat_map(|word| word.to_le_bytes()).collect();
        serde_json::from_slice(&json).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_of_an_earlier_journal_is_read() {
        let read = serde_json::from_str(r#"{"window":{"time_ns":1,"handle":2,"communicator":3}}"#);
        let window = Dependent { time_ns: 1, handle: 2, communicator: 3, label: "window".into() };
        assert_eq!(read.ok(), Some(Definition::Dependent(window)));
    }

    #[test]
    fn a_regular_group_is_one_run_and_an_irregular_one_keeps_its_order() {
        assert_eq!((0..100_000).step_by(4).collect::<RankRuns>().0, [(0, 4, 25_000)]);
        assert_eq!(
            [7, 5, 3, 0, 1, 9].into_iter().collect::<RankRuns>().0,
            [(7, -2, 3), (0, 1, 2), (9, 1, 1)]
        );
    }
}
