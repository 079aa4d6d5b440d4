//! Watches a running job's journals: for how much room they take, and for ranks that are stuck.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rankscope_spool::{SUSPENSION_NS, budget, journal};

use super::signals;
use crate::config::Profile;
use crate::run_dir::{self, RunDir};

const PERIOD: Duration = Duration::from_millis(500);
/// At the timeout, the probes of a job that is to be cancelled force their last GPU records out of CUPTI.
/// This is the time that they get for it.
const NOTICE_NS: u64 = 1_000_000_000;

/// Stops when dropped.
pub struct Watchdog {
    hangs: Receiver<String>,
    _stop: Sender<()>,
}

impl Watchdog {
    pub fn start(dir: &RunDir, profile: &Profile) -> Watchdog {
        let ((report, hangs), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let has_budget = profile.size_budget_bytes.is_some();
        let notice_ns = if profile.cancel_on_hang { NOTICE_NS } else { 0 };
        let mut hang_watch = profile
            .hang_timeout_s
            .map(|seconds| HangWatch::new(((seconds * 1e9) as u64).saturating_add(notice_ns)));
        let dir = dir.clone();
        if has_budget || hang_watch.is_some() {
            let _ = std::thread::Builder::new().spawn(move || {
                loop {
                    let asleep = Instant::now();
                    if stopped.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                    hang_watch.iter_mut().for_each(|watch| watch.note_sleep(asleep.elapsed()));
                    if has_budget {
                        publish_size(&dir);
                    }
                    hang_watch.as_mut().and_then(|watch| watch.check(&dir)).map(|hang| report.send(hang));
                }
            });
        }
        Watchdog { hangs, _stop: stop }
    }

    /// Where the ranks are, once for each time that they get stuck.
    pub fn hang(&self) -> Option<String> {
        self.hangs.try_recv().ok()
    }
}

/// Lets the ranks of a later step share what the earlier ones have left of the budget.
fn publish_size(dir: &RunDir) {
    let bytes: u64 =
        journal::list(dir.path()).iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len())).sum();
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
