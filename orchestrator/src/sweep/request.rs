//! What a sweep's file asks for at this moment.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::folders::SweepDir;
use super::schedule::{self, Schedule};
use crate::config::{self, Sweep};
use crate::slurm::Site;

pub struct Request {
    pub sweep: Sweep,
    /// The night that it would make.
    pub draft: Schedule,
    file: PathBuf,
    content: Option<Vec<u8>>,
    is_local: bool,
}

impl Request {
    /// `sweep` has just been read from `file`.
    pub fn new(file: &Path, sweep: Sweep, is_local: bool) -> Result<Request> {
        let content = content(file);
        let draft = Schedule::draft(&sweep, is_local, false)?;
        Ok(Request { sweep, draft, file: file.into(), content, is_local })
    }

    /// Reads the file again if it has changed, as by a build that pulls. A commit is to be run with its own file.
    pub fn refreshed(self) -> Result<Request> {
        if content(&self.file) == self.content {
            return Ok(self);
        }
        let sweep = config::load_sweep(&self.file)?;
        if sweep.name != self.sweep.name {
            bail!("the sweep's name has just changed to `{}`. Run the command again", sweep.name);
        }
        Request::new(&self.file, sweep, self.is_local)
    }

    /// Under cron, Slurm is often not on the path. The jobs must not then run on the login node, and be judged.
    pub fn check_place(&self, dir: &SweepDir) -> Result<()> {
        if self.is_local || self.draft.on_slurm || !schedule::may_want_slurm(&self.sweep) {
            return Ok(());
        }
        let queued = dir.nights().pop().filter(|night| night.schedule().is_ok_and(|it| it.on_slurm));
        match queued.filter(|_| !matches!(Site::ask(), Ok(Some(_)))) {
            Some(night) => bail!(
                "night {} ran through Slurm, and no Slurm answers now. Check PATH and SLURM_CONF. To run on this \
                 machine, add --local",
                night.number
            ),
            None => Ok(()),
        }
    }
}

/// `None` for a pipe, which can be read only once.
fn content(file: &Path) -> Option<Vec<u8>> {
    file.is_file().then(|| std::fs::read(file).ok()).flatten()
}
