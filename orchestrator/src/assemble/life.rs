//! Whether a job is still running, for someone other than its supervisor.

use std::path::Path;
use std::time::{Duration, Instant};

use rankscope_spool::journal;
use rankscope_spool::settings::host_name;

use super::contents;
use crate::run_dir::{Manifest, RunDir, Stage};
use crate::slurm::JobState;

/// With nobody watching a job, it counts as running while its journals are written this often.
const SIGN_OF_LIFE: Duration = Duration::from_secs(3);
/// Longer than a shared file system takes to show another node's writes.
const FILE_DELAY: Duration = Duration::from_secs(90);

#[derive(PartialEq)]
pub enum Life {
    Running,
    Ended,
    /// Nobody who would know can be asked.
    Unknown {
        seems_running: bool,
        why: String,
    },
}

impl Life {
    pub fn of(dir: &RunDir, manifest: &Manifest) -> Life {
        let running_if = |is_so| if is_so { Life::Running } else { Life::Ended };
        match (manifest.stage, &manifest.supervisor, dir.slurm_job(manifest)) {
            (Stage::Collecting | Stage::Done, ..) => Life::Ended,
            (Stage::Open, ..) => running_if(was_written_within(dir, SIGN_OF_LIFE)),
            (_, Some((host, pid)), _) if *host == host_name() => {
                running_if(Path::new(&format!("/proc/{pid}")).exists() || is_growing(dir))
            }
            (stage, _, Some(job)) => match job.state() {
                JobState::Pending(_) => running_if(stage == Stage::Queued && dir.inner_runs().is_empty()),
                JobState::Running | JobState::Ending => running_if(dir.inner_runs().is_empty()),
                // What is seen counts for more than the word of a Slurm that may be another cluster's.
                JobState::Gone => running_if(is_growing(dir)),
                JobState::Unknown(why) => {
                    Life::guessed(dir, stage, format!("Slurm did not answer for job {job} ({why})"))
                }
            },
            (stage, Some((host, _)), None) => Life::guessed(dir, stage, format!("it was started on {host}")),
            (_, None, None) => running_if(is_growing(dir)),
        }
    }

    fn guessed(dir: &RunDir, stage: Stage, why: String) -> Life {
        let is_waiting = stage == Stage::Queued && dir.inner_runs().is_empty();
        let is_recent = |(_, path): &(String, _)| is_younger(Path::new(path), FILE_DELAY);
        Life::Unknown { seems_running: is_waiting || journal::list(dir.path()).iter().any(is_recent), why }
    }

    pub fn seems_running(&self) -> bool {
        matches!(self, Life::Running | Life::Unknown { seems_running: true, .. })
    }

    /// What a report has to say of it.
    pub fn warning(&self) -> Option<String> {
        let Life::Unknown { why, .. } = self else { return None };
        Some(format!(
            "cannot tell whether the job is still running, because {why}. Its outcome goes by when it last wrote"
        ))
    }
}

fn is_younger(path: &Path, limit: Duration) -> bool {
    let modified = path.metadata().and_then(|it| it.modified());
    modified.is_ok_and(|time| !time.elapsed().is_ok_and(|age| age > limit))
}

fn was_written_within(dir: &RunDir, limit: Duration) -> bool {
    journal::list(dir.path())
        .iter()
        .any(|(_, path)| is_younger(path, limit) && rankscope_ingest::journal::has_live_process(path))
}

/// Watches, since journals that were written a moment ago may be those of a job that was killed a moment ago.
fn is_growing(dir: &RunDir) -> bool {
    let (before, began) = (contents::journals(dir), Instant::now());
    while began.elapsed() < SIGN_OF_LIFE && was_written_within(dir, SIGN_OF_LIFE) {
        std::thread::sleep(Duration::from_millis(200));
        if contents::journals(dir) != before {
            return was_written_within(dir, SIGN_OF_LIFE);
        }
    }
    false
}
