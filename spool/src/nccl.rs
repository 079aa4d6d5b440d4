//! Records of NCCL calls. Each call leaves two: one on entry, so that a call that never returns
//! shows, and one on return. NCCL's profiler plugin adds what became of the calls.
//!
//! | Detail | Words after the header |
//! |---|---|
//! | 2 × function | start twice, call site, communicator, stream, count, `datatype:peer`, `graph:grouped` |
//! | 2 × function + 1 | start, end, result |
//! | 1020, a [`Launch`] | time twice, communicator |
//! | 1022, a [`Task`] | time twice, call, plan, peer |

use serde::{Deserialize, Serialize};

use crate::record::{Header, Kind};

/// The library beside the probe through which NCCL finds the probe's profiler plugin.
pub const PLUGIN_FILE: &str = "librankscope-nccl.so";

/// `ncclSuccess`.
pub const SUCCESS: i32 = 0;
/// `ncclInProgress`: a non-blocking communicator goes on with the call on a thread of its own.
pub const IN_PROGRESS: i32 = 7;
/// The [`Entry::graph`] of a call that was captured in a graph whose number is not known.
pub const UNKNOWN_GRAPH: u32 = u32::MAX;
/// The [`Entry::peer`] of a send or a receive whose peer only its [`Task`] will tell.
pub const UNKNOWN_PEER: i32 = -1;
/// The [`Task::plan`] of a collective that the copy engines carry out, with no kernel.
pub const COPY_ENGINES: u64 = 0;

/// Both are even, since the size budget counts each odd detail as a call.
const LAUNCH: u16 = 1020;
const TASK: u16 = 1022;

macro_rules! functions {
    ($($name:ident)*) => {
        /// A function that is recorded, without the `nccl` in its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "named as in nccl.h")]
        pub enum Function { $($name),* }

        impl Function {
            /// All of them, by number.
            pub const ALL: &[Function] = &[$(Function::$name),*];

            /// As in `nccl.h`.
            pub fn name(self) -> &'static str {
                [$(concat!("nccl", stringify!($name))),*][self as usize]
            }
        }
    };
}

functions! {
    AllReduce AllGather ReduceScatter Broadcast Bcast Reduce AlltoAll Gather Scatter Send Recv
    AllReduceConfig AllGatherConfig ReduceScatterConfig BroadcastConfig ReduceConfig AlltoAllConfig
    GatherConfig ScatterConfig
    GroupStart GroupEnd GroupSimulateEnd
    CommInitRank CommInitRankConfig CommInitRankScalable CommInitAll CommSplit CommShrink
    CommFinalize CommDestroy CommAbort
}

/// A rank's place in a communicator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The same on all the communicator's ranks, and on no others.
    pub label: String,
    /// The rank, as NCCL counts.
    pub rank: u32,
    /// How many there are.
    pub size: u32,
    /// The process's own number for the rank's GPU, once the communicator can be asked.
    pub device: Option<u32>,
    /// Where it is known: NCCL launches a group's communicators in ascending order of this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_order: Option<u64>,
}

/// A call as it begins. Arguments that its function lacks are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What was called.
    pub function: Function,
    /// When. No two collectives, sends or receives of a process have the same.
    pub start_ns: u64,
    /// The return address, or zero if only the plugin saw the call.
    pub site: u64,
    /// The communicator's handle.
    pub communicator: u64,
    /// The stream's handle.
    pub stream: u64,
    /// The number of elements, as the function counts them.
    pub count: u64,
    /// An `ncclDataType_t`.
    pub datatype: i32,
    /// The other end or the root, as NCCL counts.
    pub peer: i32,
    /// CUPTI's number for the graph that the stream is being captured in, or zero.
    pub graph: u32,
    /// Whether the call only adds to a group, whose end does the work.
    pub is_grouped: bool,
}

/// NCCL is about to launch a kernel on this thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// When.
    pub time_ns: u64,
    /// The handle of the kernel's communicator.
    pub communicator: u64,
}

/// NCCL has put a call into a plan, which is its word for the work of one kernel. It may say so on any
/// thread, shortly before the launch or long after it, and again at each launch of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// When.
    pub time_ns: u64,
    /// The start of the call.
    pub call: u64,
    /// The time of the plan's [`Launch`] if the plan was reported straight after it. Otherwise the time
    /// of the report, or [`COPY_ENGINES`].
    pub plan: u64,
    /// The other end of a send or a receive, as NCCL counts.
    pub peer: i32,
}

/// One record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// A call begins.
    Entry(Entry),
    /// It returns.
    Return {
        /// That of its entry.
        start_ns: u64,
        /// When it returned.
        end_ns: u64,
        /// An `ncclResult_t`.
        result: i32,
    },
    /// A kernel follows.
    Launch(Launch),
    /// Which kernel a call is in.
    Task(Task),
}

impl Entry {
    /// A call with no arguments.
    #[inline]
    pub fn of(function: Function, site: u64) -> Entry {
        let (start_ns, communicator, stream, count, datatype, peer, graph, is_grouped) = Default::default();
        Entry { function, start_ns, site, communicator, stream, count, datatype, peer, graph, is_grouped }
    }

    /// As it lies in a ring.
    #[inline]
    pub fn to_record(&self) -> [u64; 9] {
        [
            Header::new(Kind::Nccl, 2 * self.function as u16, 9).0,
            self.start_ns,
            self.start_ns,
            self.site,
            self.communicator,
            self.stream,
            self.count,
            u64::from(self.peer as u32) << 32 | u64::from(self.datatype as u32),
            u64::from(self.is_grouped) << 32 | u64::from(self.graph),
        ]
    }

    /// The record of its return.
    #[inline]
    pub fn to_return(&self, end_ns: u64, result: i32) -> [u64; 4] {
        let header = Header::new(Kind::Nccl, 2 * self.function as u16 + 1, 4).0;
        [header, self.start_ns, end_ns, u64::from(result as u32)]
    }
}

impl Launch {
    /// As it lies in a ring.
    #[inline]
    pub fn to_record(&self) -> [u64; 4] {
        [Header::new(Kind::Nccl, LAUNCH, 4).0, self.time_ns, self.time_ns, self.communicator]
    }
}

impl Task {
    /// As it lies in a ring.
    #[inline]
    pub fn to_record(&self) -> [u64; 6] {
        let Task { time_ns, call, plan, peer } = *self;
        [Header::new(Kind::Nccl, TASK, 6).0, time_ns, time_ns, call, plan, u64::from(peer as u32)]
    }
}

impl Record {
    /// `None` if the words are damaged, or hold something that this version does not know.
    pub fn read(words: &[u64]) -> Option<Record> {
        match (Header(*words.first()?).detail(), &words[1..]) {
            (LAUNCH, &[time_ns, _, communicator]) => Some(Record::Launch(Launch { time_ns, communicator })),
            (TASK, &[time_ns, _, call, plan, peer]) => {
                Some(Record::Task(Task { time_ns, call, plan, peer: peer as i32 }))
            }
            (detail, body) => Record::of_call(detail.into(), body),
        }
    }

    fn of_call(detail: usize, body: &[u64]) -> Option<Record> {
        let function = *Function::ALL.get(detail / 2)?;
        match (detail % 2, body) {
            (0, &[start_ns, _, site, communicator, stream, count, what, how]) => Some(Record::Entry(Entry {
                function,
                start_ns,
                site,
                communicator,
                stream,
                count,
                datatype: what as i32,
                peer: (what >> 32) as i32,
                graph: how as u32,
                is_grouped: how >> 32 != 0,
            })),
            (1, &[start_ns, end_ns, result]) => {
                Some(Record::Return { start_ns, end_ns, result: result as i32 })
            }
            _ => None,
        }
    }
}
