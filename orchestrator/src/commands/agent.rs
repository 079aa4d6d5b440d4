//! What runs on each node; see [`rankscope_node_agent`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rankscope_ingest::journal::{HostJournals, Removal};
use rankscope_node_agent::pings::Meeting;
use rankscope_node_agent::{Options, Outcome, say};
use rankscope_spool::settings::{file_name_part, host_name};

use crate::launch::signals;
use crate::live::companion::Companion;
use crate::run_dir::RunDir;
use crate::shell;
use crate::slurm::step_environment;

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    run_id: String,
    started_by: StartedBy,
    /// The number of the first agent of this launch.
    first_index: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum StartedBy {
    Alone,
    Srun,
    Mpirun,
}

pub fn execute(Arguments { run_dir, run_id, started_by, first_index }: Arguments) -> Result<()> {
    step_environment::restore();
    let (job_is_over, terminated) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    // Signals for the job reach all of its steps. Only SIGTERM says something to this one.
    for signal in signals::catchable() {
        signal_hook::flag::register(
            signal,
            if signal == libc::SIGTERM { terminated.clone() } else { Arc::default() },
        )?;
    }
    let number = |names: &[&str]| names.iter().find_map(|name| shell::number::<u32>(name));
    let (index, size) = match started_by {
        StartedBy::Alone => (None, None),
        StartedBy::Srun => (number(&["SLURM_PROCID"]), number(&["SLURM_NTASKS"])),
        StartedBy::Mpirun => {
            (number(&["OMPI_COMM_WORLD_RANK", "PMI_RANK"]), number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]))
        }
    };
    let meeting =
        Meeting { folder: Meeting::folder(&run_dir, &run_id), index: first_index + index.unwrap_or(0) };

    let (over, folder) = (job_is_over.clone(), meeting.folder.clone());
    thread::spawn(move || {
        // mpirun gives stdin to its first process alone.
        if started_by == StartedBy::Mpirun {
            while !Meeting::has_ended(&folder) {
                thread::sleep(Duration::from_millis(100));
            }
        } else {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        }
        over.store(true, Ordering::Relaxed);
    });
    let ready = || drop(super::print(format!("ready of {}\n", size.unwrap_or(1))));
    let dir = RunDir::at(&run_dir)?;
    let profile = dir.manifest().map(|manifest| manifest.profile).unwrap_or_default();
    let options =
        Options { run_dir, run_id, reads_gpus: profile.records_gpus(), controls: Arc::default(), meeting };
    let companion = Companion::new(dir, profile, options.meeting.index == 0, options.controls.clone());
    let (is_running, until) = std::sync::mpsc::channel();
    let companion = thread::Builder::new().spawn(move || companion.attend(&until));
    options.controls.may_lend.fetch_and(companion.is_ok(), Ordering::Relaxed);
    let outcome = rankscope_node_agent::run(&options, &job_is_over, &terminated, ready);
    drop(is_running);
    let (is_sliced, outcome) = (companion.is_ok_and(|thread| thread.join().unwrap_or(true)), outcome?);
    if !is_sliced {
        convert_own_journals(&options.run_dir, outcome);
    }
    Ok(())
}

/// In the agent's own process, which still has the executables that the sampler opened while the ranks ran.
fn convert_own_journals(run_dir: &Path, outcome: Outcome) {
    let removal = if outcome.have_all_ended { Removal::IfAllEnded } else { Removal::Never };
    let host = file_name_part(&host_name());
    for journals in HostJournals::list(run_dir).iter().filter(|journals| journals.host == host) {
        journals.convert(run_dir, removal).remove_journals().iter().for_each(|warning| say(warning));
    }
}
