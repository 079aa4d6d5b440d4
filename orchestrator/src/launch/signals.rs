//! Makes the job get the signals that it would have got without us, each exactly once.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use libc::{SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGSTKFLT, SIGTERM};
use libc::{SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU};
use rankscope_spool::clock::now_ns;
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::inheritance;

/// Slurm signals a job's processes one after another, within this time.
const SPREAD_NS: u64 = 100_000_000;

/// Zero until there has been one.
static FIRST_ORDER_TO_STOP: AtomicI32 = AtomicI32::new(0);
static NEWS: Notify = Notify::const_new();

/// A signal that reached us.
pub struct Received {
    pub signal: i32,
    pub arrival_ns: u64,
    /// Whether it was for us alone, as `sbatch --signal=B:` and `kill` are. Ctrl-C and
    /// `scancel --full` reach the job by themselves.
    pub is_ours_alone: bool,
}

pub fn is_order_to_stop(signal: i32) -> bool {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal) && !inheritance::ignores(signal)
}

/// The first such signal that has come.
pub fn order_to_stop() -> Option<i32> {
    Some(FIRST_ORDER_TO_STOP.load(Relaxed)).filter(|&signal| signal != 0)
}

/// Returns when one has come, for whoever waits for something else.
pub async fn told_to_stop() {
    while let (news, None) = (NEWS.notified(), order_to_stop()) {
        news.await;
    }
}

/// All but those that tell of our own faults, children and files, and those that stop a process.
pub fn catchable() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGSTKFLT, SIGCONT]
        .into_iter()
        .chain([SIGURG, SIGXCPU, SIGVTALRM, SIGPROF, SIGWINCH, SIGIO, SIGPWR])
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Catches those signals from now on, even if they were ignored or blocked: the job may change that for itself.
pub fn watch(runtime: &Runtime) -> Result<UnboundedReceiver<Received>> {
    // Each is queued with its time, so that none is merged with another, or overtaken, while one is looked into.
    // Tokio's own streams of signals do both.
    let _context = runtime.enter();
    let (mut arrivals, queue) = tokio::net::UnixStream::pair()?;
    let queue: &UnixStream = Box::leak(Box::new(queue.into_std()?));
    for signal in catchable() {
        let is_order = is_order_to_stop(signal);
        let note = move || {
            if is_order {
                let _ = FIRST_ORDER_TO_STOP.compare_exchange(0, signal, Relaxed, Relaxed);
            }
            let _ = { queue }.write([signal as u64, now_ns()].map(u64::to_ne_bytes).as_flattened());
        };
        // SAFETY: a signal handler may use an atomic, read the clock and write to a socket.
        unsafe { signal_hook::low_level::register(signal, note)? };
    }
    inheritance::unblock(catchable());
    let mut bystander = Bystander::start();
    let (sender, received) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut arrival = [[0; 8]; 2];
        while arrivals.read_exact(arrival.as_flattened_mut()).await.is_ok() {
            let [signal, arrival_ns] = arrival.map(u64::from_ne_bytes);
            let signal = signal as i32;
            let is_ours_alone = !bystander.was_hit(signal, arrival_ns).await;
            let _ = sender.send(Received { signal, arrival_ns, is_ours_alone });
            NEWS.notify_waiters();
        }
    });
    Ok(received)
}

/// This program once more, out of reach of the job's signals.
pub fn second_self(arguments: &[&str]) -> Command {
    // The file that we were started from may have been replaced by now.
    let mut command = Command::new("/proc/self/exe");
    shield(command.arg0("rankscope").args(arguments).env_remove("LD_PRELOAD").stdin(Stdio::null()));
    command
}

/// Keeps those signals from a program of ours. They wait for it, and `/proc` shows them.
pub fn shield(command: &mut Command) -> &mut Command {
    let block = || {
        inheritance::block(catchable());
        Ok(())
    };
    // SAFETY: it takes no lock and allocates nothing.
    unsafe { command.pre_exec(block) }
}

/// Undoes that for a user's command that such a program starts.
pub fn unshield(command: &mut Command) -> &mut Command {
    let unblock = || {
        inheritance::unblock(catchable());
        Ok(())
    };
    // SAFETY: it takes no lock and allocates nothing.
    unsafe { command.pre_exec(unblock) }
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

/// To a process and all below it, since a script that dies leaves its commands running.
pub fn send_to_tree(root: u32, signal: i32) {
    let with_parent = |entry: std::fs::DirEntry| {
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((entry.file_name().to_str()?.parse().ok()?, fields.split_whitespace().nth(1)?.parse().ok()?))
    };
    let all: Vec<(u32, u32)> =
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let mut due = vec![root];
    while let Some(pid) = due.pop() {
        send(pid, signal);
        due.extend(all.iter().filter(|&&(_, parent)| parent == pid).map(|&(child, _)| child));
    }
}

pub fn send(pid: u32, signal: i32) {
    // SAFETY: a plain system call.
    unsafe { libc::kill(pid as i32, signal) };
}

/// An idle process beside the job. A signal does not say whether it went to a whole process group
/// or cgroup, but if it did, this one has got it too.
struct Bystander {
    process: Option<Child>,
    /// A bit for each signal that its forerunners got and that has not been asked about.
    unclaimed: u64,
    /// Until when those count.
    expiry_ns: u64,
}

impl Bystander {
    fn start() -> Bystander {
        Bystander { process: idle_process(), unclaimed: 0, expiry_ns: 0 }
    }

    async fn was_hit(&mut self, signal: i32, arrival_ns: u64) -> bool {
        let bit = 1 << (signal - 1);
        let mut signals = if arrival_ns < self.expiry_ns { self.unclaimed } else { 0 };
        while signals & bit == 0 {
            match self.process.as_ref().map_or(0, pending) {
                0 if now_ns() >= arrival_ns + SPREAD_NS => break,
                0 => tokio::time::sleep(Duration::from_millis(5)).await,
                // A signal waits only once, so another process takes over.
                _ => {
                    if let Some(mut hit) = std::mem::replace(&mut self.process, idle_process()) {
                        signals |= pending(&hit);
                        let _ = hit.wait();
                    }
                }
            }
        }
        self.unclaimed = signals & !bit;
        self.expiry_ns = now_ns() + SPREAD_NS;
        signals & bit != 0
    }
}

/// It ends when its input is closed.
fn idle_process() -> Option<Child> {
    let mut cat = Command::new("cat");
    cat.env("PATH", format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default()));
    shield(cat.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()))
        .spawn()
        .ok()
}

fn pending(process: &Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
    let set = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
    set.and_then(|set| u64::from_str_radix(set.trim(), 16).ok()).unwrap_or(0)
}
