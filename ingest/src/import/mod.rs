//! Makes rank databases from other tools' files.
//!
//! The files are first surveyed, which says what each is and which processes it holds. Ranks are
//! then assigned, and each rank is streamed into its database. Both stages run in parallel.

mod assign;
pub(crate) mod cupti;
pub(crate) mod database;
mod doubts;
pub(crate) mod file_name;
mod inputs;
pub(crate) mod name_cache;
pub(crate) mod nvtx;
pub(crate) mod recording;
mod sniff;
pub(crate) mod source;
pub(crate) mod spelling;
pub(crate) mod stream_waits;
mod times;
pub(crate) mod trace;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use rankscope_trace::ProcessInfo;
use rayon::prelude::*;

use self::assign::Assigned;
use self::inputs::Input;
pub use self::recording::RankSource;
use self::recording::Recording;
use self::trace::{Foreign, Trace, World};
use crate::gmon::{self, Program};

/// What to import, and where to.
pub struct Request<'a> {
    /// Files and folders. They are only read.
    pub paths: &'a [PathBuf],
    /// The program that wrote them, if they are `gmon.out`.
    pub executable: Option<&'a Path>,
    /// The folder that gets the rank databases.
    pub ranks_folder: &'a Path,
    /// A folder for databases that must be unpacked or exported before they can be read.
    pub scratch: &'a Path,
}

/// What an import did.
pub struct Imported {
    /// What the files are, such as "PyTorch profiler trace".
    pub format: &'static str,
    /// The ranks that have a database, in order.
    pub ranks: Vec<ImportedRank>,
    /// How many ranks the job had.
    pub ranks_expected: u32,
    /// Files in the folders that are no traces, each with what it seems to be.
    pub ignored: Vec<String>,
    /// What is missing or doubtful, and belongs to no one rank.
    pub warnings: Vec<String>,
}

/// Where a rank came from.
pub struct ImportedRank {
    /// Its number.
    pub rank: u32,
    /// What says so.
    pub source: RankSource,
    /// Its windows.
    pub files: Vec<PathBuf>,
    /// Its pid, if the files say that at the outset.
    pub pid: Option<u32>,
    /// How many events they held.
    pub events: u64,
    first_step: Option<u64>,
    is_cut: bool,
    /// Its first and last time by the wall clock, if it has a clock.
    span: Option<(i64, i64)>,
    communicates: bool,
}

/// Writes a database for each rank. `progress` gets how many are done, out of how many.
pub fn import(request: &Request, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Imported> {
    let inputs = inputs::list(request.paths)?;
    let program = request.executable.map(Program::open).transpose()?.map(Arc::new);
    let surveys: Vec<Result<Trace>> =
        inputs.par_iter().map(|it| sniff::survey(&it.path, request.scratch, program.as_ref())).collect();
    let (mut traces, mut ignored, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (Input { path, is_named }, survey) in inputs.iter().zip(surveys) {
        match survey {
            Ok(trace) => traces.push(trace),
            Err(error) if error.is::<Foreign>() && !is_named => {
                ignored.push(format!("{}: {error}", path.display()));
            }
            Err(error) if error.is::<Foreign>() => {
                bail!("cannot import {}: {error}. {}", path.display(), sniff::KNOWN);
            }
            Err(error) => return Err(error.context(format!("cannot import {}", path.display()))),
        }
    }
    let Some(first) = traces.first() else {
        let some: String = ignored.iter().take(10).map(|line| format!("\n  {line}")).collect();
        bail!("there is no trace in {}. {}{some}", listed(request.paths), sniff::KNOWN);
    };
    if let Some(other) = traces.iter().find(|it| it.format != first.format) {
        bail!(
            "a run is made from one tool's files, but {} ({}) and {} ({}) differ. Import them apart",
            first.path.display(),
            first.format,
            other.path.display(),
            other.format
        );
    }
    if let Some(executable) = request.executable.filter(|_| first.format != gmon::FORMAT) {
        ignored.push(format!("{}: only gmon.out needs an executable", executable.display()));
    }
    for trace in &traces {
        if trace.processes.is_empty() {
            let cut = if trace.is_cut { " before it is cut off" } else { "" };
            warnings.push(format!("{}: left out, for it has no CUDA, NVTX or MPI event{cut}", trace.name()));
        }
        warnings.extend(trace.warnings.iter().map(|text| format!("{}: {text}", trace.name())));
    }

    let (world, assigned) = assign::ranks(&traces)?;
    let done = AtomicU64::new(0);
    let read = |rank| {
        let result = read_rank(rank, &world, request.ranks_folder);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, assigned.len() as u64);
        result
    };
    let mut ranks: Vec<ImportedRank> = assigned.par_iter().map(read).collect::<Result<_>>()?;
    let empty: Vec<ImportedRank> = ranks.extract_if(.., |it| it.events == 0).collect();
    let is_cut = empty.iter().any(|it| it.is_cut) || traces.iter().any(|it| it.is_cut);
    let reason = format!(
        "there is no whole event of a kind that rankscope reads{}",
        if is_cut { " before the data is cut off" } else { "" }
    );
    let all: Vec<PathBuf> = traces.iter().map(|it| it.path.clone()).collect();
    ensure!(!ranks.is_empty(), "{}: {reason}", listed(&all));
    if !empty.is_empty() {
        let files: Vec<PathBuf> = empty.into_iter().flat_map(|it| it.files).collect();
        warnings.push(format!("{}: left out, for {reason}", listed(&files)));
    }
    doubts::ensure_one_job(&ranks)?;
    warnings.extend(doubts::different_stretches(&ranks).into_iter().chain(doubts::copies(&assigned)));
    Ok(Imported { format: first.format, ranks, ranks_expected: world.size, ignored, warnings })
}

fn read_rank(assigned: &Assigned, world: &World, folder: &Path) -> Result<ImportedRank> {
    let info = ProcessInfo {
        host: assigned.node.clone(),
        machine: assigned.windows[0].1.machine(),
        rank: assigned.rank,
        ranks: world.size,
        launch: "imported".into(),
        active: true,
        ..ProcessInfo::default()
    };
    let (mut recording, mut is_cut) = (Recording::create(folder, info, assigned.source)?, false);
    for (trace, process) in &assigned.windows {
        recording.begin_window(&trace.path)?;
        let read = trace.reader.read(process, world, &mut recording);
        read.with_context(|| format!("cannot import {}", trace.path.display()))?;
        is_cut |= recording.window.cut.is_some();
        recording.end_window()?;
    }
    let files = assigned.windows.iter().map(|(trace, _)| trace.path.clone()).collect();
    let (pid, first_step) = (assigned.windows[0].1.pid, recording.first_step);
    let span = recording.wall_span().filter(|_| !assigned.windows[0].1.has_no_clock);
    let (communicates, events) = (recording.communicates, recording.finish()?);
    let &Assigned { rank, source, .. } = assigned;
    Ok(ImportedRank { rank, source, files, pid, events, first_step, is_cut, span, communicates })
}

fn listed(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().take(3).map(|path| path.to_string_lossy()).collect();
    let more = if paths.len() > 3 { format!(" and {} more", paths.len() - 3) } else { String::new() };
    names.join(", ") + &more
}
