//! The `slurm` section: options for `sbatch`. Sites add their own, so names that are not listed here pass.

use super::error::{Problem, quoted};
use super::node::{Entry, Node};
use super::scalars;

/// The one-letter options in `sbatch --help`.
#[rustfmt::skip]
const SHORT_NAMES: &[(&str, &str)] = &[
    ("a", "array"), ("A", "account"), ("b", "begin"), ("B", "extra-node-info"), ("c", "cpus-per-task"),
    ("C", "constraint"), ("d", "dependency"), ("D", "chdir"), ("e", "error"), ("F", "nodefile"),
    ("G", "gpus"), ("h", "help"), ("H", "hold"), ("i", "input"), ("J", "job-name"), ("k", "no-kill"),
    ("L", "licenses"), ("m", "distribution"), ("M", "clusters"), ("n", "ntasks"), ("N", "nodes"),
    ("o", "output"), ("O", "overcommit"), ("p", "partition"), ("q", "qos"), ("Q", "quiet"),
    ("s", "oversubscribe"), ("S", "core-spec"), ("t", "time"), ("v", "verbose"), ("V", "version"),
    ("w", "nodelist"), ("W", "wait"), ("x", "exclude"),
];

/// Options that are on or off, though a few also take a word, as in `--exclusive=user`.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "contiguous", "exclusive", "hold", "ignore-pbs", "no-kill", "no-requeue", "overcommit", "oversubscribe",
    "parsable", "quiet", "reboot", "requeue", "spread-job", "test-only", "use-min-nodes", "verbose", "wait",
];

/// Options that need a value. Given bare, one of these would swallow the next argument of `sbatch`.
#[rustfmt::skip]
const VALUED: &[&str] = &[
    "account", "array", "bb", "bbf", "begin", "chdir", "cluster-constraint", "clusters", "comment",
    "constraint", "container", "core-spec", "cores-per-socket", "cpu-freq", "cpus-per-gpu", "cpus-per-task",
    "deadline", "delay-boot", "dependency", "distribution", "error", "exclude", "export", "export-file",
    "extra-node-info", "gid", "gpu-bind", "gpu-freq", "gpus", "gpus-per-node", "gpus-per-socket",
    "gpus-per-task", "gres", "gres-flags", "hint", "input", "job-name", "kill-on-invalid-dep", "licenses",
    "mail-type", "mail-user", "mcs-label", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu", "mincpus",
    "network", "nodefile", "nodelist", "nodes", "ntasks", "ntasks-per-core", "ntasks-per-gpu",
    "ntasks-per-node", "ntasks-per-socket", "open-mode", "output", "partition", "power", "prefer", "priority",
    "profile", "qos", "reservation", "signal", "sockets-per-node", "switches", "thread-spec",
    "threads-per-core", "time", "time-min", "tmp", "uid", "wait-all-nodes", "wckey",
];

/// One option for `sbatch`. Neither part holds a line break or NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmOption {
    /// The long name, with no leading dashes: `ntasks-per-node`.
    pub name: String,
    /// `None` for a switch, such as `exclusive`.
    pub value: Option<String>,
}

impl SlurmOption {
    /// `--name=value` or `--name`, as one argument. It is not quoted for a shell.
    pub fn argument(&self) -> String {
        match &self.value {
            Some(value) => format!("--{}={value}", self.name),
            None => format!("--{}", self.name),
        }
    }
}

/// Whether `key` is a spelling of one of Slurm's own options.
pub(super) fn is_option(key: &str) -> bool {
    let name = long_name(key);
    VALUED.contains(&name.as_str()) || SWITCHES.contains(&name.as_str())
}

pub(super) fn read(section: &Node) -> Result<Vec<SlurmOption>, Problem> {
    let entries = section.entries_by("slurm", long_name)?;
    entries.iter().filter_map(|entry| option(entry).transpose()).collect()
}

fn long_name(key: &str) -> String {
    let name = key.trim_start_matches('-');
    match SHORT_NAMES.iter().find(|(short, _)| *short == name) {
        Some((_, long)) => (*long).to_owned(),
        None => name.replace('_', "-"),
    }
}

/// `None` for a switch that is turned off.
fn option(entry: &Entry) -> Result<Option<SlurmOption>, Problem> {
    check_name(entry)?;
    let (name, node) = (entry.key.as_str(), entry.node);
    let named = |name: &str, value| Some(SlurmOption { name: name.to_owned(), value });
    let text = node.texts(name)?.join(",");
    if text.contains(['\n', '\r']) {
        return Err(node.id.problem(format!("the value of {} must not contain a line break", quoted(name))));
    }
    let switch = if VALUED.contains(&name) {
        if node.is_null() || node.items().is_empty() {
            return Err(entry.id.problem(format!("the Slurm option {} needs a value", quoted(name))));
        }
        None
    } else if node.is_null() {
        Some(true)
    } else if SWITCHES.contains(&name) {
        if text.is_empty() { Some(true) } else { scalars::boolean(&text) }
    } else {
        // For an option of the site's, `on` or `1` may well be the value that it wants.
        node.plain().and_then(|text| text.to_ascii_lowercase().parse().ok())
    };
    Ok(match switch {
        None => named(name, Some(text)),
        Some(true) => named(name, None),
        // Slurm requeues by default, so leaving this one out would not turn it off.
        Some(false) if name == "requeue" => named("no-requeue", None),
        Some(false) => None,
    })
}

fn check_name(entry: &Entry) -> Result<(), Problem> {
    let name = entry.key.as_str();
    let is_word = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
    let message = if !is_word {
        format!("{} is not the name of a Slurm option. Write options like `nodes: 4`", quoted(name))
    } else if name.len() == 1 {
        format!("sbatch has no option `-{name}`. Use the option's long name")
    } else if "wrap".starts_with(name) {
        // sbatch takes any unambiguous start of a name for the name.
        "`wrap` would replace the job that rankscope queues. Put the command under `command`".to_owned()
    } else {
        return Ok(());
    };
    Err(entry.id.problem(message))
}
