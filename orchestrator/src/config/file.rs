//! The keys of a job file. These structs read it and give its schema, in which their comments are the help text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

use super::error::{Problem, quoted};
use super::node::{Entry, Node, Value};
use super::profile::ProfileOptions;
use super::scalars::*;
use super::{de, slurm};

/// Keys that start with this are skipped, which gives anchors a place to be defined.
const SPARE_KEY_PREFIX: &str = "x-";

/// A job for rankscope to launch and profile.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "rankscope job", deny_unknown_fields, extend("patternProperties" = {"^(x-|<<$)": true}, "required" = ["command"]))]
pub(super) struct JobFile {
    /// Names the run. By default, this file's name without its extension.
    pub name: Option<JobName>,
    /// A string for the shell, or a list of words. Runs in this file's folder, once for each rank.
    #[schemars(with = "Texts")]
    pub command: Option<Node>,
    /// By default srun where Slurm is present, else mpirun if `ranks` is given, else none.
    #[schemars(with = "Option<LauncherWord>")]
    pub launcher: Option<Node>,
    /// How many ranks to start.
    pub ranks: Option<Count>,
    /// More arguments for the launcher: a list, or a string to split as a shell would.
    #[schemars(with = "Option<Texts>")]
    pub launcher_args: Option<Node>,
    /// Options for sbatch, such as `nodes: 4`. Ignored inside an allocation.
    #[schemars(with = "Option<BTreeMap<String, Option<Texts>>>")]
    pub slurm: Option<Node>,
    /// Lines that bash runs before the launch. One that fails stops the job.
    #[schemars(with = "Option<Texts>")]
    pub setup: Option<Node>,
    /// Environment variables. Values are literal text.
    #[schemars(with = "Option<BTreeMap<String, Option<Text>>>")]
    pub env: Option<Node>,
    /// What to measure, and within which limits.
    pub profile: Option<ProfileOptions>,
    /// Parameters for `{{ name }}` placeholders elsewhere in the file.
    #[expect(dead_code, reason = "`sweep_section` reads it first")]
    sweep: Option<SweepSection>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(rename = "Sweep", deny_unknown_fields)]
pub(super) struct SweepSection {
    /// The values of each parameter. A single run takes the first.
    #[schemars(with = "Option<BTreeMap<String, Or<Text, Vec<Texts>>>>")]
    pub matrix: Option<Node>,
    /// Points to leave out, each as the values of some parameters.
    #[schemars(with = "Option<Vec<BTreeMap<String, Or<Text, Vec<Texts>>>>>")]
    pub exclude: Option<Node>,
    /// How many times a sweep measures each point. 5 by default.
    pub repeats: Option<Count>,
    /// Runs of each point that come first and are not measured. None by default.
    pub warmup: Option<Number>,
    /// Lines that bash runs before anything is queued.
    #[schemars(with = "Option<Texts>")]
    pub build: Option<Node>,
    /// The most runs at once. By default 4 on Slurm, and 1 without.
    pub parallel: Option<Count>,
    /// How often a run is started again after a node failure, pre-emption or a disturbance. 2 by default.
    pub retries: Option<Number>,
    /// The most tasks in a job array. By default the site's limit.
    pub array_size: Option<Count>,
    /// Figures of merit to take from the job's output, by name.
    #[schemars(with = "Option<BTreeMap<String, Figure>>")]
    pub figures: Option<Node>,
    /// Judge the ranks' wall time, or the window without start-up and shut-down. wall by default.
    pub time: Option<TimingWord>,
    /// The smallest change that gets a verdict. 2% by default.
    pub threshold: Option<Percentage>,
    /// Whether the problem is fixed, or grows with the ranks. strong by default.
    pub scaling: Option<ScalingWord>,
    /// How many nights keep their timelines. 7 by default.
    pub keep: Option<Number>,
    /// A string for the shell, which gets the verdicts on stdin when a point has regressed.
    #[schemars(with = "Option<String>")]
    pub on_regression: Option<Node>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("required" = ["pattern", "better"]))]
pub(super) struct Figure {
    /// A regular expression for a line of output, with parentheses around the number.
    #[schemars(with = "String")]
    pub pattern: Option<Node>,
    /// The direction in which it improves.
    pub better: Option<BetterWord>,
}

/// The JSON Schema of a job file, as in `configs/job.schema.json`.
pub fn schema() -> String {
    // Draft 7 is the newest that the common YAML editors all follow.
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<JobFile>();
    format!("{:#}\n", schema.as_value())
}

/// The keys of a file.
pub(super) fn top_level(root: &Node) -> Result<Vec<Entry<'_>>, Problem> {
    if !matches!(root.value, Value::Mapping(_)) {
        let found = root.describe();
        return Err(root
            .id
            .problem(format!("a job file is made of lines like `command: ./app`, but this is {found}")));
    }
    let mut entries = root.entries("")?;
    entries.retain(|entry| !entry.key.starts_with(SPARE_KEY_PREFIX));
    // Before anything else, since a misspelt `sweep` or `command` explains the errors that would follow.
    let fields = de::keys::<JobFile>();
    if let Some(entry @ Entry { key, id, .. }) = entries.iter().find(|entry| !fields.contains(&entry.key)) {
        let advice = match key {
            _ if slurm::is_option(key) => "It is a Slurm option, and belongs under `slurm:`",
            _ if de::keys::<ProfileOptions>().contains(key) => "It belongs under `profile:`",
            _ if de::keys::<SweepSection>().contains(key) => "It belongs under `sweep:`",
            _ => return Err(entry.unknown(&fields)),
        };
        return Err(id.problem(format!("unknown key {}. {advice}", quoted(key))));
    }
    Ok(entries)
}

/// The `sweep` section, which is read before any placeholder is filled.
pub(super) fn sweep_section(root: &Node) -> Result<SweepSection, Problem> {
    let Some(section) = root.get("sweep") else { return Ok(SweepSection::default()) };
    let fields = de::keys::<JobFile>();
    match section.entries("sweep")?.iter().find(|entry| fields.contains(&entry.key)) {
        Some(Entry { key, id, .. }) => {
            Err(id.problem(format!("{} belongs at the top of the file, outside `sweep`", quoted(key))))
        }
        None => de::read("sweep", section),
    }
}
