//! Questions for Slurm, and steps of our own. None needs accounting, which many sites turn off.

mod allocation;
mod cluster;
pub mod command;
mod job;
mod site;
pub mod step_environment;

pub use allocation::Allocation;
pub use cluster::Cluster;
pub use job::{JobState, SlurmJob};
pub use site::Site;
