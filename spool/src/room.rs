//! Whether spools may be files. MPI, NCCL and data loaders need `/dev/shm` too, and die when it is full.

use std::fs;
use std::path::Path;

const LEAST_FREE_BYTES: u64 = 1 << 30;
/// At their largest, a run's spools may take this part of what is free.
const FREE_DIVISOR: u64 = 8;

/// Whether the files in `directory` could all grow to their full size without the job missing the room.
pub(crate) fn is_ample(directory: &Path) -> bool {
    let Ok(status) = rustix::fs::statvfs(directory) else { return false };
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    let wanted: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    status.f_bavail.saturating_mul(status.f_frsize)
        >= LEAST_FREE_BYTES.max(wanted.saturating_mul(FREE_DIVISOR))
}
