//! Data in flight: the shared-memory rings that a process records into, and the append-only
//! journal that they are drained to.
//!
//! A process owns one [`Spool`]. Ring 0 holds [`Definition`]s, and every other ring holds the
//! records of one thread. A thread whose ring is full packs part of it into the spool's backlog.
//! A [`Drain`] copies what is new into a [`journal`], and frees the space
//! only once the write has succeeded.

mod backlog;
pub mod budget;
pub mod capture;
pub mod clock;
mod definition;
mod directory;
mod drain;
pub mod dropped;
mod geometry;
pub mod gmon;
pub mod gpu;
mod handover;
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
mod producer;
pub mod record;
mod ring;
mod room;
pub mod settings;
mod spool;
pub mod stack_text;
pub mod unseen;

pub use definition::{Communicator, Definition, GpuDevice, Module, Process, RankRuns};
pub use directory::SpoolDirectory;
pub use drain::{Drain, FLUSH_PERIOD_NS, SUSPENSION_NS};
pub use geometry::Geometry;
pub use handover::Reception;
pub use pack::{Chunk, Unpacker};
pub use producer::Producer;
pub use ring::{POLL_KINDS, Unfinished};
pub use spool::{ProcessKey, Spool};
