//! Turns what was recorded into rank databases, with a folder for each input.
//!
//! [`journal`] reads rankscope's own recordings. [`import`] reads other tools' files, and has what their
//! readers share.

mod flight_recorder;
mod gmon;
mod handle_history;
pub mod import;
pub mod journal;
mod kineto;
mod mpi_requests;
mod nsys;
mod nvprof;
mod source_lines;

use std::path::{Path, PathBuf};

/// The folder of a run's rank databases.
pub fn ranks_folder(run_dir: &Path) -> PathBuf {
    run_dir.join("ranks")
}

/// The folder of a run's node databases.
pub fn nodes_folder(run_dir: &Path) -> PathBuf {
    run_dir.join("nodes")
}
