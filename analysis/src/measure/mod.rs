//! The first stage: the window, and what can be read from each rank alone.

pub mod call_times;
pub mod counted;
pub mod differences;
pub mod efficiency;
pub mod excerpt;
pub mod files;
pub mod gpu;
pub mod groups;
pub mod hotspots;
pub mod iterations;
pub mod last_call;
pub mod listeners;
pub mod main_thread;
pub mod node_usage;
pub mod of_rank;
pub mod openacc;
pub mod placement;
pub mod polling;
pub mod python;
pub mod rank_pass;
pub mod rank_report;
pub mod rank_time;
pub mod resources;
pub mod shares;
pub mod threads;
pub mod window;
mod window_polls;
