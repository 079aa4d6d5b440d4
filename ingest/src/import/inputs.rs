//! From the paths that were given to the files that may be traces.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

use super::file_name;

/// A folder with more is more likely a home directory than a job's traces.
const MAX_FILES: usize = 100_000;
/// Enough for TensorBoard's `logs/RUN/plugins/profile/TIME`.
const MAX_DEPTH: usize = 4;

pub struct Input {
    pub path: PathBuf,
    /// Whether it was asked for by name, and not just found in a folder.
    pub is_named: bool,
}

/// Each file once, in the natural order of the paths.
pub fn list(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        if metadata.is_dir() {
            walk(path, 0, &mut inputs)?;
        } else {
            ensure!(
                metadata.is_file(),
                "cannot import {}: it is a pipe or a device, and a trace is read twice. Save it to a file",
                path.display()
            );
            inputs.push(Input { path: path.clone(), is_named: true });
        }
    }
    inputs.sort_by_key(|input| !input.is_named);
    let mut seen = FxHashSet::default();
    inputs.retain(|input| input.path.metadata().map_or(true, |it| seen.insert((it.dev(), it.ino()))));
    // `nsys stats` and `nsys export` leave the export beside the report.
    let all: FxHashSet<PathBuf> = inputs.iter().map(|input| input.path.clone()).collect();
    inputs.retain(|Input { path, .. }| {
        let is_report = path.extension().is_some_and(|it| it == "nsys-rep" || it == "qdrep");
        !(is_report && all.contains(&path.with_extension("sqlite")))
    });
    inputs.sort_by_cached_key(|input| file_name::natural_order(&input.path.to_string_lossy()));
    Ok(inputs)
}

fn walk(folder: &Path, depth: usize, inputs: &mut Vec<Input>) -> Result<()> {
    let failure = || format!("cannot list {}", folder.display());
    for entry in fs::read_dir(folder).with_context(failure)? {
        let entry = entry.with_context(failure)?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if path.is_file() {
            ensure!(
                inputs.len() < MAX_FILES,
                "{} brings the files to over {MAX_FILES}. Name the traces' own folder",
                folder.display()
            );
            inputs.push(Input { path, is_named: false });
        } else if entry.file_type().is_ok_and(|it| it.is_dir()) && depth < MAX_DEPTH && !is_run(&path) {
            walk(&path, depth + 1, inputs)?;
        }
    }
    Ok(())
}

/// The run that is being made may lie in the folder that is being imported.
fn is_run(folder: &Path) -> bool {
    folder.join("run.json").is_file() && folder.join("ranks").is_dir()
}
