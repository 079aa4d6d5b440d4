//! A job, as one point of a file makes it.

use std::path::PathBuf;

use super::error::{Problem, quoted};
use super::file::JobFile;
use super::fill::Filler;
use super::node::{Entry, Node, Value};
use super::profile::Profile;
use super::scalars::{Count, JobName, LAUNCHER_NAMES};
use super::slurm::{self, SlurmOption};
use super::{de, spelling};

/// A checked job file. No text in it holds a NUL.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// By default the file's stem. Holds no `/` or control character, so it can be part of a file name.
    pub name: String,
    /// The absolute path of the file's folder, where the command runs.
    pub folder: PathBuf,
    /// What to run.
    pub command: Command,
    /// What starts the ranks, if the file says.
    pub launcher: Option<Launcher>,
    /// How many ranks to start, if the file says. At least 1.
    pub ranks: Option<u32>,
    /// More arguments for the launcher.
    pub launcher_args: Vec<String>,
    /// Options for `sbatch`, in file order.
    pub slurm: Vec<SlurmOption>,
    /// Shell code to run before the launch. An item may span lines, so that an `if` stays whole.
    pub setup: Vec<String>,
    /// Variables and their literal values, in file order. Each name is a shell identifier.
    pub env: Vec<(String, String)>,
    /// What to measure.
    pub profile: Profile,
}

/// What a job runs. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Text for a shell to interpret.
    Shell(String),
    /// A program and its arguments, passed as they are.
    Words(Vec<String>),
}

/// What starts the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Slurm's `srun`.
    Srun,
    /// The MPI library's `mpirun`.
    Mpirun,
    /// PyTorch's `torchrun`.
    Torchrun,
    /// Nothing: the command is run directly.
    None,
}

impl Job {
    /// The job at the point that `filler` has the values of.
    pub(super) fn at(
        root: &Node,
        entries: &[Entry],
        mut filler: Filler,
        default_name: String,
        folder: PathBuf,
    ) -> Result<Self, Problem> {
        let mut pairs = Vec::new();
        for entry in entries.iter().filter(|entry| entry.key != "sweep") {
            let mut node = entry.node.clone();
            filler.fill(&entry.key, &mut node)?;
            pairs.push((Node::word(entry.id, entry.key.clone()), node));
        }
        let filled = Node { id: root.id, value: Value::Mapping(pairs) };
        let file: JobFile = de::read("", &filled)?;
        let no_command = || match entries.iter().find(|entry| entry.key == "command") {
            Some(entry) => entry.id.problem(EMPTY_COMMAND),
            None => root.id.problem("`command` is missing. Add a line like `command: ./app`"),
        };
        let options = file.profile.unwrap_or_default();
        let window = filled.get("profile").and_then(|profile| profile.get("capture"));
        options.capture.iter().zip(window).try_for_each(|(capture, section)| capture.check(section))?;

        Ok(Self {
            name: file.name.map_or(default_name, JobName::value),
            folder,
            command: command(&file.command.ok_or_else(no_command)?)?,
            launcher: file.launcher.as_ref().map(launcher).transpose()?,
            ranks: file.ranks.map(Count::value),
            launcher_args: or_default(file.launcher_args, launcher_args)?,
            slurm: or_default(file.slurm, slurm::read)?,
            setup: or_default(file.setup, setup)?,
            env: or_default(file.env, env)?,
            profile: options.apply(&Profile::default()),
        })
    }
}

const EMPTY_COMMAND: &str = "`command` is empty. Give the program to run";

pub(super) fn or_default<T: Default>(
    node: Option<Node>,
    read: fn(&Node) -> Result<T, Problem>,
) -> Result<T, Problem> {
    node.as_ref().map_or_else(|| Ok(T::default()), read)
}

fn command(node: &Node) -> Result<Command, Problem> {
    let words = node.texts("command")?;
    match (&node.value, words.first().map_or("", |first| first.trim())) {
        (_, "") => Err(node.id.problem(EMPTY_COMMAND)),
        (Value::List(_), _) => Ok(Command::Words(words)),
        (_, text) => Ok(Command::Shell(text.to_owned())),
    }
}

fn launcher(node: &Node) -> Result<Launcher, Problem> {
    let typed = node.scalar().ok_or_else(|| node.mismatch("launcher", "one word, such as `srun`"))?;
    match typed.trim().to_ascii_lowercase().as_str() {
        "srun" => Ok(Launcher::Srun),
        "mpirun" => Ok(Launcher::Mpirun),
        "torchrun" => Ok(Launcher::Torchrun),
        "none" => Ok(Launcher::None),
        other => {
            let advice = match other.split_once(' ') {
                Some((first, _)) if LAUNCHER_NAMES.contains(&first) => {
                    "Its arguments belong under `launcher_args`".to_owned()
                }
                _ => spelling::advice(other, LAUNCHER_NAMES),
            };
            Err(node.id.problem(format!("unknown launcher {}. {advice}", quoted(typed))))
        }
    }
}

fn launcher_args(node: &Node) -> Result<Vec<String>, Problem> {
    match node.scalar() {
        Some(text) => shlex::split(text).ok_or_else(|| {
            node.id.problem("`launcher_args` has a quote that is never closed, or ends in a backslash")
        }),
        None => node.texts("launcher_args"),
    }
}

fn setup(node: &Node) -> Result<Vec<String>, Problem> {
    let items = node.texts("setup")?;
    let code = items.iter().filter(|item| !item.trim().is_empty());
    Ok(code.map(|item| item.trim_end_matches('\n').to_owned()).collect())
}

fn env(section: &Node) -> Result<Vec<(String, String)>, Problem> {
    let variable = |Entry { key, id, node }| {
        let is_identifier = key.starts_with(|c: char| !c.is_ascii_digit())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier {
            return Err(id.problem(format!(
                "{} cannot name a variable. Use letters, digits and `_`, with no digit first",
                quoted(&key)
            )));
        }
        let value = node.text(&key)?.to_owned();
        Ok((key, value))
    };
    section.entries("env")?.into_iter().map(variable).collect()
}
