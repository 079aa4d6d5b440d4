//! `rankscope import`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_ingest::import::{Imported, RankSource, Request, import};
use rankscope_ingest::ranks_folder;
use rankscope_report::words::{counted, numbered};
use rankscope_trace::timeline::Outcome;

use super::print;
use crate::assemble;
use crate::config::Profile;
use crate::exit::refuse;
use crate::messages::{Progress, note};
use crate::run_dir::{Manifest, RunDir, Stage};

/// Of files that are no traces, and of ranks that are numbered by order.
const MOST_LISTED: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// Traces, or folders of them. The format is told from the content
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The run directory to make [default: rankscope-runs/NAME-TIME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The executable that wrote a gmon.out
    #[arg(long, value_name = "FILE")]
    exe: Option<PathBuf>,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    if let Some(missing) = arguments.paths.iter().find(|path| !path.exists()) {
        refuse!("{} does not exist", missing.display());
    }
    let name = run_name(arguments.exe.as_ref().map_or(&arguments.paths[..], std::slice::from_ref));
    let manifest = Manifest {
        outcome: Outcome::Imported,
        warnings: vec!["the import was interrupted, so ranks may be missing. Import the files again".into()],
        ..Manifest::new(&name, Stage::Collecting, Profile::default())
    };
    let dir = RunDir::create(arguments.output.as_deref(), &manifest)?;
    let imported = fill(&dir, &arguments).inspect_err(|_| {
        // It was empty or absent, or the directory would have been refused.
        let _ = fs::remove_dir_all(ranks_folder(dir.path()));
        dir.discard();
    })?;
    describe(&imported);
    dir.save(&Manifest { stage: Stage::Done, warnings: imported.warnings, ..manifest })?;
    let report = assemble::finish(&dir, None)?;
    note(format!("the run is in {}", dir.shown()));
    print(rankscope_report::render(&report))
}

fn fill(dir: &RunDir, arguments: &Arguments) -> Result<Imported> {
    let (ranks_folder, failure) = (&ranks_folder(dir.path()), || format!("cannot write in {}", dir.shown()));
    fs::create_dir_all(ranks_folder).with_context(failure)?;
    // An unpacked database may be too large for /tmp.
    let scratch = tempfile::Builder::new()
        .prefix(crate::run_dir::DRAFT)
        .tempdir_in(dir.path())
        .with_context(failure)?;
    let request = Request {
        paths: &arguments.paths,
        executable: arguments.exe.as_deref(),
        ranks_folder,
        scratch: scratch.path(),
    };
    let progress = Progress::start("importing");
    import(&request, &|done, total| progress.set(done, total))
}

/// That of the one path, or of the folder of the first of several.
fn run_name(paths: &[PathBuf]) -> String {
    let first = fs::canonicalize(&paths[0]).unwrap_or_default();
    let path = if paths.len() == 1 { &first } else { first.parent().unwrap_or(Path::new("")) };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = if path.is_dir() { &name } else { name.split('.').next().unwrap_or_default() };
    if stem.is_empty() { "imported" } else { stem }.into()
}

fn describe(Imported { format, ranks, ranks_expected, ignored, .. }: &Imported) {
    ignored.iter().take(MOST_LISTED).for_each(|line| note(format!("ignored {line}")));
    if ignored.len() > MOST_LISTED {
        note(format!("ignored {}", counted(ignored.len() - MOST_LISTED, "more file")));
    }
    let events = counted(ranks.iter().map(|rank| rank.events).sum::<u64>(), "event");
    note(format!("{format}: {events} from {} of {}", ranks.len(), counted(*ranks_expected, "rank")));
    let mut by_source: BTreeMap<RankSource, Vec<u32>> = BTreeMap::new();
    ranks.iter().for_each(|rank| by_source.entry(rank.source).or_default().push(rank.rank));
    for (source, numbers) in by_source {
        let reason = match source {
            RankSource::Metadata => "from the files' metadata",
            RankSource::Name => "from the files' names, as their metadata has none",
            RankSource::Order => {
                "numbered in order, as neither the files' metadata nor their names have a rank"
            }
        };
        note(format!("{}: {reason}", numbered("rank", numbers)));
    }
    let is_obvious = |source, files| files == 1 && (source != RankSource::Order || ranks.len() == 1);
    for rank in ranks.iter().filter(|it| !is_obvious(it.source, it.files.len())).take(MOST_LISTED) {
        let windows =
            if rank.files.len() > 1 { format!("{} windows, from ", rank.files.len()) } else { String::new() };
        let process = rank.pid.map(|pid| format!("pid {pid} in ")).unwrap_or_default();
        note(format!("rank {}: {windows}{process}{}", rank.rank, rank.files[0].display()));
    }
}
