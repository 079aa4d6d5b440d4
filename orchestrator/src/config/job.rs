//! A job, and the top level of the file that describes it.

use std::path::PathBuf;

use super::error::{Problem, quoted};
use super::fill::Filler;
use super::mapping::{self, Entry};
use super::profile::{self, Profile};
use super::slurm::{self, SlurmOption};
use super::tree::{Node, Value};
use super::{spelling, sweep};

pub(super) const KEYS: &[&str] =
    &["name", "command", "launcher", "ranks", "launcher_args", "slurm", "setup", "env", "profile", "sweep"];
pub(super) const LAUNCHER_NAMES: &[&str] = &["srun", "mpirun", "torchrun", "none"];
/// Keys that start with this are skipped, which gives anchors a place to be defined.
const SPARE_KEY_PREFIX: &str = "x-";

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

/// The keys of a file.
pub(super) fn top_level(root: &Node) -> Result<Vec<Entry<'_>>, Problem> {
    if !matches!(root.value, Value::Mapping(_)) {
        let found = root.describe();
        let message = format!("a job file is made of lines like `command: ./app`, but this is {found}");
        return Err(root.place.problem(message));
    }
    let mut entries = mapping::entries(root, "")?;
    entries.retain(|entry| !entry.key.starts_with(SPARE_KEY_PREFIX));
    // Before anything else, since a misspelt `sweep` or `command` explains the errors that would follow.
    match entries.iter().find(|entry| !KEYS.contains(&entry.key.as_str())) {
        Some(entry) => Err(unknown_key(entry)),
        None => Ok(entries),
    }
}

impl Job {
    /// The job at the first point of the file's matrix, if it has one.
    pub(super) fn read(root: &Node, default_name: String, folder: PathBuf) -> Result<Self, Problem> {
        let entries = top_level(root)?;
        let matrix = sweep::Section::read(&entries)?.matrix;
        Self::at(root, &entries, Filler::for_run(&matrix.points(1)?[0]), default_name, folder)
    }

    /// The job at the point that `filler` has the values of.
    pub(super) fn at(
        root: &Node,
        entries: &[Entry],
        mut filler: Filler,
        default_name: String,
        folder: PathBuf,
    ) -> Result<Self, Problem> {
        let find = |key: &str| entries.iter().find(|entry| entry.key == key);
        let mut given = |key: &str| -> Result<Option<Node>, Problem> {
            let Some(entry) = find(key) else { return Ok(None) };
            let mut node = entry.node.clone();
            filler.fill(key, &mut node)?;
            Ok(Some(node).filter(|node| !node.is_null()))
        };
        let no_command = || match find("command") {
            Some(entry) => entry.place.problem(EMPTY_COMMAND),
            None => root.place.problem("`command` is missing. Add a line like `command: ./app`"),
        };

        Ok(Self {
            name: given("name")?.as_ref().map_or(Ok(default_name), name)?,
            folder,
            command: command(&given("command")?.ok_or_else(no_command)?)?,
            launcher: given("launcher")?.as_ref().map(launcher).transpose()?,
            ranks: given("ranks")?.map(|node| node.count("ranks")).transpose()?,
            launcher_args: or_default(given("launcher_args")?, launcher_args)?,
            slurm: or_default(given("slurm")?, slurm::read)?,
            setup: or_default(given("setup")?, setup)?,
            env: or_default(given("env")?, env)?,
            profile: or_default(given("profile")?, Profile::read)?,
        })
    }
}

const EMPTY_COMMAND: &str = "`command` is empty. Give the program to run";

fn or_default<T: Default>(node: Option<Node>, read: fn(&Node) -> Result<T, Problem>) -> Result<T, Problem> {
    node.as_ref().map_or_else(|| Ok(T::default()), read)
}

fn unknown_key(entry: &Entry) -> Problem {
    let key = entry.key.as_str();
    let advice = if slurm::is_option(key) {
        "It is a Slurm option, and belongs under `slurm:`"
    } else if profile::KEYS.contains(&key) {
        "It belongs under `profile:`"
    } else if sweep::KEYS.contains(&key) {
        "It belongs under `sweep:`"
    } else {
        return entry.unknown(KEYS);
    };
    entry.place.problem(format!("unknown key {}. {advice}", quoted(key)))
}

fn name(node: &Node) -> Result<String, Problem> {
    node.convert("name", "text that can be part of a file name, with no `/` or control character", |text| {
        (!text.is_empty() && !text.contains(|c: char| c == '/' || c.is_control())).then(|| text.to_owned())
    })
}

fn command(node: &Node) -> Result<Command, Problem> {
    let words = node.texts("command")?;
    match (&node.value, words.first().map_or("", |first| first.trim())) {
        (_, "") => Err(node.place.problem(EMPTY_COMMAND)),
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
            Err(node.place.problem(format!("unknown launcher {}. {advice}", quoted(typed))))
        }
    }
}

fn launcher_args(node: &Node) -> Result<Vec<String>, Problem> {
    match node.scalar() {
        Some(text) => shlex::split(text).ok_or_else(|| {
            node.place.problem("`launcher_args` has a quote that is never closed, or ends in a backslash")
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
    let variable = |Entry { key, place, node }| {
        let is_identifier = key.starts_with(|c: char| !c.is_ascii_digit())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier {
            return Err(place.problem(format!(
                "{} cannot name a variable. Use letters, digits and `_`, with no digit first",
                quoted(&key)
            )));
        }
        let value = node.text(&key)?.to_owned();
        Ok((key, value))
    };
    mapping::entries(section, "env")?.into_iter().map(variable).collect()
}
