//! `rankscope doctor`: tries each thing that a run needs, by doing it.

mod gpu;

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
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
            show(
                "directory",
                Fails(
                    format!("cannot write in {}: {error}", dir.display()),
                    "Give a folder that you can write to.".into(),
                ),
            )?;
            return Ok(Exit::Code(1));
        }
    };
    let scratch = std::path::absolute(scratch.path()).map(|path| (scratch, path))?;
    let folder = &scratch.1;
    show("probe", probe(folder))?;
    show("spools", spools())?;
    show("MPI", mpi(folder))?;
    show("Slurm", slurm())?;
    let (cupti, nvml) = gpu::check(folder);
    show("CUPTI", cupti)?;
    nvml.map_or(Ok(()), |nvml| show("NVML", nvml))?;
    show("perf events", perf_events())?;
    let nodes = Allocation::current().map(|allocation| allocation.nodes[0]);
    let across = nodes.map(|nodes| {
        (
            nodes,
            profile(
                folder,
                "nodes",
                &[
                    "srun",
                    "--overlap",
                    &format!("-N{nodes}"),
                    &format!("-n{nodes}"),
                    "--ntasks-per-node=1",
                    "sleep",
                    "0.5",
                ],
            ),
        )
    });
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
    let tried = RunDir::at(folder).and_then(|dir| Installed::anywhere(&dir)).and_then(|_| {
        ensure!(!profile(folder, "trial", &["true"])?.ranks.is_empty(), "it recorded nothing");
        Ok("it loads and records".to_owned())
    });
    tried.map_or_else(
        |error| {
            Fails(
                format!("{error:#}"),
                format!("Set {CACHE_DIR} to a folder that allows programs and that all nodes see."),
            )
        },
        Works,
    )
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
    // A perf_event_attr of the first layout: a disabled software CPU clock that leaves out the kernel.
    let attributes: [u64; 8] = [
        u64::from_ne_bytes([1u32, 64].map(u32::to_ne_bytes).concat().try_into().unwrap_or_default()),
        0,
        0,
        0,
        0,
        0b110_0001,
        0,
        0,
    ];
    // SAFETY: the attributes are as long as they say, and the descriptor is ours to close.
    let opened = unsafe {
        libc::close(libc::syscall(libc::SYS_perf_event_open, attributes.as_ptr(), 0, -1, -1, 0) as i32)
    } == 0;
    match opened {
        true => Works("you may sample your own processes".into()),
        false => Absent("forbidden; rankscope runs without them. An administrator can set kernel.perf_event_paranoid to 2".into()),
    }
}

type Across<'a> = Option<&'a (u32, Result<Timeline>)>;

fn directory(dir: &Path, across: Across) -> Verdict {
    let remedy =
        "Keep run directories, rankscope itself and its cache on a file system that all nodes share.";
    match across {
        None => Works(format!(
            "{} is writable. Whether nodes share it shows only inside an allocation",
            dir.display()
        )),
        Some((nodes, Ok(timeline)))
            if timeline.ranks.len() == *nodes as usize && timeline.job.warnings.is_empty() =>
        {
            Works(format!(
                "{} is shared by {}, and agents start there",
                dir.display(),
                counted(*nodes, "node")
            ))
        }
        Some((nodes, Ok(timeline))) => Fails(
            format!(
                "{} of {} left data. {}",
                timeline.ranks.len(),
                counted(*nodes, "node"),
                timeline.job.warnings.join("; ")
            ),
            remedy.into(),
        ),
        Some((_, Err(error))) => Fails(format!("{error:#}"), remedy.into()),
    }
}

fn udp(across: Across) -> Verdict {
    let remedy = "Clocks will be aligned from the job's messages. For more, ask for UDP to be let through between nodes.";
    if let Some((_, Ok(timeline))) = across.filter(|(_, run)| run.as_ref().is_ok_and(|it| it.nodes.len() > 1))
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
