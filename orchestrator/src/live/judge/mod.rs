//! Judges the slices of all hosts a window at a time, and decides which are kept.

mod bulletin;
mod window;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rankscope_analysis::windows::{Judged, Ledger, Present};
use rankscope_ingest::journal::rank_file_name;
use rankscope_ingest::{nodes_folder, ranks_folder};
use rankscope_spool::journal;
use rankscope_spool::settings::file_name_part;
use rankscope_trace::slices::{self, Joiner};
use rankscope_trace::timeline::Job;
use rankscope_trace::{Ending, ProcessInfo, RankFile, RunTime, merge};
use serde::{Deserialize, Serialize};

use self::window::Window;
use super::alarm::Alarms;
use super::limits::{LONGEST_WINDOW_NS, Limits, MOST_BEHIND_NS, MOST_PERIODS_BEHIND};
use super::shelf::{Joiners, Shelf};
use super::{Folder, JUDGE, OVER_BUDGET, STOPPED, THINNED};
use crate::config::{GpuDetail, Profile};
use crate::run_dir::{self, Manifest, RunDir};

/// Ranks that are held up for this long raise an alarm, unless `profile.hang_timeout` says otherwise.
const HANG_ALARM_S: f64 = 60.0;
/// Events are kept for so many of the latest captures.
const MOST_CAPTURES: usize = 3;

pub struct Judge {
    dir: RunDir,
    folder: Folder,
    profile: Profile,
    job: Job,
    limits: Limits,
    state: State,
    /// The heads of the steps that are finished, which do not change.
    finished: BTreeMap<String, ProcessInfo>,
    /// `None` after the job.
    alarms: Option<Alarms>,
}

/// What the merge goes on from.
#[derive(Default, Serialize, Deserialize)]
struct State {
    shelf: Shelf,
    /// By the name of each one's first rank.
    steps: BTreeMap<String, Step>,
    /// By process, the number of the first slice that its step still needs.
    needs: BTreeMap<String, u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Step {
    ledger: Ledger,
    is_finished: bool,
    /// The moments on the wall clock whose events are worth keeping.
    moments: Vec<i64>,
    /// The next window must be at least this long, since a shorter one held too little.
    least_ns: i64,
    /// Whether there has been an alarm for its present hang, and for its memory.
    has_warned: [bool; 2],
    #[serde(skip)]
    last: Option<Judged>,
}

/// That of a head, which tells its process from all others.
fn name_of(head: &RankFile) -> String {
    head.path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn began_wall_ns(head: &RankFile) -> i64 {
    head.process.wall.wall_ns_at(head.process.start)
}

impl Judge {
    /// One for a running job.
    pub fn live(dir: &RunDir, manifest: &Manifest) -> Judge {
        let job = Job {
            name: manifest.name.clone(),
            is_gpu_light: manifest.profile.gpu == GpuDetail::Light,
            running_in: Some(crate::shell::quote(dir.text())),
            slurm_job: manifest.slurm_job_id.clone(),
            ..Job::default()
        };
        let alarms = Some(Alarms::new(dir, &manifest.name, &manifest.profile));
        Judge { alarms, ..Judge::resume(dir, &manifest.profile, job) }
    }

    /// One that goes on where that has got to, and changes nothing of it.
    pub fn resume(dir: &RunDir, profile: &Profile, job: Job) -> Judge {
        let (folder, limits) = (Folder::of(dir), Limits::new(profile.size_budget_bytes, 1));
        let state =
            fs::read(folder.0.join(JUDGE)).ok().and_then(|it| slices::unpack(&it).ok()).unwrap_or_default();
        let (dir, profile) = (dir.clone(), profile.clone());
        Judge { dir, folder, profile, job, limits, state, finished: BTreeMap::new(), alarms: None }
    }

    pub fn period(&self) -> Duration {
        self.limits.period()
    }

    /// Whether some hosts have new slices, and others have yet to follow.
    pub fn awaits_a_host(&mut self) -> bool {
        self.has_work() && self.state.shelf.hosts.values().any(|host| host.read == host.next)
    }

    /// Whether any host has.
    pub fn has_work(&mut self) -> bool {
        // One that cannot be read now is tried again, and the merge says what is wrong with it.
        let _ = self.state.shelf.list(&self.folder);
        self.state.shelf.hosts.values().any(|host| host.read < host.next)
    }

    /// Whether the latest window of any step has a large finding that the next may make sure of.
    pub fn has_a_suspicion(&self) -> bool {
        self.state.steps.values().any(|step| !step.is_finished && step.ledger.has_a_suspicion())
    }

    /// Whether every host's slices are up to date, and its agent will leave its journals to the merge.
    pub fn can_do_without_journals(&mut self) -> bool {
        let converted = run_dir::names(&nodes_folder(self.dir.path()));
        let converted =
            converted.filter_map(|name| Some(name.strip_suffix(".db")?.rsplitn(3, '.').last()?.to_owned()));
        let mut hosts = journal::list(self.dir.path()).into_iter().map(|(host, _)| host).chain(converted);
        !self.folder.has(STOPPED)
            && self.state.shelf.list(&self.folder).is_ok()
            && hosts
                .all(|name| self.state.shelf.hosts.get(&name).is_some_and(|host| host.may_replace_journals))
            && self
                .steps()
                .is_ok_and(|steps| steps.iter().flatten().all(|it| it.process.detail_end.is_none()))
    }

    /// Judges what it can of a running job, and gives up what there is no room for.
    pub fn look(&mut self, is_short_of_cpu: bool) -> Result<()> {
        let is_hurried = is_short_of_cpu && !self.folder.has(OVER_BUDGET);
        let most_ns = if is_hurried { MOST_PERIODS_BEHIND * self.limits.period_ns() } else { MOST_BEHIND_NS };
        if self.state.shelf.is_overrun(self.limits, most_ns) {
            self.state.shelf.pass(&self.folder, false, |_| u64::MAX)?;
        }
        let judged = self.judge_once(false);
        let spent = self.thin(false)?;
        self.save()?;
        spent.iter().for_each(|path| drop(fs::remove_file(path)));
        if self.folder.has(OVER_BUDGET) && !self.folder.has(THINNED) && self.can_do_without_journals() {
            self.save()?;
            self.folder.set(THINNED)?;
        }
        judged
    }

    /// Within the budget, the journals have all that the merge needs.
    pub fn save(&self) -> Result<()> {
        if self.folder.has(OVER_BUDGET) {
            run_dir::replace(&self.folder.0.join(JUDGE), &slices::pack(&self.state)?)
        } else {
            Ok(())
        }
    }

    /// Judges the rest, and writes the databases of what is kept. Returns the ledgers.
    pub fn conclude(mut self, out_dir: &Path) -> Result<serde_json::Value> {
        self.state.shelf.list(&self.folder)?;
        while {
            let is_last = self
                .state
                .shelf
                .window_ends()
                .iter()
                .all(|(name, &end)| end == self.state.shelf.hosts[name].next);
            self.judge_once(is_last)?;
            self.thin(is_last)?;
            !is_last
        } {}

        let (ranks, nodes) = (ranks_folder(out_dir), nodes_folder(out_dir));
        [&ranks, &nodes].into_iter().try_for_each(fs::create_dir_all)?;
        let steps = self.steps()?;
        for (name, host) in &self.state.shelf.hosts {
            let own =
                Vec::from_iter(steps.iter().flatten().filter(|it| file_name_part(&it.process.host) == *name));
            // Each is an open file, and a job may have had any number of steps.
            for heads in own.chunks(256) {
                let begin = |head: &&RankFile| {
                    let path = ranks.join(rank_file_name(head.process.rank, &name_of(head)));
                    Ok((name_of(head), Joiner::new(&head.path, &path)?))
                };
                let mut joiners: Joiners = heads.iter().map(begin).collect::<Result<_>>()?;
                host.join_passed((&self.folder, name), &mut joiners)?;
                for (process, mut joiner) in joiners {
                    // While the job runs, a head may be replaced by one that follows on later slices.
                    if joiner.next_slice > host.next {
                        let end = host.until(&process).unwrap_or(joiner.process.start);
                        joiner.cut_short(end)?;
                    }
                    joiner.finish()?;
                }
            }
        }
        for name in run_dir::names(&self.folder.nodes()).filter(|name| name.ends_with(".db")) {
            run_dir::replace(&nodes.join(&name), &fs::read(self.folder.nodes().join(&name))?)?;
        }
        let ledgers =
            steps.iter().filter_map(|heads| Some(&self.state.steps.get(&name_of(&heads[0]))?.ledger));
        Ok(serde_json::to_value(Vec::from_iter(ledgers))?)
    }

    /// The heads, by step.
    fn steps(&self) -> Result<Vec<Vec<RankFile>>> {
        let names = run_dir::names(&self.folder.heads()).filter(|name| name.ends_with(".db"));
        let head = |name: String| {
            let path = self.folder.heads().join(&name);
            let process = self.finished.get(&name).cloned().map_or_else(|| Joiner::describe(&path), Ok)?;
            Ok(RankFile { path, process })
        };
        Ok(merge::steps(names.map(head).collect::<Result<_>>()?))
    }

    /// Judges at most one window of each step. With `is_last`, there are no more slices.
    fn judge_once(&mut self, is_last: bool) -> Result<()> {
        let ends = self.state.shelf.window_ends();
        let steps = self.steps();
        let largest = steps.iter().flatten().map(|heads| heads[0].process.ranks).max();
        self.limits = Limits::new(self.profile.size_budget_bytes, largest.unwrap_or(1));
        let judged = steps.and_then(|steps| {
            let results =
                Vec::from_iter((0..steps.len()).map(|step| self.judge_step(&steps, step, &ends, is_last)));
            self.state.needs.retain(|name, _| steps.iter().flatten().any(|head| head.path.ends_with(name)));
            results.into_iter().collect()
        });
        self.state.shelf.hosts.iter_mut().for_each(|(name, host)| host.read = ends[name]);
        judged
    }

    fn judge_step(
        &mut self,
        steps: &[Vec<RankFile>],
        number: usize,
        ends: &BTreeMap<String, u64>,
        is_last: bool,
    ) -> Result<()> {
        let (heads, State { shelf, steps: known, needs }) = (&steps[number], &mut self.state);
        let processes = Vec::from_iter(heads.iter().map(name_of));
        if known.get(&processes[0]).is_some_and(|step| step.is_finished) {
            self.finished.extend(processes.into_iter().zip(heads.iter().map(|head| head.process.clone())));
            return Ok(());
        }
        let is_latest = self.alarms.is_some() && is_latest(steps, number);
        let (size, active) =
            (heads[0].process.ranks as usize, heads.iter().filter(|it| it.process.active).count());
        if size > 1 && active == 0 {
            is_latest.then(|| self.folder.withdraw_bulletin());
            return Ok(());
        }
        processes.iter().for_each(|process| _ = needs.entry(process.clone()).or_default());
        let age_ns = heads.iter().map(|head| head.process.end - head.process.start).max().unwrap_or(0);
        let is_running = heads.iter().any(|head| head.process.ending == Ending::Open) && !is_last;
        if size > 1 && active < size && is_running && age_ns < LONGEST_WINDOW_NS {
            is_latest.then(|| self.folder.withdraw_bulletin());
            return Ok(());
        }

        let mut window = Window::of(&self.folder, shelf, heads, ends, self.job.clone())?;
        let present =
            (window.is_whole && self.alarms.is_some()).then(|| Present::of(&window.timeline)).transpose()?;
        let stacks =
            (is_latest && window.is_whole).then(|| bulletin::stacks(&window.timeline)).transpose()?;
        let step = known.entry(processes[0].clone()).or_default();
        let is_full = !window.is_whole || shelf.waiting_bytes() > self.limits.window_bytes();
        let is_hung = present.as_ref().is_some_and(|it| it.hang.is_some());
        let began_ns =
            began_wall_ns(&heads[0]) - steps.iter().flatten().map(began_wall_ns).min().unwrap_or(0);
        let mut new = Vec::new();
        if let Some((judged, end)) = step.judge(&mut window, self.limits, (is_full, is_hung, is_last))? {
            let timeline = &window.timeline;
            new = step.ledger.add(&timeline.ranks[0], &judged, began_ns);
            let captures = timeline.job.captures.iter().rev().take(MOST_CAPTURES);
            let captures = captures.map(|[from, to]| timeline.job.start_wall_ns + from.0.midpoint(to.0));
            let worst = step.ledger.worst_moments().into_iter().map(|ns| began_wall_ns(&heads[0]) + ns);
            (step.moments, step.last, step.is_finished) =
                (worst.chain(captures).collect(), Some(judged), end.is_none());
            match end {
                Some(end) => needs.extend(window.needs(shelf, heads, end)),
                None => processes.iter().for_each(|process| _ = needs.remove(process)),
            }
            shelf.cancel_out(timeline, &Vec::from_iter(&processes));
        }

        let Some(alarms) = &mut self.alarms else { return Ok(()) };
        if let Some(present) = &present {
            let limit_ns = (self.profile.hang_timeout_s.unwrap_or(HANG_ALARM_S) * 1e9) as i64;
            let hang = present.hang.as_ref().filter(|it| it.is_deadlock() || it.saving_ns >= limit_ns);
            for (finding, has_warned) in
                [hang, present.memory_growth.as_ref()].into_iter().zip(&mut step.has_warned)
            {
                new.extend(finding.filter(|_| !std::mem::replace(has_warned, true)).cloned());
            }
            step.has_warned[0] &= is_hung;
        }
        // First, so that a command which asks for the status finds the finding there.
        let published = match &step.last {
            _ if !is_latest => Ok(()),
            None => {
                self.folder.withdraw_bulletin();
                Ok(())
            }
            Some(last) => {
                let status = step.ledger.status(last, &present.unwrap_or_default(), began_ns);
                bulletin::publish(&self.folder, status, (steps, number), &window.timeline, stacks)
            }
        };
        for finding in new {
            alarms.raise(&rankscope_analysis::Finding { step: number as u32, ..finding });
        }
        published
    }

    /// Passes the slices that no window needs, or with `is_last` all. Returns the files that there is no room for.
    fn thin(&mut self, is_last: bool) -> Result<Vec<std::path::PathBuf>> {
        let State { shelf, steps, needs } = &mut self.state;
        let mut needed: BTreeMap<&str, u64> = BTreeMap::new();
        for (process, &number) in needs.iter().filter(|_| !is_last) {
            let host = process.rsplitn(4, '.').last().context("a head has no name")?;
            needed.entry(host).and_modify(|first| *first = number.min(*first)).or_insert(number);
        }
        shelf.pass(&self.folder, is_last, |host| needed.get(host).copied().unwrap_or(u64::MAX))?;
        shelf.thin(
            &self.folder,
            self.limits,
            &Vec::from_iter(steps.values().flat_map(|step| &step.moments).copied()),
        )
    }
}

/// Whether a step is the one that `status` shows: the last to end, and of those that still run, one that communicates.
fn is_latest(steps: &[Vec<RankFile>], number: usize) -> bool {
    let order = |&step: &usize| {
        let processes = || steps[step].iter().map(|head| &head.process);
        let is_open = processes().any(|it| it.ending == Ending::Open);
        let end = processes().map(|it| it.wall.wall_ns_at(it.end)).max();
        (is_open, is_open && processes().any(|it| it.active), end.filter(|_| !is_open))
    };
    (0..steps.len()).max_by_key(order) == Some(number)
}

impl Step {
    /// Judges the next window if it can end yet. Returns it with its end, which is `None` for the step's last.
    fn judge(
        &mut self,
        window: &mut Window,
        limits: Limits,
        (is_full, is_hung, is_last): (bool, bool, bool),
    ) -> Result<Option<(Judged, Option<RunTime>)>> {
        let Some([settled, latest]) = window.ends().filter(|_| !is_last) else {
            return Ok(Some((Judged::next(&self.ledger, &mut window.timeline, None)?, None)));
        };
        let from = self.ledger.resumes_at(&window.timeline);
        let is_overdue = latest - from >= LONGEST_WINDOW_NS.max(2 * limits.period_ns());
        let end = match () {
            () if settled - from >= self.least_ns.max(limits.period_ns() / 2) => settled,
            () if is_full && 2 * (settled - from) >= latest - from => settled,
            // A long wait is judged once it is over, when its cause is known.
            () if (is_full || is_overdue) && !is_hung => latest,
            () => from,
        };
        if end <= from {
            return Ok(None);
        }
        let judged = Judged::next(&self.ledger, &mut window.timeline, Some(end))?;
        let is_put_off = judged.may_be_partial() && !is_full && !is_overdue;
        self.least_ns = if is_put_off { 2 * (end - from) } else { 0 };
        Ok((!is_put_off).then_some((judged, Some(end))))
    }
}
