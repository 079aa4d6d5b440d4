//! Makes the job get the signals that it would have got without us, each exactly once.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::iterator::Signals;

/// A signal that reached us.
pub struct Received {
    pub signal: i32,
    /// Whether it was for us alone, as `sbatch --signal=B:` and `kill` are. Ctrl-C and
    /// `scancel --full` reach the job by themselves.
    pub is_ours_alone: bool,
}

/// Those that users and Slurm send to a job.
pub fn catchable() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU]
        .into_iter()
        .chain(libc::SIGRTMIN()..libc::SIGRTMAX())
}

/// Catches those signals from now on.
pub fn watch<T: From<Received> + Send + 'static>(events: Sender<T>) -> Result<()> {
    // The job inherits what is ignored, as under nohup, only if we leave it ignored.
    let mut signals = Signals::new(catchable().filter(|&signal| !is_ignored(signal)))?;
    let mut bystander = Bystander::start();
    thread::spawn(move || {
        for signal in &mut signals {
            let is_ours_alone = !bystander.was_hit();
            let _ = events.send(Received { signal, is_ours_alone }.into());
        }
    });
    Ok(())
}

/// Sends one `SIGCHLD` to `events` when a child has ended, and leaves it to be reaped.
pub fn watch_child(pid: u32, events: Sender<Received>) {
    let _ = thread::Builder::new().spawn(move || {
        let mut info = std::mem::MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: a plain system call, with room for its answer.
        unsafe { libc::waitid(libc::P_PID, pid, info.as_mut_ptr(), libc::WEXITED | libc::WNOWAIT) };
        let _ = events.send(Received { signal: libc::SIGCHLD, is_ours_alone: false });
    });
}

/// Passes `SIGTERM` on from within the handler, until the result is dropped.
///
/// Slurm ends a batch job by signalling its steps and its script at the same moment, and the script
/// is us. Any delay would let the real one see its `srun` return and go on to its next line.
pub fn relay_termination(pid: u32) -> Option<impl Sized> {
    struct Relay(signal_hook::SigId);
    impl Drop for Relay {
        fn drop(&mut self) {
            signal_hook::low_level::unregister(self.0);
        }
    }
    // SAFETY: `kill` may be called in a signal handler.
    unsafe { signal_hook::low_level::register(SIGTERM, move || send(pid, SIGTERM)) }.ok().map(Relay)
}

pub fn send(pid: u32, signal: i32) {
    // SAFETY: a plain system call.
    unsafe { libc::kill(pid as i32, signal) };
}

fn is_ignored(signal: i32) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the current action into zeroed memory.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// An idle process beside the job. A signal does not say whether it went to a whole process group
/// or cgroup, but if it did, this one dies of it too.
struct Bystander(Option<Child>);

impl Bystander {
    fn start() -> Bystander {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "ulimit -c 0; read -r _"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Bystander(shell.spawn().ok())
    }

    fn was_hit(&mut self) -> bool {
        for _ in 0..20 {
            if self.0.as_mut().is_some_and(|child| child.try_wait().is_ok_and(|status| status.is_some())) {
                *self = Bystander::start();
                return true;
            }
            thread::sleep(Duration::from_millis(5));
        }
        false
    }
}
