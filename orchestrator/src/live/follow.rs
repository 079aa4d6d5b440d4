//! The life of a node's follower, which on the first node has the judge beside it.

use std::io::Read;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rankscope_ingest::journal::Follower;
use rankscope_node_agent::say;
use rankscope_spool::clock;
use rankscope_spool::settings::{file_name_part, host_name};

use super::judge::Judge;
use super::limits::{Limits, MOST_RANKS};
use super::pace::Pace;
use super::{COVERED, Folder, OVER_BUDGET, PUBLISHED, STOPPED, THINNED, journal_lengths};
use crate::run_dir::{self, Manifest, RunDir};

/// On stdin: the journals are complete, and all of them are to be read. Without it, the agent has died.
pub const FINISH: &[u8] = b"finish";
const NICENESS: i32 = 10;
/// How often the journals are looked at under a size budget, and the other nodes' slices when they are late.
const QUICK: Duration = Duration::from_millis(250);
/// Enough CPU time for the slice that comes before a window.
const PARDON: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    run_dir: PathBuf,
    #[arg(long)]
    judge: bool,
    /// A folder for temporary files.
    #[arg(long)]
    scratch: PathBuf,
}

/// What the two threads share.
struct Shared {
    folder: Folder,
    pace: Mutex<Pace>,
    is_over: Mutex<bool>,
    ended: Condvar,
}

pub fn execute(Arguments { run_dir, judge, scratch }: Arguments) -> Result<()> {
    let _ = rustix::process::nice(NICENESS);
    // If memory runs out, the kernel kills this before any rank.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = tempfile::env::override_temp_dir(&scratch);
    let dir = RunDir::at(&run_dir)?;
    let manifest = dir.manifest()?;
    let (pace, (is_over, ended)) = (Mutex::new(Pace::new()), Default::default());
    let shared: &Shared = Box::leak(Box::new(Shared { folder: Folder::of(&dir), pace, is_over, ended }));
    std::thread::Builder::new().spawn(move || {
        let mut order = Vec::new();
        let _ = std::io::stdin().read_to_end(&mut order);
        (order != FINISH && shared.folder.0.exists()).then(|| shared.folder.set(STOPPED));
        if order != FINISH && !shared.folder.has(OVER_BUDGET) {
            let _ = std::fs::remove_dir_all(scratch);
            std::process::exit(0);
        }
        *shared.is_over.lock().unwrap_or_else(PoisonError::into_inner) = true;
        shared.ended.notify_all();
    })?;
    let (dir, manifest, (news, heard)) = (&dir, &manifest, mpsc::channel());
    std::thread::scope(|scope| {
        if judge {
            std::thread::Builder::new()
                .spawn_scoped(scope, move || judge_all(dir, manifest, shared, &heard))?;
        }
        follow(dir, manifest, shared, news)
    })
}

impl Shared {
    /// Returns whether the job is over, which ends the sleep.
    fn sleep(&self, length: Duration) -> bool {
        let is_over = self.is_over.lock().unwrap_or_else(PoisonError::into_inner);
        *self.ended.wait_timeout_while(is_over, length, |it| !*it).unwrap_or_else(PoisonError::into_inner).0
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until there is CPU time to use. Returns whether the job is over, so that all of it is free.
    fn await_turn(&self) -> bool {
        let allows_work = || self.pace().allows_work(self.folder.has(OVER_BUDGET));
        while !allows_work() && !self.sleep(4 * QUICK) {}
        self.sleep(Duration::ZERO)
    }
}

/// Says an error unless it was the last one too.
fn complain(last: &mut String, result: Result<()>) {
    let text = result.err().map(|error| format!("the live analysis: {error:#}"));
    text.filter(|text| std::mem::replace(last, text.clone()) != *text).inspect(|text| say(text));
}

fn follow(dir: &RunDir, manifest: &Manifest, shared: &Shared, news: Sender<()>) -> Result<()> {
    let (host, folder) = (file_name_part(&host_name()), &shared.folder);
    let published = folder.places(&host).slices.join(PUBLISHED);
    let (mut follower, mut complaint) =
        (Follower::new(dir.path(), &host, folder.places(&host))?, String::new());
    loop {
        let limits = Limits::new(manifest.profile.size_budget_bytes, follower.ranks());
        // Nodes that cut at the same moment keep each other waiting least.
        let period_ns = limits.period_ns() as u64;
        let due = Instant::now() + Duration::from_nanos(period_ns - clock::wall_ns() % period_ns);
        let step = manifest.profile.size_budget_bytes.map_or(limits.period(), |_| QUICK);
        let is_crowded =
            |follower: &mut Follower| folder.has(OVER_BUDGET) && follower.collect() >= limits.slice_bytes();
        while !shared.sleep(step.min(due.saturating_duration_since(Instant::now())))
            && Instant::now() < due
            && !is_crowded(&mut follower)
        {}

        let is_last = shared.await_turn();
        let lengths = is_last.then(|| journal_lengths(dir, &host));
        let mut has_more = follower.collect() > 0 || is_last;
        while has_more {
            let (began, is_over_budget) = (Instant::now(), folder.has(OVER_BUDGET));
            let mut round = || {
                let most = (limits.slice_bytes(), period_ns + period_ns / 2);
                has_more = false;
                while !has_more && follower.slice(most, is_last, is_over_budget)? {
                    has_more = began.elapsed() > limits.period();
                }
                run_dir::write_json(&published, &follower.publish(is_last && !has_more)?)?;
                if let Some(lengths) = lengths.as_ref().filter(|_| !has_more) {
                    run_dir::write_json(&published.with_file_name(COVERED), lengths)?;
                }
                if folder.has(THINNED) {
                    follower.remove_spent_journals();
                }
                Ok(())
            };
            complain(&mut complaint, round());
            ensure!(
                follower.ranks() <= MOST_RANKS,
                "there is no live analysis of more than {MOST_RANKS} ranks"
            );
            shared.pace().refund(std::mem::take(&mut follower.spared));
            let _ = news.send(());
            has_more.then(|| shared.await_turn());
        }
        if is_last {
            return Ok(());
        }
    }
}

/// The merge judges what is left when the job is over.
fn judge_all(dir: &RunDir, manifest: &Manifest, shared: &Shared, news: &Receiver<()>) {
    let (mut judge, mut complaint) = (Judge::live(dir, manifest), String::new());
    // This node may have no rank, or one that has stopped.
    while let heard @ (Ok(()) | Err(mpsc::RecvTimeoutError::Timeout)) = news.recv_timeout(8 * QUICK) {
        let mut has_news = heard.is_ok();
        let deadline = Instant::now() + judge.period();
        while judge.awaits_a_host() && Instant::now() < deadline && !shared.sleep(QUICK) {}
        while judge.has_work() {
            let is_short_of_cpu = !shared.pace().allows_work(shared.folder.has(OVER_BUDGET));
            // A follower that has had its turn has used the time up, and would always come first.
            if shared.sleep(Duration::ZERO) || !has_news && shared.await_turn() {
                break;
            }
            complain(&mut complaint, judge.look(is_short_of_cpu));
            judge.has_a_suspicion().then(|| shared.pace().pardon(PARDON));
            has_news = false;
        }
    }
    complain(&mut complaint, judge.save());
}
