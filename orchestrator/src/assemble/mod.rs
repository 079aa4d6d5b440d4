//! From whatever a run directory holds to its timeline and report.
//!
//! A journal is removed only by one who knows that the job is over, and never by a command that reads.

mod contents;
mod life;
pub mod stored_report;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use rankscope_analysis::{Report, analyse, analyse_with};
use rankscope_ingest::journal::{Removal, convert_all};
use rankscope_spool::journal;
use rankscope_trace::crew::{Crew, Helpers};
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::timeline::{Job, Outcome};
use rankscope_trace::{Ending, RankFile, Timeline};
use rankscope_viewer::{Index, Indexer, MAX_HTML_BYTES, html};
use tempfile::TempDir;

use self::contents::Contents;
pub use self::contents::journals_of;
pub use self::life::Life;
use crate::config::GpuDetail;
use crate::exit::refuse;
use crate::live;
use crate::merge_tasks::Tasks;
use crate::messages::{Progress, note};
use crate::run_dir::{self, Manifest, RunDir, Stage};

/// Under any size budget, `report.html` may take this much. Its script alone takes over half of it.
const MIN_HTML_BYTES: usize = 320 << 10;

/// A timeline that is up to date. One of a running job is a temporary file.
pub struct Current {
    pub path: PathBuf,
    _folder: Option<TempDir>,
}

impl Current {
    /// Whether `path` leads to the same file.
    pub fn is_at(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|other| self.path.canonicalize().is_ok_and(|own| own == other))
    }
}

/// The timeline of `run`, which is a run directory or a timeline. Finishes a merge that the job
/// had no time for.
pub fn current(run: &Path) -> Result<Current> {
    if run.is_file() {
        return Ok(Current { path: run.into(), _folder: None });
    }
    let dir = RunDir::open(run)?;
    let manifest = manifest(&dir);
    if !dir.timeline().exists() || has_news(&dir, &manifest) {
        let life = Life::of(&dir, &manifest);
        // Nothing is left in the run that a job which may go on would make untrue.
        let may_be_sliced = manifest.stage == Stage::Collecting && live::Folder::of(&dir).is_over_budget();
        if life != Life::Ended || may_be_sliced || !is_writable(&dir) {
            if !life.seems_running() {
                check_has_data(&dir, &manifest)?;
            }
            return snapshot_of(&dir, manifest, &life);
        }
        write_all(&dir, manifest, &life, Removal::Never, None)?;
    }
    Ok(Current { path: dir.timeline(), _folder: None })
}

fn has_news(dir: &RunDir, manifest: &Manifest) -> bool {
    Contents::have_grown(dir, manifest)
        || Timeline::open(&dir.timeline()).is_ok_and(|timeline| timeline.job.outcome == Outcome::Running)
}

fn is_writable(dir: &RunDir) -> bool {
    run_dir::draft(dir.path(), b"").is_ok()
}

/// Merges into a temporary folder, and changes nothing in the run directory.
pub fn snapshot(dir: &RunDir) -> Result<Current> {
    let manifest = manifest(dir);
    let life = Life::of(dir, &manifest);
    snapshot_of(dir, manifest, &life)
}

fn snapshot_of(dir: &RunDir, manifest: Manifest, life: &Life) -> Result<Current> {
    let (profile, mut job) = (manifest.profile.clone(), job(dir, manifest, life));
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    if !live::assemble(dir, &profile, &mut job, folder.path())? {
        job.warnings.extend(convert_all(dir.path(), folder.path(), Removal::Never, &|_| ()));
    }
    let path = folder.path().join("timeline.db");
    merge(inputs(job, &[dir.path(), folder.path()]), &path, &|_, _| ())?;
    Ok(Current { path, _folder: Some(folder) })
}

/// As [`finish`], for a job's supervisor, who knows that it is over and has stopped its agents.
pub fn conclude(dir: &RunDir) -> Result<Report> {
    write_all(dir, manifest(dir), &Life::Ended, Removal::IfAllEnded, None)
}

/// Writes the rank databases that are missing, then `timeline.db`, `report.json` and `report.html`. `tasks` are
/// other nodes that help.
pub fn finish(dir: &RunDir, tasks: Option<&Tasks>) -> Result<Report> {
    let manifest = manifest(dir);
    let life = Life::of(dir, &manifest);
    // Between two steps all ranks have ended, and the agents still write. Only the supervisor knows the last step.
    let has_no_agents = match manifest.stage {
        Stage::Open | Stage::Done => life == Life::Ended,
        Stage::Collecting => manifest.supervisor.is_none(),
        Stage::Queued | Stage::Running => false,
    };
    dir.remove_abandoned_drafts();
    write_all(dir, manifest, &life, if has_no_agents { Removal::IfAllEnded } else { Removal::Never }, tasks)
}

/// Fails, with the reason, for a run that has ended and has nothing to merge.
fn check_has_data(dir: &RunDir, manifest: &Manifest) -> Result<()> {
    let has_data = !journal::list(dir.path()).is_empty()
        || !databases(&[dir.path()], rankscope_ingest::ranks_folder).is_empty()
        || live::Folder::of(dir).heads().exists();
    if !has_data {
        let inner: Vec<String> = dir.inner_runs().iter().map(RunDir::shown).collect();
        if manifest.stage == Stage::Queued && !inner.is_empty() {
            refuse!(
                "this is a job array with a run for each task. Choose one, from {} to {}",
                inner[0],
                inner[inner.len() - 1]
            );
        }
        if !dir.timeline().exists() && dir.file("report.json").exists() {
            refuse!(
                "{} has no timeline or rank databases left, as after a sweep's `keep` nights. Its report.json and \
                 report.html are kept as they are",
                dir.shown()
            );
        }
        if Timeline::open(&dir.timeline()).is_ok_and(|timeline| !timeline.ranks.is_empty()) {
            refuse!("{} has no rank databases left to merge, so its timeline is kept as it is", dir.shown());
        }
        if let Some(job) = dir.slurm_job(manifest).filter(|_| manifest.stage == Stage::Queued) {
            bail!(
                "job {job} left no profile: it never began, or rankscope could not run on its node. Its own output says which"
            );
        }
    }
    Ok(())
}

fn write_all(
    dir: &RunDir,
    manifest: Manifest,
    life: &Life,
    removal: Removal,
    tasks: Option<&Tasks>,
) -> Result<Report> {
    if !life.seems_running() {
        check_has_data(dir, &manifest)?;
    }
    let (id, stage, profile) = (manifest.id.clone(), manifest.stage, manifest.profile.clone());
    let mut job = job(dir, manifest, life);
    if *life == Life::Ended {
        job.warnings.extend(
            rankscope_node_agent::rescue(dir.path(), &id)
                .err()
                .map(|error| format!("spools were left unread: {error}")),
        );
    }
    let mut journals = contents::journals(dir);
    let progress = Progress::start("merging");
    let converted = AtomicU64::new(0);
    let advance = |hosts| progress.set(converted.fetch_add(1, Ordering::Relaxed) + 1, hosts);
    if live::assemble(dir, &profile, &mut job, dir.path())? {
        (removal != Removal::Never).then(|| live::remove_sources(dir));
    } else {
        job.warnings.extend(match tasks {
            Some(tasks) => tasks.convert(removal)?,
            None => convert_all(dir.path(), dir.path(), removal, &advance),
        });
        (removal != Removal::Never).then(|| live::Folder::of(dir).remove());
    }
    let mut inputs = inputs(job, &[dir.path()]);
    if stage == Stage::Open && inputs.job.outcome == Outcome::Completed {
        inputs.job.outcome = outcome_of_ranks(&inputs.ranks);
    }
    if removal != Removal::Never {
        journals.retain(|name, _| journal::folder(dir.path()).join(name).exists());
    }
    let contents = Contents::of(journals, &inputs);
    let helpers = tasks.map(|tasks| tasks as &dyn Helpers);
    merge(Inputs { helpers, ..inputs }, &dir.timeline(), &|done, total| progress.set(done, total))?;
    contents.save(dir, stage >= Stage::Collecting)?;
    write_reports(dir, profile.size_budget_bytes, helpers)
}

/// Analyses a step, and hands the spans and the report to the viewer's indexer.
pub fn analyse_and_index(
    timeline: &Path,
    step: Option<u32>,
    cache: Option<&Path>,
    helpers: Option<&dyn Helpers>,
) -> Result<(Report, Result<Index>)> {
    let mut indexer = Indexer::open(timeline, step, cache)?;
    let report = analyse_with(&indexer.timeline, step, Crew::of(helpers, timeline), &mut |span| {
        indexer.spans.add(span)
    })?;
    let index = indexer.finish(&report);
    Ok((report, index))
}

/// The page and its index are much larger than the report, which must not fail for their sake.
fn write_reports(dir: &RunDir, size_budget: Option<u64>, helpers: Option<&dyn Helpers>) -> Result<Report> {
    // The events may have used the budget up, so it has no room for an index and little for the page.
    let cache = size_budget.is_none().then(|| dir.file(run_dir::VIEW_INDEX));
    let limit =
        size_budget.map_or(MAX_HTML_BYTES, |it| (it as usize / 16).clamp(MIN_HTML_BYTES, MAX_HTML_BYTES));
    let timeline = dir.timeline();
    let stamp = stored_report::stamp(&timeline)?;
    let (report, index) = match analyse_and_index(&timeline, None, cache.as_deref(), helpers) {
        Ok(both) => both,
        Err(error) => (analyse(&Timeline::open(&timeline)?, None)?, Err(error)),
    };
    run_dir::replace(&dir.file("report.json"), rankscope_report::json_text(&report)?.as_bytes())?;
    // Without it, `rankscope report` only takes longer.
    let _ = stored_report::save(&timeline, stamp, &report);
    let page = index.and_then(|index| html(&index, limit));
    if let Err(error) = page.and_then(|page| run_dir::replace(&dir.file("report.html"), page.as_bytes())) {
        // One from an earlier merge would no longer be true.
        let _ = fs::remove_file(dir.file("report.html"));
        note(format!("no report.html: {error:#}. `rankscope merge` tries again"));
    }
    Ok(report)
}

/// Nobody saw how an open run's launcher ended, but its ranks know how they did.
fn outcome_of_ranks(paths: &[PathBuf]) -> Outcome {
    let ranks: Vec<_> = paths.iter().filter_map(|path| Some(RankFile::open(path).ok()?.process)).collect();
    if ranks.iter().any(|rank| rank.exit_code.is_some_and(|code| code != 0)) {
        Outcome::Failed
    } else if ranks.iter().any(|rank| rank.active && rank.ending != Ending::Exited) {
        Outcome::Killed
    } else {
        Outcome::Completed
    }
}

/// A run whose manifest is lost is still worth merging.
fn manifest(dir: &RunDir) -> Manifest {
    dir.manifest().unwrap_or_else(|error| Manifest {
        name: dir.path().file_name().unwrap_or_default().to_string_lossy().into(),
        warnings: vec![format!("{error:#}")],
        ..Manifest::default()
    })
}

fn job(dir: &RunDir, manifest: Manifest, life: &Life) -> Job {
    let outcome = match manifest.stage {
        Stage::Collecting | Stage::Done => manifest.outcome,
        _ if life.seems_running() => Outcome::Running,
        Stage::Open => Outcome::Completed,
        // Its supervisor did not live to say how it ended.
        Stage::Queued | Stage::Running => Outcome::Killed,
    };
    let mut warnings = manifest.warnings;
    warnings.extend(life.warning());
    if let Some(latest) = dir.inner_runs().last() {
        warnings.push(format!(
            "the job was requeued, and this is its first attempt. The latest is in {}",
            latest.text()
        ));
    }
    let is_gpu_light = manifest.profile.gpu == GpuDetail::Light;
    Job {
        name: manifest.name,
        outcome,
        exit_code: manifest.exit_code,
        stop_wall_ns: manifest.stop_wall_ns,
        is_gpu_light,
        warnings,
        unseen: rankscope_spool::unseen::read(dir.path()).into_iter().map(unseen).collect(),
        slurm_job: manifest.slurm_job_id,
        night: manifest.night,
        commit: manifest.commit,
        ledgers: run_dir::read_json(&dir.file(live::LEDGERS)),
        running_in: (outcome == Outcome::Running).then(|| crate::shell::quote(dir.text())),
        ..Job::default()
    }
}

fn unseen(note: rankscope_spool::unseen::Note) -> rankscope_trace::timeline::Unseen {
    let wall_ns =
        note.time.and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok());
    rankscope_trace::timeline::Unseen { rank: note.rank, wall_ns, reason: note.reason }
}

fn inputs(job: Job, roots: &[&Path]) -> Inputs<'static> {
    Inputs {
        job,
        ranks: databases(roots, rankscope_ingest::ranks_folder),
        nodes: databases(roots, rankscope_ingest::nodes_folder),
        segment_events: crate::shell::number("RANKSCOPE_SEGMENT_EVENTS"),
        helpers: None,
    }
}

/// Of two with the same name, the one under the later root counts.
fn databases(roots: &[&Path], folder: fn(&Path) -> PathBuf) -> Vec<PathBuf> {
    let entries = roots.iter().flat_map(|root| fs::read_dir(folder(root)).into_iter().flatten().flatten());
    let by_name: BTreeMap<_, _> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
    by_name.into_values().filter(|path| path.extension().is_some_and(|extension| extension == "db")).collect()
}
