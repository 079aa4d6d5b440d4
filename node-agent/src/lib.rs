//! What runs beside the ranks on each node: it drains their spools to a journal, samples them, measures the
//! node's clock against the others', and turns the journal into rank databases.

mod agent;
mod binaries;
pub mod build;
mod collector;
mod nvml;
mod pace;
pub mod pings;
mod sampling;
#[cfg(target_env = "gnu")]
mod statx;
mod witness;

pub use agent::{Options, run};
pub use collector::rescue;
