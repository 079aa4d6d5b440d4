//! `schedule.json`: all that a night will run, fixed when it begins. Its runs never read the YAML file.

use std::collections::BTreeSet;

use anyhow::Result;
use rand::seq::SliceRandom;
use rankscope_history::{Commit, History, Load, Night, Point};
use rankscope_spool::settings::file_name_part;
use serde::{Deserialize, Serialize};

use crate::config::{Job, Profile, Sweep};
use crate::launch::plan::{self, Plan};
use crate::messages;
use crate::slurm::{Allocation, Cluster, Site, queue};

pub const FORMAT: u32 = 1;
const PARALLEL_ON_SLURM: u32 = 4;
/// The sweep names its jobs, to find them again, and keeps their output, to read figures from it.
const OWN_OPTIONS: [&str; 4] = ["job-name", "output", "error", "open-mode"];

#[derive(Serialize, Deserialize)]
pub struct Schedule {
    pub format: u32,
    pub night: Night,
    /// Starts the names of the night's Slurm jobs, and of no others.
    pub job_prefix: String,
    pub on_slurm: bool,
    /// Where its jobs are, from whichever machine the night is resumed.
    #[serde(default)]
    pub cluster: Cluster,
    pub parallel: u32,
    /// How often a disturbed run is started again.
    #[serde(default)]
    pub retries: u32,
    /// For each point, how it has lately fared for cores.
    #[serde(default)]
    pub usual_loads: Vec<Option<Load>>,
    /// For each of the night's figures.
    pub patterns: Vec<String>,
    pub points: Vec<PlannedPoint>,
    /// The warm-up runs and then the others, each shuffled so that a slow hour does not fall on one point.
    pub order: Vec<RunId>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct PlannedPoint {
    pub point: Point,
    pub name: String,
    pub script: String,
    /// The command line that starts its ranks.
    pub words: Vec<String>,
    pub is_bare: bool,
    pub profile: Profile,
    /// Points with equal options can share an array.
    pub sbatch_options: Vec<String>,
    pub definition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    /// Its place among the points.
    pub point: usize,
    pub is_warmup: bool,
    /// Counts from 1.
    pub repeat: u32,
}

impl RunId {
    /// `p3-r2`, or `p3-w1` for a warm-up run.
    pub fn name(self) -> String {
        format!("p{}-{}{}", self.point + 1, if self.is_warmup { 'w' } else { 'r' }, self.repeat)
    }
}

impl Schedule {
    /// The most tasks in one array; zero where the site allows no arrays.
    pub fn array_size(&self, wanted: Option<u32>) -> usize {
        let allowed = queue::array_size(self.on_slurm.then_some(&self.cluster));
        allowed.min(wanted.map_or(usize::MAX, |wanted| wanted as usize))
    }

    /// For a night that has no number yet. A dry run may be for another machine.
    pub fn draft(sweep: &Sweep, is_local: bool, is_dry: bool) -> Result<Schedule> {
        if !is_local && !is_dry && may_want_slurm(sweep) {
            queue::await_controller()?;
        }
        // Neither a dry run nor a local one needs a controller.
        let ask = if is_dry { Site::ask } else { Site::ask_patiently };
        let is_silent = may_want_slurm(sweep) && Allocation::current().is_none() && ask().is_err();
        let plan = |job| match is_silent {
            true if is_dry => Plan::of(job, true),
            true => Plan::on_this_machine(job),
            false => {
                Plan::of(job, false).or_else(|error| if is_dry { Plan::of(job, true) } else { Err(error) })
            }
        };
        let plans = sweep.points.iter().map(|(_, job)| plan(job)).collect::<Result<Vec<Plan>>>()?;
        let on_slurm = !is_local && plans.iter().any(|plan| plan.needs_allocation);
        let mut notes: BTreeSet<String> = plans.iter().flat_map(|plan| plan.notes.clone()).collect();
        let options = sweep.points.iter().flat_map(|(_, job)| &job.slurm);
        let unused = options.filter(|option| on_slurm && OWN_OPTIONS.contains(&option.name.as_str()));
        notes.extend(
            unused.map(|option| format!("`slurm.{}` is not used, since a sweep sets it itself", option.name)),
        );
        let wanted = if on_slurm { Cluster::wanted() } else { Vec::new() };
        if let [first, _, ..] = &wanted[..] {
            let name = first.name().unwrap_or_default();
            notes.insert(format!(
                "all runs go to the cluster {name}, since times on different ones cannot be compared"
            ));
        }
        let cluster = wanted.into_iter().next().or_else(|| on_slurm.then(Cluster::local)).unwrap_or_default();
        notes.iter().for_each(messages::note);

        let settings = &sweep.settings;
        let runs = |is_warmup, count| {
            let of_point = |point| (1..=count).map(move |repeat| RunId { point, is_warmup, repeat });
            let mut runs: Vec<RunId> = (0..plans.len()).flat_map(of_point).collect();
            runs.shuffle(&mut rand::rng());
            runs
        };
        Ok(Schedule {
            format: FORMAT,
            night: Night {
                sweep: sweep.name.clone(),
                criteria: settings.criteria.clone(),
                ..Night::default()
            },
            job_prefix: format!("{}.{:08x}.", file_name_part(&sweep.name), rand::random::<u32>()),
            on_slurm,
            cluster,
            parallel: settings.parallel.unwrap_or(if on_slurm { PARALLEL_ON_SLURM } else { 1 }),
            retries: settings.retries,
            usual_loads: Vec::new(),
            patterns: settings.patterns.clone(),
            order: [runs(true, settings.warmup), runs(false, settings.repeats)].concat(),
            points: sweep
                .points
                .iter()
                .zip(plans)
                .map(|((point, job), plan)| planned(point, job, plan))
                .collect(),
        })
    }

    pub fn begun(
        mut self,
        number: u32,
        commit: Option<Commit>,
        history: Option<&History>,
    ) -> Result<Schedule> {
        if let Some(history) = history {
            let usual = |planned: &PlannedPoint| {
                history.usual_load(&self.night.sweep, &planned.point, &planned.definition)
            };
            self.usual_loads = self.points.iter().map(usual).collect::<Result<_>>()?;
        }
        let started = now();
        self.night = Night { number, started, commit, ..self.night };
        Ok(self)
    }

    /// Whether finishing this night does what `draft` asks for, with the code that is now checked out.
    pub fn continues(&self, draft: &Schedule, commit: Option<Commit>) -> bool {
        let runs = |schedule: &Schedule| schedule.order.iter().copied().collect::<BTreeSet<_>>();
        // The runs themselves may write to tracked files, so only the hash counts.
        self.night.commit.as_ref().map(|it| &it.id) == commit.as_ref().map(|it| &it.id)
            && (self.on_slurm, &self.points, &self.patterns)
                == (draft.on_slurm, &draft.points, &draft.patterns)
            && self.night.criteria.figures == draft.night.criteria.figures
            && runs(self) == runs(draft)
    }

    /// The runs that go into the history, by point and repeat.
    pub fn measured(&self) -> impl Iterator<Item = RunId> + use<> {
        self.order.iter().copied().filter(|run| !run.is_warmup).collect::<BTreeSet<_>>().into_iter()
    }

    /// `n=2 (run 3)`.
    pub fn describe(&self, run: RunId) -> String {
        let kind = if run.is_warmup { "warm-up run" } else { "run" };
        format!("{} ({kind} {})", self.points[run.point].point.label(), run.repeat)
    }
}

pub fn may_want_slurm(sweep: &Sweep) -> bool {
    sweep.points.iter().any(|(_, job)| plan::may_want_slurm(job))
}

fn planned(point: &Point, job: &Job, plan: Plan) -> PlannedPoint {
    let is_own = |option: &String| OWN_OPTIONS.contains(&option[2..].split('=').next().unwrap_or_default());
    // Without the folder, which is another one in each CI job.
    let definition = serde_json::json!([plan.launch, job.setup, job.env, plan.sbatch_options]).to_string();
    PlannedPoint {
        point: point.clone(),
        name: if point.0.is_empty() { job.name.clone() } else { format!("{} {}", job.name, point.label()) },
        words: plan.words,
        script: plan.script,
        is_bare: plan.is_bare,
        profile: job.profile.clone(),
        sbatch_options: plan.sbatch_options.into_iter().filter(|option| !is_own(option)).collect(),
        definition: format!("{:08x}", crc32fast::hash(definition.as_bytes())),
    }
}

/// As a night's `started` has it.
pub fn now() -> String {
    jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}
