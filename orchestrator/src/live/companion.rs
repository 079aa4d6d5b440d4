//! The agent's side: starts the node's follower, and tells the agent how far the ranks may go past their budget.
//!
//! The follower is a process of its own, so that its priority, its memory and its failures are not the agent's.

use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use rankscope_node_agent::{Controls, say};
use rankscope_spool::clock;
use rankscope_spool::settings::{file_name_part, host_name};
use tempfile::TempDir;

use super::{Folder, OVER_BUDGET, STOPPED, THINNED, capture, follow, journal_lengths};
use crate::config::{GpuDetail, Profile};
use crate::launch::signals;
use crate::run_dir::RunDir;

const PERIOD: Duration = Duration::from_millis(500);
/// A job that is shorter than this starts no follower.
const DELAY: Duration = Duration::from_secs(3);
/// Past the budget, lending ends if a node's journals have grown by this much, or if so long has passed and some node
/// still cannot do without its own.
const MOST_DEBT_BYTES: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Companion {
    dir: RunDir,
    folder: Folder,
    profile: Profile,
    is_judge: bool,
    controls: Arc<Controls>,
    follower: Follower,
    /// When the job was first known to be over its budget, and the size of the node's journals then.
    over_budget: Option<(Instant, u64)>,
    capture: Option<capture::Request>,
}

enum Follower {
    NotYet,
    /// With the folder for its temporary files, which it cannot remove if it is killed.
    Running(Child, #[expect(dead_code, reason = "it is kept for its removal")] TempDir),
    Gone,
}

impl Companion {
    pub fn new(dir: RunDir, profile: Profile, is_judge: bool, controls: Arc<Controls>) -> Companion {
        let folder = Folder::of(&dir);
        // An agent that only saves what an earlier one left has no beginning to follow on from.
        let is_first = !folder.places(&file_name_part(&host_name())).slices.exists();
        (!is_first).then(|| folder.set(STOPPED));
        let may_follow = profile.live && is_first && !rankscope_spool::limits::has_few_processes();
        controls.may_lend.store(may_follow, Relaxed);
        let follower = if may_follow { Follower::NotYet } else { Follower::Gone };
        Companion { dir, folder, profile, is_judge, controls, follower, over_budget: None, capture: None }
    }

    /// Goes on until the sender is dropped. Returns whether the node's journals are for the merge to decide on.
    pub fn attend(mut self, until: &Receiver<()>) -> bool {
        let began = Instant::now();
        while until.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            self.look(began.elapsed() >= DELAY);
            self.look_for_capture();
        }
        self.look(false);
        if let Follower::Running(child, _) = &mut self.follower {
            let _ = match (self.over_budget, child.stdin.take()) {
                (Some(_), Some(mut orders)) => orders.write_all(follow::FINISH),
                _ => child.kill(),
            };
            let _ = child.wait();
        }
        self.over_budget.is_some() && self.profile.live
    }

    fn look(&mut self, is_due: bool) {
        if self.over_budget.is_none() {
            let is_here = self.controls.is_over_budget.load(Relaxed) && self.folder.set(OVER_BUDGET).is_ok();
            self.over_budget =
                (is_here || self.folder.has(OVER_BUDGET)).then(|| (Instant::now(), self.journal_bytes()));
        }
        match &mut self.follower {
            Follower::NotYet if is_due || self.over_budget.is_some() => {
                let failed = |error| say(&format!("no live analysis: {error:#}"));
                self.follower = self.start().map_err(failed).unwrap_or(Follower::Gone);
            }
            Follower::Running(child, _) => {
                if let Ok(Some(status)) = child.try_wait() {
                    let more =
                        if self.folder.has(THINNED) { ", and nothing watches for a hang now" } else { "" };
                    say(&format!("the live analysis has stopped ({status}){more}"));
                    self.follower = Follower::Gone;
                    let _ = self.folder.set(STOPPED);
                }
            }
            _ => {}
        }
        let mut may_lend = !matches!(self.follower, Follower::Gone);
        if let Some((since, bytes)) = self.over_budget {
            self.controls.is_over_budget.store(true, Relaxed);
            let is_thinned = self.controls.journal_bytes.load(Relaxed) > 0 || self.folder.has(THINNED);
            let journal_bytes =
                self.profile.size_budget_bytes.map_or(1 << 20, |it| (it / 256).clamp(16 << 10, 1 << 20));
            self.controls.journal_bytes.store(if is_thinned { journal_bytes } else { 0 }, Relaxed);
            may_lend &= !self.folder.has(STOPPED);
            may_lend &=
                (is_thinned || since.elapsed() < PATIENCE) && self.journal_bytes() < bytes + MOST_DEBT_BYTES;
        }
        self.controls.may_lend.store(may_lend, Relaxed);
    }

    fn start(&self) -> Result<Follower> {
        let scratch = tempfile::Builder::new().prefix("rankscope-").tempdir()?;
        let mut command = signals::second_self(&["follow", self.dir.text()]);
        command.args(self.is_judge.then_some("--judge")).arg("--scratch").arg(scratch.path());
        Ok(Follower::Running(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?, scratch))
    }

    fn journal_bytes(&self) -> u64 {
        journal_lengths(&self.dir, &file_name_part(&host_name())).into_values().sum()
    }

    fn look_for_capture(&mut self) {
        let latest = (self.profile.gpu == GpuDetail::Light).then(|| capture::latest(&self.dir)).flatten();
        if let Some(request) = latest.filter(|&request| self.capture.replace(request) != Some(request)) {
            // A rank hears of it with its next frame.
            let length_ns = u64::from(request.seconds) * 1_000_000_000 + rankscope_spool::FLUSH_PERIOD_NS;
            self.controls.capture_until_ns.fetch_max(clock::now_ns() + length_ns, Relaxed);
        }
    }
}
