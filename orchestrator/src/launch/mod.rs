//! Starting a job with the probe in it and agents beside it, and staying with it to the end.

mod agents;
pub mod environment;
pub mod inheritance;
pub mod install;
mod mpirun;
mod own_group;
pub mod plan;
pub mod signals;
pub mod supervisor;
mod watchdog;
