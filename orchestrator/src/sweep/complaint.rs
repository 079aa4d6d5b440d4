//! Why a run failed, in its own words.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// How much of the end of a log is searched.
const TAIL_BYTES: u64 = 16 << 10;
const LONGEST: usize = 200;

/// `text`, followed by the job's last words if its log has any.
pub fn after(text: &str, stderr: &Path) -> String {
    last_words(stderr).map_or(text.into(), |words| format!("{text} ({words})"))
}

/// Those before its launcher's.
fn last_words(stderr: &Path) -> Option<String> {
    let (mut file, mut tail) = (fs::File::open(stderr).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
    // Open MPI puts its own between lines of dashes.
    let own = lines().take_while(|line| !line.starts_with("-----"));
    let own = own.filter(|line| !line.starts_with("srun: ") && !line.starts_with("slurmstepd: ")).last();
    let line = own.or_else(|| lines().find(|line| !line.starts_with("-----")))?;
    Some(line.chars().take(LONGEST).collect())
}
