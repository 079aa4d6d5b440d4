//! Gets the probe from `srun` into those of its tasks that can load it, and leaves the others untouched.
//!
//! Only the task's own node or container can tell which it is. But Slurm ends a task whose prolog is missing,
//! and the loader complains of a missing library. So the prolog is `env`, which every system has, and
//! the tasks get `LD_AUDIT` in place of `LD_PRELOAD`:
//!
//! - Where the loader finds that library, `slurm/prolog-starter.c`, it turns `env` into `slurm/task-prolog.sh`.
//! - Elsewhere `env` prints the environment. A variable with the name `export LD_AUDIT` makes one line of
//!   that an order to Slurm, which gives the task its own value back.

use std::ffi::{CStr, CString, c_int, c_void};
use std::path::Path;

use rankscope_spool::preload::{INJECTIONS, LD_PRELOAD, PROBE_PATH, PROLOG_STARTER};
use rankscope_spool::settings::RUN_DIR;
use rankscope_spool::unseen::{self, Obstacle};

use super::command_line::{self, CommandLine, get, is_ours, preload_list, set};
use super::variables::Variables;

const TASK_PROLOG: &str = "SLURM_TASK_PROLOG";
const ENV: &str = "/usr/bin/env";
const LD_AUDIT: &str = "LD_AUDIT";
const UNDO: &str = "export LD_AUDIT";
/// They stand for `--export`, and the first outranks the second.
const EXPORT_VARIABLES: [&str; 2] = ["SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"];

/// Its options that take no value, or only one that is joined to them.
const SHORT_FLAGS: &str = "EhHIkKlOQsuvVXZ";
#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "bcast", "compress", "contiguous", "disable-status", "exact", "exclusive", "external-launcher", "hold",
    "immediate", "interactive", "kill-on-bad-exit", "label", "multi-prog", "nice", "no-allocate", "no-kill",
    "oom-kill-step", "overcommit", "overlap", "oversubscribe", "preserve-env", "propagate", "pty", "quiet",
    "quit-on-interrupt", "reboot", "send-libs", "spread-job", "stepmgr", "test-only", "unbuffered", "use-min-nodes",
    "verbose", "wait-for-children", "x11",
];

/// What matters to us among `srun`'s own options.
#[derive(Default)]
struct Options {
    /// The words that hold a value of `--export`, with where in the word it starts.
    exports: Vec<(usize, usize)>,
    has_task_prolog: bool,
    is_multi_prog: bool,
    programs: Vec<usize>,
}

pub fn prepare(line: &mut CommandLine, entry: &str) {
    let options = Options::of(line);
    // The prolog tries only the node's own glibc.
    if note_programs(line, &options).contains(&Obstacle::OldGlibc) {
        return command_line::remove_probe();
    }
    let has_own_prolog = options.has_task_prolog || get(TASK_PROLOG).is_some_and(|it| it != ENV);
    // Slurm runs only one prolog, and the user's comes first. The tasks then get the probe unasked.
    let by_prolog = !has_own_prolog && !would_give_orders() && set_prolog().is_some();
    let unasked = (!by_prolog).then_some(entry);
    for &(at, start) in &options.exports {
        let (option, list) = line.word(at).unwrap_or_default().split_at(start);
        line.replace(at, format!("{option}{}", exports(list, unasked)));
    }
    if let Some(list) = EXPORT_VARIABLES.into_iter().find_map(get).filter(|_| options.exports.is_empty()) {
        set(EXPORT_VARIABLES[0], exports(&list, unasked));
    }
    if by_prolog && !options.programs.is_empty() {
        note_step_at_exit();
    }
}

impl Options {
    /// The options end at the program, which is the first word that can be run or cannot be an option's value.
    /// A colon begins the next part of a heterogeneous job.
    fn of(line: &CommandLine) -> Options {
        let (mut options, mut is_past_options) = (Options::default(), false);
        for at in 1..line.0.len() {
            let [before, word] = [at - 1, at].map(|at| line.word(at).unwrap_or_default());
            if word == ":" || is_past_options {
                is_past_options = word != ":";
                continue;
            }
            // Any start of a name will do that is no other option's.
            let is = |word: &str, name: &str, shortest| word.len() >= shortest && name.starts_with(word);
            let (name, is_joined) = word.split_once('=').map_or((word, false), |(name, _)| (name, true));
            if is(before, "--export", 5) {
                options.exports.push((at, 0));
            } else if is(name, "--export", 5) {
                options.exports.extend(is_joined.then_some((at, name.len() + 1)));
            } else if is(name, "--task-prolog", 8) {
                options.has_task_prolog = true;
            } else if is(name, "--multi-prog", 5) {
                options.is_multi_prog = true;
            } else if !word.starts_with('-')
                && (!may_await_value(before) || !names_no_program(before) && can_run(line, at))
            {
                options.programs.push(at);
                is_past_options = true;
            }
        }
        options
    }
}

/// Plugins add options, so one that is not known may be either way.
fn may_await_value(word: &str) -> bool {
    match (word.strip_prefix("--"), word.strip_prefix('-')) {
        (Some(name), _) => !name.is_empty() && !name.contains('=') && !FLAGS.contains(&name),
        (_, Some(letters)) => letters.trim_start_matches(|letter| SHORT_FLAGS.contains(letter)).len() == 1,
        _ => false,
    }
}

/// Options whose value may well be the name of a program, as in `-p test` or `--prolog ./prepare`.
fn names_no_program(option: &str) -> bool {
    ["-p", "-J", "-A", "-q", "-C", "-w", "-x", "-M", "-o", "-e", "-i"].contains(&option)
        || [
            "partition",
            "name",
            "account",
            "qos",
            "constraint",
            "prolog",
            "epilog",
            "output",
            "error",
            "input",
        ]
        .iter()
        .any(|ending| option.ends_with(ending))
}

fn can_run(line: &CommandLine, at: usize) -> bool {
    line.text(at).and_then(|name| unseen::find_program(name, Variables::current().get("PATH"))).is_some()
}

/// Whether Slurm would take a line within one of the job's own variables for an order, if `env` printed it.
fn would_give_orders() -> bool {
    let is_order =
        |line: &[u8]| [&b"export "[..], b"unset ", b"print "].iter().any(|it| line.starts_with(it));
    Variables::current().entries().any(|it| it.to_bytes().split(|&byte| byte == b'\n').skip(1).any(is_order))
}

fn set_prolog() -> Option<()> {
    let starter = Path::new(&get(PROBE_PATH)?).with_file_name(PROLOG_STARTER);
    let list = get(LD_AUDIT).unwrap_or_default();
    let theirs = list.split(':').filter(|it| !it.is_empty() && !it.ends_with(PROLOG_STARTER));
    let theirs: Vec<&str> = theirs.collect();
    set(LD_AUDIT, [&[starter.to_str()?], &theirs[..]].concat().join(":"));
    set(UNDO, theirs.join(":"));
    set(TASK_PROLOG, ENV);
    command_line::remove_probe();
    Some(())
}

/// A value of `--export` that lets our variables through, and otherwise means the same.
fn exports(list: &str, unasked: Option<&str>) -> String {
    let theirs = list.split(',').take_while(|it| !it.eq_ignore_ascii_case("NONE"));
    let theirs: Vec<String> = theirs
        .map(|item| match item.split_once('=') {
            Some((LD_PRELOAD, libraries)) if !libraries.starts_with(['"', '\'']) => {
                // With ALL, a variable that srun has wins over the option.
                if preload_list(None, &get(LD_PRELOAD).unwrap_or_default()).is_empty() {
                    command_line::remove(LD_PRELOAD);
                }
                format!("{LD_PRELOAD}={}", preload_list(unasked, libraries))
            }
            _ => item.into(),
        })
        .collect();
    if theirs.iter().any(|it| it.eq_ignore_ascii_case("ALL")) {
        return theirs.join(",");
    }
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let settings =
        names.filter(|name| name.starts_with("RANKSCOPE_") || INJECTIONS.contains(&&**name) && is_ours(name));
    let way_in = match unasked {
        Some(entry) => vec![format!("{LD_PRELOAD}={entry}")],
        None => vec![LD_AUDIT.into(), UNDO.into()],
    };
    settings.chain(way_in).chain(theirs).collect::<Vec<_>>().join(",")
}

/// The programs in the file of `--multi-prog`, whose lines begin with ranks.
fn listed_in(file: &CStr) -> Vec<CString> {
    let text = std::fs::read_to_string(&*file.to_string_lossy()).unwrap_or_default();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| CString::new(line.split_whitespace().nth(1)?).ok()).collect()
}

/// No probe runs between `srun` and its program, so this is the only place to look at that.
fn note_programs(line: &CommandLine, options: &Options) -> Vec<Obstacle> {
    let (run_dir, launch) = (get(RUN_DIR).unwrap_or_default(), std::process::id().to_string());
    let named = options.programs.iter().filter_map(|&at| line.text(at));
    let programs =
        named.flat_map(|name| if options.is_multi_prog { listed_in(name) } else { vec![name.into()] });
    let note = |program: CString| {
        let obstacle = Obstacle::in_program(&program, Variables::current().get("PATH"))?;
        unseen::note(run_dir.as_bytes(), None, launch.as_bytes(), obstacle, program.to_bytes());
        Some(obstacle)
    };
    programs.filter_map(note).collect()
}

fn note_step_at_exit() -> Option<()> {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(code: c_int, _: *mut c_void) {
        crate::contained(|| get(RUN_DIR).filter(|_| code == 0).map(|it| unseen::note_step(it.as_ref())));
    }
    // Silence from the nodes is then the run directory's fault, and not the cache's.
    let is_telling = get(PROBE_PATH)?.starts_with(&get(RUN_DIR)?);
    // SAFETY: the library is never unloaded, so the handler stays valid.
    is_telling.then(|| _ = unsafe { on_exit(handler, std::ptr::null_mut()) })
}
