//! Joins rank databases into a timeline.
//!
//! Blocks are copied as they are, and clocks are applied when they are read. The communication is
//! matched on the nodes' own clocks, which tells how to align them, and is then stored aligned.

mod alignment;
mod assign;
mod captures;
mod clues;
mod copy;
mod cutting;
mod disjoint;
mod gpu_readings;
mod hosts;
mod matches;
mod nccl_members;
mod rank_clocks;
mod record;
mod seams;
mod sweep;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use self::alignment::Alignment;
pub use self::assign::steps;
use self::copy::{Copied, Source};
use self::cutting::Search;
use self::hosts::Hosts;
use self::record::{Aligning, Recorded};
use self::sweep::{StepView, Sweep};
use crate::clock::MAX_REFITS;
use crate::crew::{Crew, Helpers, Task, Work};
use crate::storage::table;
use crate::timeline::{EventStore, FORMAT, Job, Outcome, Rank, Step, cuts};
use crate::{Death, Gap, NodeFile, RankFile, Stop};

/// What to merge.
#[derive(Default)]
pub struct Inputs<'a> {
    /// What the launcher knows about the job.
    pub job: Job,
    /// Rank databases. One that cannot be read is named in a warning and left out.
    pub ranks: Vec<PathBuf>,
    /// Node databases, likewise.
    pub nodes: Vec<PathBuf>,
    /// The fewest events in a segment, in place of a number that goes by the ranks.
    pub segment_events: Option<u64>,
    /// Who else works on the segments.
    pub helpers: Option<&'a dyn Helpers>,
}

/// Writes the timeline to `path`, replacing what is there only once it is complete. `progress` gets
/// how much is done, out of how much.
pub fn merge(mut inputs: Inputs, path: &Path, progress: &dyn Fn(u64, u64)) -> Result<()> {
    let mut job = std::mem::take(&mut inputs.job);
    let files = read_all(&inputs.ranks, RankFile::open, &mut job.warnings);
    let node_files = read_all(&inputs.nodes, NodeFile::read, &mut job.warnings);
    job.warnings.extend(
        node_files.iter().flat_map(|it| it.warnings.iter().map(|text| format!("{}: {text}", it.host))),
    );
    let mut steps = assign::steps(files);
    let mut hosts = Hosts::join(steps.iter_mut().flatten());
    while let Attempt::Torn(torn) =
        attempt(job.clone(), &inputs, (&steps, &node_files), &hosts, path, progress)?
    {
        job.warnings.push(hosts.part(&torn, steps.iter_mut().flatten()));
    }
    Ok(())
}

/// Does a helper's task. `None` if it is not one of the merge's.
pub fn serve(task: &Task) -> Option<Result<()>> {
    let source = || Source::open(task.order.database);
    match task.order.name {
        Search::NAME => Some(source().and_then(|source| task.serve::<Search>(&source))),
        Sweep::NAME => Some(source().and_then(|source| task.serve::<Sweep>(&source))),
        Aligning::NAME => Some(task.serve::<Aligning>(&())),
        _ => None,
    }
}

enum Attempt {
    Written,
    /// Nothing was, since the files of these hosts turn out not to share a clock.
    Torn(Vec<String>),
}

fn attempt(
    mut job: Job,
    &Inputs { segment_events, helpers, .. }: &Inputs,
    (steps, node_files): (&[Vec<RankFile>], &[NodeFile]),
    hosts: &Hosts,
    path: &Path,
    progress: &dyn Fn(u64, u64),
) -> Result<Attempt> {
    let files: Vec<&RankFile> = steps.iter().flatten().collect();
    let total = 3 * files.len() as u64;

    let (connection, draft) = FORMAT.create(path)?;
    let copied = copy::copy(steps, &connection, &|done| progress(done, total))?;
    if helpers.is_some() {
        connection.execute_batch("COMMIT; BEGIN")?;
    }
    let Copied { strings, communicators, gpus, events, .. } = copied;
    let source = Source { store: EventStore::load(connection, files.len())?, strings, communicators };
    let (store, crew) = (&source.store, Crew::of(helpers, draft.path()));
    let mut alignment = Alignment::new(&files, node_files);
    let (mut views, mut first_id) = (Vec::new(), 0);
    for files in steps {
        let events = &events[first_id..][..files.len()];
        let cuts = cutting::find(&source, (files, first_id), (events, segment_events), crew)?;
        let view = StepView::new(files, first_id, cuts, &source, &alignment)?;
        let swept = view.sweep(&source, &mut alignment, crew)?;
        views.push((view, swept));
        first_id += files.len();
    }

    if alignment.has_several_nodes() {
        alignment.refit();
    }
    progress(2 * total / 3, total);
    let mut matched = record::all(&views, &source, &mut alignment, crew)?;
    let torn: Vec<String> = hosts.separable.iter().filter(|host| alignment.is_torn(host)).cloned().collect();
    if !torn.is_empty() {
        return Ok(Attempt::Torn(torn));
    }
    for _ in 0..MAX_REFITS {
        if !alignment.refit_if_broken() {
            break;
        }
        matched = record::all(&views, &source, &mut alignment, crew)?;
    }
    (0..).zip(&views).try_for_each(|(step, (view, _))| cuts::write(store, step, &view.cuts))?;

    let connection = store.connection();
    let (mut ranks, backward_by_name) =
        (Vec::new(), matched.iter().map(|it| it.backward_by_name).sum::<u64>());
    for ((step, files), Recorded { counts, unfinished, .. }) in (0..).zip(steps).zip(matched) {
        let first = ranks.len();
        for file in files {
            ranks.push(rank_row(ranks.len(), step, file, store, &alignment));
        }
        job.captures.extend(captures::of_all(files, &alignment));
        if job.outcome == Outcome::Imported {
            job.warnings.extend(disjoint::set_aside(&mut ranks[first..], |rank| hosts.file_of(rank)));
        }
        table::write(&connection, "steps", [step_row(step, files, &ranks[first..], counts)])?;
        table::write(&connection, "pending", unfinished)?;
    }
    table::write(&connection, "ranks", ranks)?;
    gpu_readings::write(&gpus, node_files, &alignment, &connection)?;
    node_files.iter().try_for_each(|node| node.copy_readings(&connection))?;
    alignment.write(&connection, &mut job)?;
    if backward_by_name > 0 {
        job.warnings.push(format!(
            "of the kernels that were matched by name and order, some end on one GPU before they begin on \
             another (in {backward_by_name} of the collectives). The ranks may form several groups, or their data may \
             cover different steps"
        ));
    }
    table::write_meta(&connection, &job)?;
    progress(total, total);
    draft.publish(&connection)?;
    Ok(Attempt::Written)
}

fn read_all<T: Send>(paths: &[PathBuf], read: fn(&Path) -> Result<T>, warnings: &mut Vec<String>) -> Vec<T> {
    let results: Vec<Result<T>> = paths.par_iter().map(|path| read(path)).collect();
    let keep = |(path, result): (&PathBuf, Result<T>)| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        result.map_err(|error| warnings.push(format!("{name} was left out: {}", error.root_cause()))).ok()
    };
    paths.iter().zip(results).filter_map(keep).collect()
}

fn rank_row(id: usize, step: u32, file: &RankFile, store: &EventStore, alignment: &Alignment) -> Rank {
    let process = &file.process;
    let align = |time| alignment.clock(alignment.node(&process.host)).align(time);
    let gap =
        |&Gap { start, end, events, cause }| Gap { start: align(start), end: align(end), events, cause };
    let stop = |&Stop { start, end }| Stop { start: align(start), end: align(end) };
    let death = |Death { after, by, signal, exit_code, out_of_memory, is_alone }| {
        let (after, by) = (align(after), align(by));
        Death { after, by, signal, exit_code, out_of_memory, is_alone }
    };
    Rank {
        id,
        step,
        rank: process.rank,
        node: process.host.clone(),
        pid: process.pid,
        command: process.command.clone(),
        active: process.active,
        mpi_library: process.mpi_library.clone(),
        start_ns: align(process.start),
        end_ns: align(process.end),
        ending: process.ending,
        gaps: process.gaps.iter().map(gap).collect(),
        skips: store.translate_skips(id, &process.skips).iter().map(|it| it.on_clock(align)).collect(),
        stops: process.stops.iter().map(stop).collect(),
        core_speed: process.core_speed,
        detail_end_ns: process.detail_end.map(align),
        late_totals: process.late_totals.clone(),
        thread_names: process.thread_names.clone(),
        warnings: process.warnings.clone(),
        exit_code: process.exit_code,
        death: process.death.clone().map(death),
        is_under_hydra: process.launcher.contains_key("HYDRA"),
    }
}

fn step_row(step: u32, files: &[RankFile], ranks: &[Rank], counts: Step) -> Step {
    let mut commands: Vec<&str> = Vec::new();
    for rank in ranks {
        if commands.len() < 4 && !commands.contains(&rank.command.as_str()) {
            commands.push(&rank.command);
        }
    }
    Step {
        step,
        command: commands.join(" : "),
        ranks: files.first().map_or(0, |file| file.process.ranks),
        start_ns: ranks.iter().map(|rank| rank.start_ns).min().unwrap_or_default(),
        end_ns: ranks.iter().map(|rank| rank.end_ns).max().unwrap_or_default(),
        ..counts
    }
}
