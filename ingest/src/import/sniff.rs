//! Tells what a file is from its first bytes.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::database::{self, Database};
use super::source::Source;
use super::trace::{Foreign, Trace};
use crate::gmon::{self, Program};
use crate::{flight_recorder, kineto, nsys, nvprof};

/// Ends a message about a file that is none of these.
pub const KNOWN: &str = "rankscope imports PyTorch profiler JSON and Flight Recorder dumps, Nsight Systems reports and their SQLite exports, \
                         nvprof databases and gmon.out, plain or compressed with gzip or zstd";

/// Fails with [`Foreign`] for a file that is no trace.
pub fn survey(path: &Path, scratch: &Path, program: Option<&Arc<Program>>) -> Result<Trace> {
    let (mut source, mut head) = (Source::open(path)?, [0; 4096]);
    let length = source.fill(&mut head);
    match (&head[..length], source.failure) {
        ([], Some(error)) => bail!(Foreign(format!("cut off or damaged at its very start ({error})"))),
        ([0x80, 2..=5, ..], _) => flight_recorder::survey(path),
        (head, _) if begins_json(head) && flight_recorder::is_in_json(head) => flight_recorder::survey(path),
        (head, _) if begins_json(head) => kineto::survey(path),
        (head, _)
            if head.starts_with(database::SIGNATURE)
                && (source.is_compressed || database::ends_within_page(path)?) =>
        {
            survey_database(path, &database::unpack(path, scratch)?)
        }
        (head, _) if head.starts_with(database::SIGNATURE) => survey_database(path, path),
        (head, _) if head.starts_with(nsys::SIGNATURE) => {
            ensure!(
                !source.is_compressed,
                "it is a compressed Nsight Systems report, which must be unpacked first"
            );
            survey_database(path, &nsys::export(path, scratch)?)
        }
        (head, _) if head.starts_with(gmon::SIGNATURE) && head.get(5) == Some(&0) => {
            gmon::survey(path, program)
        }
        (head, _) if source.is_compressed => bail!(Foreign(format!("{}, compressed", guess(head)))),
        (head, _) => bail!(Foreign(guess(head).into())),
    }
}

/// An object, or an array of them as PyTorch 1.8.0 wrote.
fn begins_json(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    head.strip_prefix(b"[").map_or(head, <[u8]>::trim_ascii_start).starts_with(b"{")
}

fn survey_database(path: &Path, plain: &Path) -> Result<Trace> {
    let database = Database::open(plain)?;
    let mut trace = match () {
        _ if nsys::is_export(&database) => nsys::survey(path, plain, &database)?,
        _ if nvprof::is_profile(&database) => nvprof::survey(path, plain, &database)?,
        _ if database.has("blocks") && database.has("tracks") => {
            bail!(Foreign("one of rankscope's own databases, which need no import".into()))
        }
        _ => bail!(Foreign("an SQLite database that neither Nsight Systems nor nvprof wrote".into())),
    };
    trace.is_cut = database.is_damaged();
    let log = [plain.as_os_str(), "-wal".as_ref()].join(OsStr::new(""));
    if std::fs::metadata(log).is_ok_and(|it| it.len() > 0) {
        trace
            .warnings
            .push("what is in the write-ahead log beside it is not read. Is it still being written?".into());
    }
    Ok(trace)
}

fn guess(head: &[u8]) -> &'static str {
    const SIGNATURES: [(&[u8], &str); 15] = [
        (b"\x7fELF", "a program or a library"),
        (b"PK\x03\x04", "a zip archive, which must be unpacked first"),
        (b"BZh", "a bzip2 file, which `bunzip2` unpacks"),
        (b"\xfd7zXZ", "an xz file, which `unxz` unpacks"),
        (b"\x04\x22\x4d\x18", "an LZ4 file, which `unlz4` unpacks"),
        (b"\x1f\x8b", "a gzip file"),
        (b"PERFILE2", "a recording of perf"),
        (b"NVR\0", "an Nsight Compute report"),
        (b"RSFRAME1", "a rankscope journal, which `rankscope merge` reads"),
        (b"\x89HDF", "an HDF5 file"),
        (b"PAR1", "a Parquet file"),
        (b"\x89PNG", "an image"),
        (b"%PDF", "a PDF document"),
        (b"version https://git-lfs", "a pointer of Git LFS, whose file `git lfs pull` fetches"),
        (b"#!", "a script"),
    ];
    if let Some((_, what)) = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
        return what;
    }
    let is_text = !head.iter().any(|byte| matches!(byte, 0..=8 | 14..=26));
    match head.trim_ascii_start() {
        [] => "empty",
        _ if head.get(257..262) == Some(b"ustar") => "a tar archive, which must be unpacked first",
        [b'<', ..] if is_text => "HTML or XML",
        _ if is_text => "text",
        _ if head[0] == b'\n' => "a protocol buffer, such as a Perfetto or TensorFlow trace",
        _ => "binary data of no known kind",
    }
}
