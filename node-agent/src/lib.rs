//! What runs beside the ranks on each node: it drains their spools to a journal, samples them, and
//! measures the node's clock against the others'.

mod agent;
mod cgroup;
mod collector;
mod controls;
mod gauges;
mod kernel_file;
mod node_log;
mod nvml;
mod pace;
pub mod pings;
mod sampling;
#[cfg(target_env = "gnu")]
mod statx;
mod witness;

pub use agent::{Options, Outcome, run};
pub use collector::rescue;
pub use controls::Controls;
pub use node_log::say;
pub use sampling::container::pid_of_owner;
