//! All that speaks to Slurm: queueing and following jobs, questions, and steps of our own. None needs accounting, which many sites turn off.

mod allocation;
pub mod allocation_hook;
pub mod batch;
mod cluster;
pub mod command;
pub mod follow;
mod job;
pub mod job_gpus;
pub mod queue;
pub mod rehearsal;
pub mod sbatch;
mod site;
pub mod step_environment;

pub use allocation::Allocation;
pub use cluster::Cluster;
pub use job::{JobState, SlurmJob};
pub use site::Site;
