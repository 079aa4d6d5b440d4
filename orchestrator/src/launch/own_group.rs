//! Stands by a job that makes a process group of its own, as `timeout` does.
//!
//! Alone it would have led the group that we lead, so the call would have changed nothing. Now it is out of
//! reach of that group's signals, and has lost the terminal.

use std::io::stdin;

use rustix::fs::{FileType, fstat};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpgid, getpgrp, getpid, kill_process_group, waitid,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::inheritance;

pub struct OwnGroup(Pid);

impl OwnGroup {
    /// `None` if the job is in our group, or would have left it anyway.
    pub fn of(pid: u32) -> Option<OwnGroup> {
        let job = Pid::from_raw(pid as i32)?;
        (getpgrp() == getpid() && getpgid(Some(job)) == Ok(job)).then(|| OwnGroup(job))
    }

    pub fn send(&self, signal: i32) {
        // SAFETY: a plain system call.
        unsafe { libc::killpg(self.0.as_raw_pid(), signal) };
    }

    /// Lends it the terminal, and stops when it does, so that the shell hears of Ctrl-Z.
    pub fn attend(&self) {
        // The rest of a pipeline is in our group, and may need the terminal as much.
        let is_piped = fstat(std::io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
        if !is_piped && move_terminal(getpgrp(), self.0) {
            self.send(libc::SIGCONT);
        }
        let stop = waitid(WaitId::Pid(self.0), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        if stop.is_ok_and(|stop| stop.is_some()) && move_terminal(self.0, getpgrp()) {
            let _ = kill_process_group(getpgrp(), Signal::TSTP);
        }
    }
}

impl Drop for OwnGroup {
    fn drop(&mut self) {
        move_terminal(self.0, getpgrp());
    }
}

/// Returns whether `from` had it.
fn move_terminal(from: Pid, to: Pid) -> bool {
    // Asking from the background would stop us.
    inheritance::block([libc::SIGTTOU]);
    tcgetpgrp(stdin()) == Ok(from) && tcsetpgrp(stdin(), to).is_ok()
}
