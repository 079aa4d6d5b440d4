//! The process's one tokio runtime. It has no thread of its own, so its tasks run while somebody waits in it.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

/// What a runtime takes, and a few with which to go on.
const DESCRIPTORS: usize = 8;

/// Makes it at the first use, which fails under a tight `ulimit -n`.
pub fn get() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Tokio would panic for want of some of them.
    drop((0..DESCRIPTORS).map(|_| UnixDatagram::unbound()).collect::<io::Result<Vec<_>>>()?);
    let runtime = Builder::new_current_thread().enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Lends a command to tokio, and takes it back for another use.
pub fn with_tokio<T>(command: &mut Command, work: impl FnOnce(&mut tokio::process::Command) -> T) -> T {
    let mut lent = std::mem::replace(command, Command::new("")).into();
    let result = work(&mut lent);
    *command = lent.into_std();
    result
}

/// For a task's calls that block, or that wait in the runtime themselves, as questions for Slurm do. Unlike
/// `spawn_blocking`, it does not panic where `ulimit -u` allows no thread.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (answer, answered) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(answer.send(work())))?;
    answered.await.map_err(io::Error::other)
}
