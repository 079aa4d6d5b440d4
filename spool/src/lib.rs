//! Data in flight: the shared-memory rings that a process records into, and the append-only
//! journal that they are drained to.
//!
//! A process owns one [`Spool`]. Ring 0 holds [`Definition`]s, and every other ring holds the
//! records of one thread. A thread whose ring is full packs part of it into the spool's backlog.
//! A [`Drain`] copies what is new into a [`journal`], and frees the space
//! only once the write has succeeded.

mod bell;
pub mod budget;
pub mod capture;
pub mod clock;
mod definition;
mod directory;
mod drain;
pub mod dropped;
pub mod gloo;
pub mod gmon;
pub mod gpu;
pub mod journal;
mod lifeline;
pub mod limits;
mod mapping;
pub mod mpi;
pub mod nccl;
pub mod nvtx;
pub mod openacc;
mod pack;
pub mod preload;
mod process_key;
pub mod record;
mod ring;
mod room;
pub mod settings;
mod spool;
pub mod stack_text;
pub mod tracer;
pub mod unseen;
pub mod usage;

pub use bell::Bell;
pub use definition::{
    Communicator, Definition, Dependent, GpuDevice, Module, PYTHON_SITES, Process, RankRuns,
};
pub use directory::SpoolDirectory;
pub use drain::{Drain, FLUSH_PERIOD_NS, SUSPENSION_NS};
pub use pack::{Chunk, Unpacker};
pub use process_key::ProcessKey;
pub use ring::{POLL_KINDS, Unfinished};
pub use spool::Spool;
pub use spool::geometry::Geometry;
pub use spool::handover::Reception;
pub use spool::producer::Producer;
