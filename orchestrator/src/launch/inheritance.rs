//! What this process got from its parent and a job would have got too: ignored and blocked signals, and
//! standard streams that are closed. Rust changes some of that before `main`, and we change more.

use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGXFSZ};

struct Inheritance {
    ignored: Vec<i32>,
    blocked: libc::sigset_t,
    closed: Vec<i32>,
}

static ORIGINAL: OnceLock<Inheritance> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        let ignored = (1..=libc::SIGRTMAX()).filter(|&signal| action(signal) == Some(SIG_IGN)).collect();
        // SAFETY: this only asks about a descriptor.
        let closed = (0..3).filter(|&stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0).collect();
        let _ = ORIGINAL.set(Inheritance { ignored, blocked: block([]), closed });
    }
    note
};

/// Makes this process independent of it. Children can be waited for, and a file that would pass
/// `ulimit -f` is an error and not our death.
pub fn set_aside() {
    extern "C" fn do_nothing(_: i32) {}
    // SAFETY: the handler does nothing. Unlike an ignored signal, it does not pass to other programs.
    unsafe {
        libc::signal(SIGCHLD, SIG_DFL);
        libc::signal(SIGXFSZ, do_nothing as extern "C" fn(i32) as usize);
    }
    unblock([SIGCHLD]);
}

/// Whether our parent had us ignore a signal, as `nohup` does.
pub fn ignores(signal: i32) -> bool {
    ORIGINAL.get().is_some_and(|original| original.ignored.contains(&signal))
}

/// Gives it to a job. That also makes the job start by fork and execvp, as from a shell: posix_spawn
/// would leave it with two signals ignored, and refuse a script with no `#!` line.
pub fn hand_on(job: &mut Command) -> &mut Command {
    let restore = || {
        if let Some(Inheritance { ignored, blocked, closed }) = ORIGINAL.get() {
            // SAFETY: plain system calls, on a set that is complete.
            unsafe {
                ignored.iter().for_each(|&signal| _ = libc::signal(signal, SIG_IGN));
                libc::pthread_sigmask(libc::SIG_SETMASK, blocked, std::ptr::null_mut());
                closed.iter().for_each(|&stream| _ = libc::close(stream));
            }
        }
        Ok(())
    };
    // SAFETY: it takes no lock and allocates nothing.
    unsafe { job.pre_exec(restore) }
}

/// Keeps the other inherited descriptors for the job alone. Once it has started and the result is dropped,
/// the reader of such a pipe sees its end when the job closes it.
pub fn reserve_descriptors(job: &mut Command) -> Vec<OwnedFd> {
    // SAFETY: this only changes whether a descriptor passes to other programs.
    let set_flags = |descriptor, flags: i32| unsafe { libc::fcntl(descriptor, libc::F_SETFD, flags) };
    // SAFETY: this only asks. All that we open ourselves has the flag.
    let is_inherited =
        |&descriptor: &RawFd| descriptor > 2 && unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == 0;
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let inherited: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_inherited).collect();
    inherited.iter().for_each(|&descriptor| _ = set_flags(descriptor, libc::FD_CLOEXEC));
    // SAFETY: nothing else in this process knows of them.
    let owned = inherited.iter().map(|&descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }).collect();
    let pass_on = move || {
        inherited.iter().for_each(|&descriptor| _ = set_flags(descriptor, 0));
        Ok(())
    };
    // SAFETY: it takes no lock and allocates nothing.
    unsafe { job.pre_exec(pass_on) };
    owned
}

/// Blocks signals in this thread, and returns those that were blocked before.
pub fn block(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    change_mask(libc::SIG_BLOCK, signals)
}

pub fn unblock(signals: impl IntoIterator<Item = i32>) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

fn change_mask(how: i32, signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let (mut set, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: a set of zeros is an empty one.
    unsafe {
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        libc::pthread_sigmask(how, set.as_ptr(), before.as_mut_ptr());
        before.assume_init()
    }
}

fn action(signal: i32) -> Option<libc::sighandler_t> {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the current action into zeroed memory.
    unsafe {
        (libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0)
            .then(|| action.assume_init().sa_sigaction)
    }
}
