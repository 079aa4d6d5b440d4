//! What a process can tell about itself and the launcher that started it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::parent_id;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs};

use rankscope_spool::{Process, clock, settings};

/// The only variables that are recorded, so that tokens and keys stay out of run directories.
const LAUNCHER_VARIABLES: [&str; 15] = [
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMIX_NAMESPACE",
    "PMI_RANK",
    "PMI_SIZE",
    "RANK",
    "SLURM_JOB_ID",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
    "WORLD_SIZE",
];

/// Programs that a launcher starts as tasks, but that only start the real ranks.
const LAUNCHERS: [&str; 9] = [
    "hydra_bstrap_proxy",
    "hydra_pmi_proxy",
    "mpiexec",
    "mpirun",
    "orted",
    "orterun",
    "prted",
    "rankscope",
    "srun",
];

/// The process that loaded this library. Zero until its constructor has run.
static LOADER_PID: AtomicU32 = AtomicU32::new(0);

/// Lets a forked child tell that it is one.
pub fn note_load() {
    LOADER_PID.store(std::process::id(), Relaxed);
}

/// Describes this process.
pub fn describe(start_ns: u64, awake: bool, wants_samples: bool) -> Process {
    let ancestors: Vec<u32> =
        std::iter::successors(Some(parent_id()), |&pid| parent_of(pid)).take(16).collect();
    let variable = |name: &&str| Some((name.to_string(), env::var(name).ok()?.chars().take(200).collect()));
    let mut launcher: BTreeMap<_, _> = LAUNCHER_VARIABLES.iter().filter_map(variable).collect();
    if launcher.contains_key("PMI_RANK") {
        launcher.extend(ancestors.iter().find_map(|&pid| hydra_address(pid)).map(|it| ("HYDRA".into(), it)));
    }
    Process {
        host: settings::host_name(),
        command: command(),
        start_ns,
        raw_and_wall_ns: clock::raw_and_wall_ns(),
        ancestors,
        launcher,
        awake,
        wants_samples,
        pid_namespace: fs::metadata("/proc/self/ns/pid").ok().map(|it| it.ino()),
        is_offshoot: is_forked() || is_from_multiprocessing(),
    }
}

/// Whether this process only helps its parent, as a data loader's worker does.
pub fn is_worker() -> bool {
    is_forked() || is_from_multiprocessing() && !is_task()
}

fn is_forked() -> bool {
    ![0, std::process::id()].contains(&LOADER_PID.load(Relaxed))
}

/// Python starts its workers and their helpers as `python -c "from multiprocessing.spawn import ..."`.
fn is_from_multiprocessing() -> bool {
    arguments("self").windows(2).any(|pair| pair[0] == "-c" && pair[1].contains("from multiprocessing."))
}

/// About how many ranks this process is one of.
pub fn launch_size() -> u64 {
    let sizes = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"];
    sizes.iter().find_map(|name| env::var(name).ok()?.parse().ok()).unwrap_or(1)
}

/// Whether a launcher started this very process as a rank, as opposed to one of its ancestors.
pub fn is_task() -> bool {
    let is = |name, pid: u32| env::var(name).is_ok_and(|value| value.parse() == Ok(pid));
    // The batch shell has a task pid too, but is in no numbered step.
    let in_step = env::var("SLURM_STEP_ID").is_ok_and(|id| id.parse::<i32>().is_ok_and(|id| id >= 0));
    // Slurm's task prologs and epilogs get the task's variables too.
    let is_slurms_script =
        || fs::read(format!("/proc/{}/comm", parent_id())).is_ok_and(|it| it.starts_with(b"slurmstepd"));
    let started = is(settings::RANK_PARENT, parent_id())
        || in_step && is("SLURM_TASK_PID", std::process::id())
        || ["TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"].into_iter().any(is_new_here)
            && !is_slurms_script();
    started && !LAUNCHERS.contains(&command().split('.').next().unwrap_or_default())
}

/// Whether this process has a variable that its parent did not start with.
fn is_new_here(name: &str) -> bool {
    let has_it = |environment: Vec<u8>| {
        let prefix = format!("{name}=");
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix.as_bytes()))
    };
    env::var_os(name).is_some()
        && fs::read(format!("/proc/{}/environ", parent_id())).is_ok_and(|it| !has_it(it))
}

fn command() -> String {
    let first = arguments("self").into_iter().next().unwrap_or_default();
    first.rsplit('/').next().unwrap_or_default().chars().take(200).collect()
}

fn arguments(process: &str) -> Vec<String> {
    let line = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    line.split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command's name comes first, in brackets, and may itself hold brackets and spaces.
    let parent =
        String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
    (parent > 1).then_some(parent)
}

/// MPICH's launcher puts no job id in the environment, but its proxies all dial the same address.
fn hydra_address(pid: u32) -> Option<String> {
    arguments(&pid.to_string()).into_iter().skip_while(|word| word != "--control-port").nth(1)
}
