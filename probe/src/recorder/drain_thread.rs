//! The thread that drains the spool when no agent does, and that notices when the process was stopped.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use rankscope_spool::{Definition, Drain, clock, limits};

use super::stop_watch::StopWatch;
use super::{Recorder, core_speed};
use crate::threads;

/// How long a thread of the application waits for a save that it has asked for.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct DrainThread {
    /// Each is dropped once the spool has been saved.
    requests: OnceLock<Sender<SyncSender<()>>>,
}

impl DrainThread {
    pub fn start(&self, recorder: &'static Recorder) {
        if !limits::spares_a_thread() {
            return;
        }
        let (requests, requested) = mpsc::channel();
        if threads::spawn("rankscope", move || run(recorder, &requested)) {
            let _ = self.requests.set(requests);
        } else {
            recorder.warn("the probe could not start a thread, so only an agent can save its records");
        }
    }

    /// Returns false if there is no thread to do it.
    pub fn ask_for_save(&self) -> bool {
        let (request, answer) = mpsc::sync_channel(0);
        let is_asked = self.requests.get().is_some_and(|requests| requests.send(request).is_ok());
        if is_asked {
            let _ = answer.recv_timeout(PATIENCE);
        }
        is_asked
    }
}

fn run(recorder: &Recorder, requests: &Receiver<SyncSender<()>>) {
    recorder.spool.hold_lifeline();
    let (spool, mut saved_ns, mut rest_ms) = (recorder.spool, clock::now_ns(), 50);
    let (mut next_look_ns, mut laps_told) = (0, 0);
    let mut stop_watch = StopWatch::start();
    loop {
        // Each waking interrupts the rank, whose core this thread shares.
        let request = requests.recv_timeout(Duration::from_millis(rest_ms)).ok();
        if let Some(stop) = stop_watch.end_round() {
            recorder.define(&Definition::Stop { start_ns: stop.start, end_ns: stop.end });
        }
        // A rank that is killed never reaches `MPI_Finalize`, which tells the last figure.
        if let Some((laps, speed)) = core_speed::so_far().filter(|(laps, _)| *laps >= 2 * laps_told) {
            recorder.define(&speed);
            laps_told = laps;
        }
        let now_ns = clock::now_ns();
        let is_alone = !recorder.is_attended(now_ns);
        rest_ms = match (is_alone, spool.fill() > 0.02) {
            (true, true) => 10,
            (false, false) => 125,
            _ => 50,
        };
        // An agent that serves many busy ranks can fall behind, so help before anything is lost.
        if request.is_some()
            || spool.backlog_fill() >= 0.5
            || is_alone && Drain::is_due(spool, saved_ns, now_ns)
        {
            recorder.save();
            recorder.unlink_if_orphaned();
            saved_ns = now_ns;
            stop_watch.restart();
        }
        spool.tidy();
        if now_ns >= next_look_ns {
            threads::exit_if_alone();
            next_look_ns = now_ns + 500_000_000;
        }
    }
}
