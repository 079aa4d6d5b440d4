//! Starting a job with the probe in it and agents beside it, and staying with it to the end.

mod agents;
mod allocation_hook;
pub mod batch;
pub mod environment;
pub mod follow;
pub mod inheritance;
pub mod install;
mod job_gpus;
mod mpirun;
mod own_group;
pub mod plan;
pub mod rehearsal;
pub mod sbatch;
pub mod signals;
pub mod supervisor;
mod watchdog;
