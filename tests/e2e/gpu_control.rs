//! When GPU work is recorded and what else is known of the GPUs, on the scripted GPU of `tests/stand_ins/gpu_script`.

mod capture;
mod doctor;
mod light;
mod nvml;
mod other_tools;
mod stuck;
mod visit;

use crate::support::Run;

/// What the loader needs to find the stand-ins for NVML and the driver.
const WITH_DRIVER: &str = "LD_LIBRARY_PATH=$PWD/bin";

/// Each kernel's name, in order of start.
fn kernels(run: &Run) -> String {
    run.rows("SELECT name FROM events WHERE kind = 'kernel' ORDER BY start_ns").join(" ")
}

/// The cause of each gap of rank 0.
fn gaps(run: &Run) -> Vec<String> {
    run.rows("SELECT value ->> 'cause' FROM ranks, json_each(gaps) WHERE rank = 0")
}
