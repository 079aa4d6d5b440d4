//! `rankscope capture`.

use std::path::PathBuf;

use anyhow::Result;

use crate::assemble::Life;
use crate::config::GpuDetail;
use crate::exit::refuse;
use crate::live::capture::{self, DEFAULT_SECONDS};
use crate::messages::note;
use crate::run_dir::{RunDir, Stage};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run directory of a job that runs with `--gpu light`
    dir: PathBuf,
    /// For how long, up to an hour
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SECONDS, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

pub fn execute(Arguments { dir, seconds }: Arguments) -> Result<()> {
    let dir = RunDir::open(&dir)?;
    let manifest = dir.manifest()?;
    match manifest.profile.gpu {
        _ if manifest.stage == Stage::Open || !manifest.profile.agent => {
            refuse!("this job has no agents to pass the request on. `rankscope run` and `submit` start them")
        }
        _ if manifest.stage != Stage::Running || !Life::of(&dir, &manifest).seems_running() => {
            refuse!("the job of {} is not running", dir.shown())
        }
        GpuDetail::All(true) => {
            refuse!("this job does not run with `--gpu light`, so there is no more to record")
        }
        GpuDetail::All(false) => refuse!("this job runs with `--gpu false`, so CUPTI is not loaded"),
        GpuDetail::Light => capture::ask(&dir, seconds)?,
    }
    note(format!(
        "all GPU work is recorded for {seconds} s, from within a second or two. `rankscope status {}` then says when",
        dir.quoted()
    ));
    Ok(())
}
