//! Watches a running job's journals: for how much room they take, and for ranks that are stuck.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankscope_spool::{SUSPENSION_NS, budget, journal};
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::signals;
use crate::config::Profile;
use crate::run_dir::{self, RunDir};
use crate::runtime;

const PERIOD: Duration = Duration::from_millis(500);
/// With only the size to watch. A rank may need this core.
const SIZE_PERIOD: Duration = Duration::from_millis(1500);
/// At the timeout, the probes of a job that is to be cancelled force their last GPU records out of CUPTI.
/// This is the time that they get for it.
const NOTICE_NS: u64 = 1_000_000_000;

/// Says where the ranks are, once for each time that they get stuck. Ends when nobody listens.
pub async fn watch(dir: RunDir, profile: Profile, hangs: UnboundedSender<String>) {
    let has_budget = profile.size_budget_bytes.is_some();
    let notice_ns = if profile.cancel_on_hang { NOTICE_NS } else { 0 };
    let limit_ns = profile.hang_timeout_s.map(|seconds| ((seconds * 1e9) as u64).saturating_add(notice_ns));
    let hang_watch = Arc::new(Mutex::new(limit_ns.map(HangWatch::new)));
    if !has_budget && limit_ns.is_none() {
        return;
    }
    let (period, mut asleep) = (if limit_ns.is_some() { PERIOD } else { SIZE_PERIOD }, Instant::now());
    while tokio::time::timeout(period, hangs.closed()).await.is_err() {
        let (dir, mut hang_watch) = (dir.clone(), hang_watch.clone().lock_owned().await);
        hang_watch.iter_mut().for_each(|watch| watch.note_sleep(asleep.elapsed()));
        // A file system that stalls must not hold up the job's signals.
        let look = runtime::on_thread(move || {
            if has_budget {
                publish_size(&dir);
            }
            hang_watch.as_mut()?.check(&dir)
        });
        if let Ok(Some(hang)) = look.await {
            let _ = hangs.send(hang);
        }
        asleep = Instant::now();
    }
}

/// Lets the ranks of a later step share what the earlier ones have left of the budget.
fn publish_size(dir: &RunDir) {
    let bytes: u64 = dir.journal_lengths().sum();
    let _ = run_dir::replace(&budget::spent_file(dir.path()), bytes.to_string().as_bytes());
}

struct HangWatch {
    limit_ns: u64,
    /// How far each journal has been read.
    offsets: BTreeMap<PathBuf, u64>,
    is_reported: bool,
    last_suspicion: Instant,
    next_look: Instant,
}

impl HangWatch {
    fn new(limit_ns: u64) -> HangWatch {
        let now = Instant::now();
        HangWatch {
            limit_ns,
            offsets: BTreeMap::new(),
            is_reported: false,
            last_suspicion: now,
            next_look: now,
        }
    }

    /// If we were stopped, as by Ctrl-Z, then so was the job, and its timeout begins again.
    fn note_sleep(&mut self, length: Duration) {
        if length > Duration::from_nanos(SUSPENSION_NS) {
            self.next_look = Instant::now() + Duration::from_nanos(self.limit_ns);
        }
    }

    /// Frame headers are cheap and raise the suspicion; only then is the run merged to confirm it.
    fn check(&mut self, dir: &RunDir) -> Option<String> {
        let mut is_suspect = false;
        for (_, path) in journal::list(dir.path()) {
            let Ok(file) = File::open(&path) else { continue };
            let offset = self.offsets.entry(path).or_default();
            for entry in journal::index(&file, *offset).unwrap_or_default() {
                is_suspect |= entry.frame.waiting_ns >= self.limit_ns;
                *offset = entry.end();
            }
        }
        if !is_suspect {
            self.is_reported &= self.last_suspicion.elapsed() < 4 * PERIOD;
            return None;
        }
        self.last_suspicion = Instant::now();
        if self.is_reported || Instant::now() < self.next_look {
            return None;
        }
        let limit_ns = self.limit_ns.min(i64::MAX as u64).to_string();
        let look = signals::second_self(&["standstill", dir.text(), &limit_ns]).output();
        // A thread that waits for the whole run is always suspect, so looks take a tenth of the time at most.
        self.next_look = Instant::now() + 9 * self.last_suspicion.elapsed();
        let hang = String::from_utf8(look.ok()?.stdout).ok().filter(|hang| !hang.is_empty())?;
        self.is_reported = true;
        Some(hang)
    }
}
