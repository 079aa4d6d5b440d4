//! What the tests share: a folder to work in, the tools that they need, and finished runs.

mod cgroup;
mod gpus;
mod lab;
mod needs;
mod run;
mod turn;

pub use cgroup::Cgroup;
pub use lab::{Lab, Mpi, Started, eventually};
pub(crate) use needs::require;
pub use needs::{Need, data, is_met, repository, tools};
pub use run::Run;
pub use turn::Turn;

/// Expands, in a lab's shell, to the process id of the agent that writes into `run`.
pub const AGENT_PID: &str = r"$(ls run/journals | sed -n 's/^agent\([0-9]*\)@.*/\1/p')";
