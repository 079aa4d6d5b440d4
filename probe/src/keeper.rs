//! The thread that drains the spool when no agent does.

use std::mem::MaybeUninit;
use std::thread;
use std::time::Duration;

use rankscope_spool::{Drain, clock};

use crate::recorder::Recorder;

pub fn start(recorder: &'static Recorder) {
    if !spawn("rankscope", move || keep(recorder)) {
        recorder.warn("the probe could not start a thread, so only an agent can save its records");
    }
}

fn keep(recorder: &Recorder) {
    let mut saved_ns = clock::now_ns();
    let (mut busy_until_ns, mut alert_until_ns) = (0, 0);
    let mut next_look_ns = 0;
    loop {
        let (now_ns, fill) = (clock::now_ns(), recorder.spool.fill());
        let attended = recorder.is_attended(now_ns);
        if !attended && fill > 0.02 {
            busy_until_ns = now_ns + 1_000_000_000;
        }
        if !attended || fill > 0.06 {
            alert_until_ns = now_ns + 1_000_000_000;
        }
        // An agent that serves many busy ranks can fall behind, so help before anything is lost.
        if fill >= 0.5 || !attended && Drain::is_due(recorder.spool, saved_ns, now_ns) {
            recorder.save();
            recorder.unlink_if_orphaned();
            saved_ns = now_ns;
        }
        if now_ns >= next_look_ns {
            crate::last_thread::exit_if_alone();
            next_look_ns = now_ns + 500_000_000;
        }
        // Each waking interrupts the rank, whose core this thread shares.
        thread::sleep(Duration::from_millis(match (now_ns < busy_until_ns, now_ns < alert_until_ns) {
            (true, _) => 1,
            (_, true) => 10,
            _ => 50,
        }));
    }
}

/// Starts a thread that never takes a signal meant for the application.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = thread::Builder::new().name(name.into()).spawn(work).is_ok();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    started
}
