//! What the process's `ulimit`s leave for us. The job may need nearly all that they allow.

use rustix::process::{Resource, getrlimit};

/// Under a limit on memory, each thing that we add to a process takes no more than this part of it.
const MEMORY_DIVISOR: u64 = 32;
/// The address space of a thread's stack, and of the arena that glibc gives it.
const THREAD_BYTES: u64 = 66 << 20;
/// An agent has about ten threads, and a limit counts each as a process.
const FEW_PROCESSES: u64 = 64;

/// The most address space that one thing of ours may take from a job.
pub(crate) fn spare_bytes() -> Option<u64> {
    memory_bytes().map(|bytes| bytes / MEMORY_DIVISOR)
}

fn memory_bytes() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// The largest that a file may be. The kernel answers more with `SIGXFSZ`.
pub(crate) fn file_bytes() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// Whether the job could miss the processes that an agent takes.
pub fn has_few_processes() -> bool {
    getrlimit(Resource::Nproc).current.is_some_and(|count| count < FEW_PROCESSES)
}

/// Whether a process of the job can spare a thread.
pub fn spares_a_thread() -> bool {
    !has_few_processes() && spare_bytes().is_none_or(|bytes| bytes >= THREAD_BYTES)
}

/// How many threads a process of our own can have at work.
pub fn most_threads() -> usize {
    let by_memory = memory_bytes().map(|bytes| bytes / (8 * THREAD_BYTES));
    let by_count = getrlimit(Resource::Nproc).current.map(|count| count / 16);
    by_memory.into_iter().chain(by_count).min().map_or(usize::MAX, |count| count.max(1) as usize)
}
