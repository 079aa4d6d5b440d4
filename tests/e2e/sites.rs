//! What real sites do that the test cluster does not do by itself: several clusters, a slow controller, NFS,
//! plugins, prologs, and nodes that cannot run rankscope.

mod agents;
mod clusters;
mod reading;
mod silence;
mod submitting;
mod sweeps;
mod wrapper;

use std::process::Output;

use crate::support::Lab;

/// What Slurm's commands say when the controller is too busy to answer.
const TIMED_OUT: &str = "error: Socket timed out on send/recv operation";

/// For a command line, to put the stand-ins of [`stand_in`] first on its path.
const SITE: &str = "PATH=$PWD/site:$PATH";

/// Writes a bash script to stand in for one of Slurm's commands. In it, `$real` is that command and `$lab` the folder.
fn stand_in(lab: &Lab, program: &str, script: &str) {
    let real = lab.ok(&format!("command -v {program}"));
    let head = format!("#!/bin/bash\nreal={} lab='{}'", real.trim(), lab.path("").display());
    lab.write(&format!("site/{program}"), &format!("{head}\n{script}\n"));
}

/// Its exit code, stdout and stderr.
fn parts(output: Output) -> (Option<i32>, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}
