//! How rankscope ends: as the job did, where one ran.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

/// A mistake in the command line or the configuration, which exits with 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl std::fmt::Display for Usage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Returns early with a [`Usage`] error.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::exit::Usage(format!($($message)*)).into())
    };
}
pub(crate) use refuse;

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Exit {
        status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
    }
}

impl Exit {
    pub const SUCCESS: Exit = Exit::Code(0);

    /// As a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        }
    }

    /// Whether it speaks of a signal from outside. Launchers pass a rank's on as 128 plus its number.
    pub fn is_from_outside(self) -> bool {
        [SIGHUP, SIGINT, SIGKILL, SIGTERM].contains(&(self.code() - 128))
    }

    /// Dies by the job's signal, so that our parent sees what it would have.
    pub fn leave(self) -> ExitCode {
        if let Exit::Signal(signal) = self {
            crate::launch::inheritance::unblock([signal]);
            // SAFETY: plain system calls. Our own core would be of no use, and could replace the job's.
            unsafe {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        ExitCode::from(self.code() as u8)
    }
}
