//! Where a run keeps the `gmon.out` of each process that was built with `-pg`.

use std::path::{Path, PathBuf};

use crate::settings::file_name_part;

/// The folder of them all.
pub fn folder(run_dir: &Path) -> PathBuf {
    run_dir.join("gmon")
}

/// The symbolic links to a process's file and to its executable. The first is made last, once the
/// file is whole.
pub fn links(run_dir: &Path, host: &str, pid: u32) -> [PathBuf; 2] {
    ["out", "exe"].map(|what| folder(run_dir).join(format!(".{}.{pid}.{what}", file_name_part(host))))
}
