//! The agent's life, from claiming the node to the end of its journal.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rankscope_spool::settings::host_name;
use rankscope_spool::{Drain, SpoolDirectory, journal};

use crate::collector::{Collector, Order};
use crate::controls::Controls;
use crate::gauges::NodeGauge;
use crate::node_log::NodeLog;
use crate::nvml::Monitor;
use crate::pings::{self, Meeting};
use crate::sampling::Sampler;

/// How long processes may outlive the job before the agent leaves them to save their own records.
const LINGER: Duration = Duration::from_secs(2);
/// With the flush period, this bounds what a node's sudden death can lose.
const SYNC_PERIOD: Duration = Duration::from_secs(1);

/// Samples and pings are looked for this often, and after each order.
const NEWS_PERIOD: Duration = Duration::from_millis(250);

/// What an agent is told.
pub struct Options {
    /// The run directory.
    pub run_dir: PathBuf,
    /// The run's id.
    pub run_id: String,
    /// Where it meets the other agents, and its place among them.
    pub meeting: Meeting,
    /// Whether to read the GPUs through NVML.
    pub reads_gpus: bool,
    /// What the live analysis may change meanwhile.
    pub controls: Arc<Controls>,
}

/// How an agent left its node.
pub struct Outcome {
    /// Whether no process is left that could add to the node's journals.
    pub have_all_ended: bool,
}

/// Serves this node until `job_is_over`, or until `terminated` and no rank is left. Calls `ready`
/// once ranks can find it.
pub fn run(
    options: &Options,
    job_is_over: &AtomicBool,
    terminated: &AtomicBool,
    ready: impl FnOnce(),
) -> Result<Outcome> {
    let host = host_name();
    let mut path = journal::path(&options.run_dir, &host, &format!("agent{}", std::process::id()));
    let mut journal =
        journal::Writer::open(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let directory = SpoolDirectory::of_run(&options.run_id);
    let mut log = NodeLog::new(&host);
    // Without a spool directory the ranks save their own records, but the clock is still worth measuring.
    let refuse = |error| log.warn(format!("the agent could not use {}: {error}", directory.path().display()));
    let claim = directory.claim().map_err(refuse).ok();
    let (pings_out, pings) = mpsc::channel();
    let pinger = pings::start(&options.meeting, &host, pings_out)
        .map_err(|error| log.warn(format!("no clock pings: {error:#}")));
    let monitor = options.reads_gpus.then(Monitor::start);
    let sampler = Sampler::start(options.controls.clone())
        .map_err(|error| log.warn(format!("no CPU samples: {error}")))
        .ok();
    let gauge =
        NodeGauge::start().map_err(|error| log.warn(format!("no readings of the node: {error}"))).ok();
    let to_sync = keep_syncing(journal.file()?);
    let collector = Collector::new(claim.as_ref().map(|_| &directory))?;
    ready();
    SpoolDirectory::remove_abandoned();

    // This thread does all the writing, so that a run directory that stalls holds up no other.
    let have_all_ended = thread::scope(|scope| {
        let ((orders, ordered), mut drain) = (mpsc::channel(), Drain::default());
        let watcher = thread::Builder::new()
            .spawn_scoped(scope, move || watch(collector, job_is_over, terminated, &orders))?;
        loop {
            match ordered.recv_timeout(NEWS_PERIOD) {
                Ok(Order::Sample(process, bytes)) => sampler.iter().for_each(|it| it.watch(process, bytes)),
                Ok(Order::Append(frame, payload)) => drop(journal.append(&frame, &payload)),
                Ok(Order::Save(watched)) => {
                    if let Err(error) = watched.save(&mut drain, &mut journal, &options.controls) {
                        log.warn(format!("the agent could not write its journal: {error}"));
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break anyhow::Ok(watcher.join().unwrap_or(false)),
            }
            sampler.iter().for_each(|sampler| sampler.save(&mut journal));
            log.add(pings.try_iter());
            log.add_gpu_news(monitor.iter().flat_map(Monitor::news));
            log.add_readings(gauge.iter().flat_map(NodeGauge::news));
            log.save_if_due(&mut journal);
            let most_bytes = options.controls.journal_bytes.load(Relaxed);
            if most_bytes > 0
                && journal.length().is_ok_and(|bytes| bytes >= most_bytes)
                && let Some(next_path) = journal::successor(&path)
                && let Ok(next) = journal::Writer::open(&next_path)
            {
                next.file().into_iter().for_each(|file| drop(to_sync.send(file)));
                (path, journal) = (next_path, next);
            }
        }
    })?;

    if sampler.is_some_and(|sampler| !sampler.finish(&mut journal)) {
        log.warn("CPU samples end early, because the sampler failed. That is a bug in rankscope".into());
    }
    if let Ok(pinger) = pinger {
        pinger.finish();
    }
    log.add(pings.try_iter());
    log.add_gpu_news(monitor.into_iter().flat_map(Monitor::finish));
    log.add_readings(gauge.into_iter().flat_map(NodeGauge::finish));
    log.save(&mut journal);
    if claim.is_some() {
        drop(claim);
        directory.remove_if_empty();
    }
    Ok(Outcome { have_all_ended })
}

/// Looks after the spools until the job has ended. Returns whether all their processes have too.
fn watch(
    mut collector: Collector,
    job_is_over: &AtomicBool,
    terminated: &AtomicBool,
    orders: &Sender<Order>,
) -> bool {
    let mut over_since = None;
    loop {
        // Read before the pass, so that the pass covers every process that began before the end.
        let (is_over, is_terminated) = (job_is_over.load(Relaxed), terminated.load(Relaxed));
        if is_over || is_terminated {
            collector.prepare_to_end();
        }
        let is_heard = collector.pass().into_iter().all(|order| orders.send(order).is_ok());
        let has_lingered = is_over && over_since.get_or_insert_with(Instant::now).elapsed() > LINGER;
        if (is_over || is_terminated) && collector.is_empty()
            || has_lingered && collector.are_all_alive()
            || !is_heard
        {
            let have_all_ended = collector.is_empty();
            collector.finish().for_each(|order| drop(orders.send(order)));
            return have_all_ended;
        }
        collector.rest();
    }
}

/// In a thread of its own, since a sync can take longer than a ring lasts. A file that is sent takes the place of the last.
fn keep_syncing(mut journal: File) -> Sender<File> {
    let (to_sync, later) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(SYNC_PERIOD);
            let _ = journal.sync_data();
            journal = later.try_iter().last().unwrap_or(journal);
        }
    });
    to_sync
}
