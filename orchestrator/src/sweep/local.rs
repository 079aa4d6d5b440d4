//! Runs a night on this machine.

use std::collections::VecDeque;
use std::process::Stdio;

use anyhow::{Context, Result};
use rankscope_history::Lease;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::folders::NightDir;
use super::outcome::{self, Ending};
use super::tally::Tally;
use crate::{run_dir, runtime};

pub fn run(mut tally: Tally) -> Result<()> {
    // The same file even if a build has replaced the program since.
    let program =
        std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into());
    let runtime = runtime::get()?;
    let _context = runtime.enter();
    for is_warmup in [true, false] {
        let mut waiting: VecDeque<_> =
            tally.open().into_iter().filter(|it| it.1.is_warmup == is_warmup).collect();
        let mut running = JoinSet::new();
        while !running.is_empty() || !waiting.is_empty() {
            while running.len() < tally.schedule.parallel as usize
                && let Some((place, run)) = waiting.pop_front()
            {
                let mut command = Command::new(&program);
                command.arg("sweep-run").arg(tally.night.path()).arg(format!("--place={place}"));
                let mut child = command
                    .stdin(Stdio::null())
                    .stdout(Stdio::null())
                    .spawn()
                    .context("cannot start a run")?;
                running.spawn(async move { (place, run, child.wait().await) });
            }
            let (place, run, status) = runtime.block_on(running.join_next()).context("no run is left")??;
            let attempts = tally.update()?;
            match outcome::latest(run, &attempts) {
                _ if !tally.is_open(run) => {}
                Some(Ending::Disturbed(disturbance)) => tally.repeat(run, &disturbance),
                Some(ending) => match ending.failure() {
                    Some(why) => tally.fail(run, &why)?,
                    None => tally.interrupt(run, "it was stopped by a signal")?,
                },
                None => tally.interrupt(run, &format!("it left no outcome ({})", status?))?,
            }
            waiting.extend(tally.is_open(run).then_some((place, run)));
        }
    }
    Ok(())
}

/// Waits for the runs that a killed sweep left behind, which would disturb a new night's.
pub fn await_strays(night: &NightDir) -> Result<()> {
    let locks = night.file(".locks");
    run_dir::names(&locks).try_for_each(|name| Lease::acquire(&locks.join(name), |_| ()).map(drop))
}
