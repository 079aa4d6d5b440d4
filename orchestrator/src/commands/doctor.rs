//! `rankscope doctor`: tries each thing that a run needs, by doing it.

mod gpu;

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER0, PERF_TYPE_SOFTWARE, perf_event_attr};
use perf_event_open_sys::perf_event_open;
use rankscope_report::printable;
use rankscope_report::words::{counted, duration};
use rankscope_spool::SpoolDirectory;
use rankscope_trace::Timeline;
use rankscope_trace::timeline::ClockMethod;

use super::print;
use crate::exit::Exit;
use crate::launch::install::{CACHE_DIR, Installed};
use crate::run_dir::RunDir;
use crate::slurm::{Allocation, Site};
use crate::{shell, trials};

#[derive(clap::Args)]
#[command(after_help = "To try the compute nodes too: salloc -N2 rankscope doctor")]
pub struct Arguments {
    /// Where your runs will go
    #[arg(default_value = ".")]
    dir: PathBuf,
}

enum Verdict {
    Works(String),
    /// Something that not every job needs is missing.
    Absent(String),
    /// What happened, and the remedy.
    Fails(String, String),
}
use Verdict::{Absent, Fails, Works};

pub fn execute(Arguments { dir }: Arguments) -> Result<Exit> {
    let mut all_work = true;
    let mut show = |name: &str, verdict: Verdict| {
        all_work &= !matches!(verdict, Fails(..));
        print(match verdict {
            Works(text) => format!("ok    {name:<12}{}\n", printable(&text)),
            Absent(text) => format!("-     {name:<12}{}\n", printable(&text)),
            Fails(text, remedy) => format!("FAIL  {name:<12}{}\n{:18}{remedy}\n", printable(&text), ""),
        })
    };
    let scratch = match tempfile::Builder::new().prefix(".rankscope-doctor-").tempdir_in(&dir) {
        Ok(scratch) => scratch,
        Err(error) => {
            let text = format!("cannot write in {}: {error}", dir.display());
            show("directory", Fails(text, "Give a folder that you can write to.".into()))?;
            return Ok(Exit::Code(1));
        }
    };
    let folder = &std::path::absolute(scratch.path())?;
    show("probe", probe(folder))?;
    show("spools", spools())?;
    show("MPI", mpi(folder))?;
    show("Slurm", slurm())?;
    let (cupti, nvml) = gpu::check(folder);
    show("CUPTI", cupti)?;
    nvml.map_or(Ok(()), |nvml| show("NVML", nvml))?;
    show("perf events", perf_events())?;
    let across = Allocation::current().map(|allocation| AcrossNodes::run(folder, allocation.nodes[0]));
    show("directory", directory(&dir, across.as_ref()))?;
    show("UDP", udp(across.as_ref()))?;
    Ok(Exit::Code(i32::from(!all_work)))
}

/// Profiles a command as a user would.
fn profile(folder: &Path, name: &str, words: &[&str]) -> Result<Timeline> {
    let (dir, mut run) = (folder.join(name), Command::new(std::env::current_exe()?));
    let output = run.args(["run", "-o"]).arg(&dir).arg("--").args(words).stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint =
        complaint.lines().find(|line| line.contains(char::is_alphabetic) && !line.starts_with("rankscope:"));
    ensure!(output.status.success(), "{}", complaint.unwrap_or("it failed"));
    Timeline::open(&dir.join("timeline.db"))
}

/// Profiles one of our own trials, in a run directory of its name.
fn profile_trial(folder: &Path, words: &[&str]) -> Result<Timeline> {
    let binary = std::env::current_exe()?;
    profile(folder, words[0], &[&[&*binary.to_string_lossy(), "trial"], words].concat())
}

/// The same for one that must leave no warning.
fn try_out(folder: &Path, words: &[&str]) -> Result<Timeline> {
    let timeline = profile_trial(folder, words)?;
    let rank = timeline.ranks.first().context("the probe did not wake")?;
    ensure!(rank.warnings.is_empty(), "{}", rank.warnings.join("; "));
    Ok(timeline)
}

fn probe(folder: &Path) -> Verdict {
    let remedy = format!("Set {CACHE_DIR} to a folder that allows programs and that all nodes see.");
    let installed = RunDir::at(folder).and_then(|dir| Installed::anywhere(&dir));
    match installed.and_then(|_| profile(folder, "trial", &["true"])) {
        Ok(timeline) if timeline.ranks.is_empty() => Fails("it recorded nothing".into(), remedy),
        Ok(_) => Works("it loads and records".into()),
        Err(error) => Fails(format!("{error:#}"), remedy),
    }
}

fn spools() -> Verdict {
    let directory = SpoolDirectory::of_run(&format!("doctor{}", std::process::id()));
    let claimed = directory.claim().map(drop);
    directory.remove_if_empty();
    let root = directory.path().parent().unwrap_or(Path::new("/")).display();
    match claimed {
        Ok(()) => Works(format!("{root} can hold them")),
        Err(error) => Fails(
            format!("cannot use {root}: {error}"),
            "Set RANKSCOPE_SPOOL_DIR to a node-local folder, or a killed rank loses its last half second."
                .into(),
        ),
    }
}

fn mpi(folder: &Path) -> Verdict {
    let Some(library) = trials::mpi::find() else {
        return Absent("no MPI library was found. Load your MPI module, and try again".into());
    };
    match try_out(folder, &["mpi", &library])
        .and_then(|it| it.ranks[0].mpi_library.clone().context("no call was recorded"))
    {
        Ok(version) => Works(format!("recorded a rank of {version}")),
        Err(error) => Fails(
            format!("{library}: {error:#}"),
            "Check that a program of this MPI runs here by itself; some run only on compute nodes.".into(),
        ),
    }
}

fn slurm() -> Verdict {
    match (Site::ask_patiently(), shell::find("scontrol")) {
        (Ok(Some(site)), _) if site.steps_can_overlap() => Works(format!("version {}", site.version())),
        (Ok(Some(site)), _) => {
            Absent(format!("version {} is older than 22.05, so jobs run without agents", site.version()))
        }
        (Ok(None), Some(_)) => Absent(
            "it is installed, but knows of no cluster. Check SLURM_CONF; until then jobs run here".into(),
        ),
        (Err(why), _) => Fails(
            format!("it does not answer: {why}"),
            "Try `scontrol ping`. Until it answers, a job file that may need Slurm is not run.".into(),
        ),
        (Ok(None), None) => Absent("not installed, so jobs run on this machine or through mpirun".into()),
    }
}

fn perf_events() -> Verdict {
    // The CPU clock, which is software event 0, in the layout that every kernel knows.
    let mut attributes =
        perf_event_attr { type_: PERF_TYPE_SOFTWARE, size: PERF_ATTR_SIZE_VER0, ..Default::default() };
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    // SAFETY: the attributes are at least as long as they say, and the descriptor is ours to close.
    let opened = unsafe { libc::close(perf_event_open(&mut attributes, 0, -1, -1, 0)) } == 0;
    match opened {
        true => Works("you may sample your own processes".into()),
        false => Absent("forbidden; rankscope runs without them. An administrator can set kernel.perf_event_paranoid to 2".into()),
    }
}

/// A run with one rank on each node of the allocation.
struct AcrossNodes {
    nodes: u32,
    timeline: Result<Timeline>,
}

impl AcrossNodes {
    fn run(folder: &Path, nodes: u32) -> AcrossNodes {
        let line = format!("srun --overlap -N{nodes} -n{nodes} --ntasks-per-node=1 sleep 0.5");
        AcrossNodes { nodes, timeline: profile(folder, "nodes", &Vec::from_iter(line.split(' '))) }
    }
}

fn directory(dir: &Path, across: Option<&AcrossNodes>) -> Verdict {
    let dir = dir.display();
    let Some(AcrossNodes { nodes, timeline }) = across else {
        return Works(format!("{dir} is writable. Whether nodes share it shows only inside an allocation"));
    };
    let all = counted(*nodes, "node");
    let trouble = match timeline {
        Ok(run) if run.ranks.len() == *nodes as usize && run.job.warnings.is_empty() => {
            return Works(format!("{dir} is shared by {all}, and agents start there"));
        }
        Ok(run) => format!("{} of {all} left data. {}", run.ranks.len(), run.job.warnings.join("; ")),
        Err(error) => format!("{error:#}"),
    };
    let remedy =
        "Keep run directories, rankscope itself and its cache on a file system that all nodes share.";
    Fails(trouble, remedy.into())
}

fn udp(across: Option<&AcrossNodes>) -> Verdict {
    let remedy = "Clocks will be aligned from the job's messages. For more, ask for UDP to be let through between nodes.";
    if let Some(AcrossNodes { timeline: Ok(timeline), .. }) = across
        && timeline.nodes.len() > 1
    {
        return match timeline.nodes.iter().find(|node| node.method == ClockMethod::Wall) {
            Some(node) => Fails(format!("no ping of {} was answered", node.name), remedy.into()),
            None => Works(format!(
                "pings align the nodes to within {}",
                duration(timeline.nodes.iter().filter_map(|it| it.bound_ns).max().unwrap_or(0))
            )),
        };
    }
    let echo = || -> std::io::Result<usize> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
            .or_else(|_| UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to(&[0], socket.local_addr()?).and_then(|_| socket.recv(&mut [0]))
    };
    match echo() {
        Ok(_) => Works(
            "works on this machine. Between nodes it shows only inside an allocation of two or more".into(),
        ),
        Err(error) => Fails(error.to_string(), remedy.into()),
    }
}
