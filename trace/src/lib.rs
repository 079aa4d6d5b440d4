//! The event model, the rank and timeline databases, clock alignment and the merge.
//!
//! A [`RankWriter`] stores one process's events on its node's raw clock. [`merge`] joins rank
//! databases into a [`Timeline`], whose events are read on one aligned clock.
//!
//! What an event means is decided here, for every other crate: [`details`] has the types of its details, and
//! [`mpi_call`], [`gpu_call`] and [`communicating_kernel`] classify its name.

pub mod agent_frames;
pub mod clock;
pub mod communicating_kernel;
pub mod cpu;
pub mod crew;
pub mod details;
mod event;
pub mod gpu_call;
mod gpu_reading;
pub mod index_file;
pub mod launches;
pub mod matching;
mod members;
pub mod merge;
pub mod mpi_call;
pub mod nccl;
mod node_file;
pub mod pipeline;
mod prefetch;
mod process;
mod rank_file;
mod readings;
pub mod sketch;
mod skip;
pub mod slices;
pub mod spill_file;
pub mod sql;
mod storage;
pub mod stream_wait;
mod time;
pub mod timeline;
pub mod vocabulary;

pub use cpu::{Frame, FrameId, Sample, StackId, State};
pub use event::{CommunicatorId, Event, Kind, Operation, Peer, Phase, Role, StringId, Track};
pub use gpu_reading::{GpuReading, READING_COLUMNS, Throttle};
pub use members::Members;
pub use node_file::{NodeFile, NodeGpu, NodeWriter, Ping};
pub use prefetch::{prefetch, prefetch_all};
pub use process::{Communicator, Death, Ending, Gap, Gpu, Loss, ProcessInfo, Stop, Total};
pub use rank_file::{BlockSpan, Bookmark, EventId, RankFile, RankWriter};
pub use readings::{NODE_COLUMNS, NodeReading, RANK_COLUMNS, RankReading};
pub use skip::{Skip, Skipped, SkippedKernel};
pub use time::{NodeTime, RunTime, WallAnchor};
pub use timeline::Timeline;
