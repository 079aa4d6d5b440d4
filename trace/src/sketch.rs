//! Small runs drawn by hand, for tests. They go through real rank databases and the real merge.
//!
//! Times are milliseconds. Each rank leaves `MPI_Init` at zero and enters `MPI_Finalize` after its
//! last stroke. They all leave that together.

mod calls;
mod cpu;
mod gpu;
mod readings;

use anyhow::Result;
pub use cpu::{running, sampled};
pub use gpu::{cuda, upload};

use crate::merge::{Inputs, merge};
use crate::timeline::{Job, Outcome};
use crate::{
    Communicator, CommunicatorId, Ending, Event, Gap, Gpu, Kind, Loss, Members, NodeTime, Operation, Peer,
    Phase,
};
use crate::{GpuReading, NodeFile, NodeGpu, NodeWriter};
use crate::{ProcessInfo, RankWriter, Role, Stop, Timeline, Track, WallAnchor};

/// Nanoseconds in a sketch's unit of time.
pub const MS: i64 = 1_000_000;
/// The raw time at which a sketch's zero lies, on a node with no offset.
const ZERO_NS: i64 = 1000 * MS;

/// One event of a rank.
#[derive(Clone)]
pub struct Stroke {
    track: Track,
    name: String,
    span: (i64, i64),
    /// What to add to its start and its end.
    shift_ns: (i64, i64),
    /// All but its strings and its times.
    event: Event<NodeTime>,
    details: String,
    /// The line that it is called from.
    line: Option<u32>,
    /// Those of its communicator, unless that is the world.
    members: Option<Vec<u32>>,
    /// Makes it samples, and no event.
    fill: Option<cpu::Fill>,
}

/// An MPI call on the main thread.
pub fn mpi(name: &str, start: i64, end: i64) -> Stroke {
    on(Track::on_thread(Kind::Mpi, 1), name, start, end)
}

/// A kernel on the rank's own GPU.
pub fn kernel(name: &str, stream: u32, start: i64, end: i64) -> Stroke {
    on(Track::on_stream(Kind::Kernel, 0, stream), name, start, end)
}

/// An event on any track.
pub fn on(track: Track, name: &str, start: i64, end: i64) -> Stroke {
    let (shift_ns, event, details, line, members, fill) = Default::default();
    Stroke { track, name: name.into(), span: (start, end), shift_ns, event, details, line, members, fill }
}

/// A blocking send with tag 0.
pub fn send(to: u32, start: i64, end: i64) -> Stroke {
    mpi("MPI_Send", start, end).with(Role::Send, Phase::Whole, Peer::Rank(to), 0)
}

/// A blocking receive with tag 0.
pub fn recv(from: u32, start: i64, end: i64) -> Stroke {
    mpi("MPI_Recv", start, end).with(Role::Receive, Phase::Whole, Peer::Rank(from), 0)
}

/// A barrier of all ranks.
pub fn barrier(start: i64, end: i64) -> Stroke {
    mpi("MPI_Barrier", start, end).with(Role::AllToAll, Phase::Whole, Peer::Nobody, 0)
}

impl Stroke {
    /// Adds an operation on the world communicator, with tag 0.
    pub fn with(mut self, role: Role, phase: Phase, peer: Peer, request: u64) -> Stroke {
        let tag = (!role.is_collective()).then_some(0);
        let whole = Operation::new(role, CommunicatorId(1), peer);
        self.event.operations.push(Operation { phase, tag, bytes: Some(8), request, ..whole });
        self
    }

    /// Moves the call to another thread.
    pub fn on_thread(mut self, thread: u32) -> Stroke {
        self.track.thread = Some(thread);
        self
    }

    /// The rank is killed inside this call, at its end.
    pub fn unfinished(mut self) -> Stroke {
        for operation in self.event.operations.iter_mut().filter(|it| it.phase == Phase::Whole) {
            (operation.phase, operation.request) = (Phase::Post, u64::from(u32::MAX) + operation.role as u64);
        }
        self.event.unfinished = true;
        self
    }
}

/// A run of one step.
#[derive(Default)]
pub struct Sketch {
    ranks: Vec<(ProcessInfo, Vec<Stroke>)>,
    /// Each GPU that NVML sees: a rank on its node, its UUID, and its readings.
    monitored: Vec<(ProcessInfo, String, Vec<GpuReading<i64>>)>,
    placements: Vec<(u32, crate::cpu::Placement)>,
    readings: readings::Readings,
    segment_events: Option<u64>,
}

impl Timeline {
    /// Starts a sketch.
    pub fn sketch() -> Sketch {
        Sketch::default()
    }
}

impl Sketch {
    /// Adds a rank on node `n0`. A number that is skipped is a rank that was not captured.
    pub fn rank(mut self, rank: u32, strokes: impl IntoIterator<Item = Stroke>) -> Sketch {
        let wall = WallAnchor { raw: NodeTime(ZERO_NS), wall_ns: 0 };
        let mpi_library = Some("sketch".into());
        let process = ProcessInfo {
            host: "n0".into(),
            command: "sketch".into(),
            rank,
            active: true,
            mpi_library,
            wall,
            ..Default::default()
        };
        self.ranks.push((process, strokes.into_iter().collect()));
        self
    }

    /// Moves the last rank to a node whose raw clock is ahead by `offset`, and whose wall clock is
    /// wrong by `wall_error`.
    pub fn on_node(self, host: &str, offset: i64, wall_error: i64) -> Sketch {
        let wall = WallAnchor { raw: NodeTime(ZERO_NS + offset * MS), wall_ns: wall_error * MS };
        self.change(|process| (process.host, process.wall) = (host.into(), wall))
    }

    /// The last rank lost events in this span.
    pub fn losing(self, events: u64, start: i64, end: i64) -> Sketch {
        self.change(|process| {
            let (start, end) = (time(process, start), time(process, end));
            process.gaps.push(Gap { start, end, events: Some(events), cause: Loss::Overflow });
        })
    }

    /// The last rank's process was stopped in this span.
    pub fn stopped(self, start: i64, end: i64) -> Sketch {
        self.change(|process| {
            process.stops.push(Stop { start: time(process, start), end: time(process, end) });
        })
    }

    /// NVML sees one of the job's GPUs on the last rank's node. Rank 3's own is `GPU-3`.
    pub fn monitoring(mut self, uuid: &str, readings: impl IntoIterator<Item = GpuReading<i64>>) -> Sketch {
        let process = self.last();
        self.monitored.push((process, uuid.into(), readings.into_iter().collect()));
        self
    }

    /// Has the merge cut the run wherever it can.
    pub fn finely_cut(self) -> Sketch {
        Sketch { segment_events: Some(1), ..self }
    }

    /// Changes what is known about the last rank.
    pub fn change(mut self, change: impl FnOnce(&mut ProcessInfo)) -> Sketch {
        if let Some((process, _)) = self.ranks.last_mut() {
            change(process);
        }
        self
    }

    /// Writes and merges the ranks. The files are gone by the time this returns.
    pub fn build(self) -> Result<Timeline> {
        self.build_at(&tempfile::tempdir()?.path().join("timeline.db"))
    }

    /// The same, with the timeline's file kept.
    pub fn build_at(self, path: &std::path::Path) -> Result<Timeline> {
        let folder = tempfile::tempdir()?;
        let size = self.ranks.iter().map(|(process, _)| process.rank + 1).max().unwrap_or(0);
        let mut inputs = Inputs {
            job: Job { outcome: Outcome::Completed, ..Job::default() },
            segment_events: self.segment_events,
            ..Inputs::default()
        };
        let last_end =
            self.ranks.iter().flat_map(|(_, strokes)| strokes).map(|it| it.span.1).max().unwrap_or(0);
        for (mut process, mut strokes) in self.ranks {
            let mut end = strokes.iter().map(|stroke| stroke.span.1).max().unwrap_or(0);
            if strokes.iter().any(|stroke| stroke.event.unfinished) {
                process.ending = Ending::Killed;
            }
            if process.ending != Ending::Exited {
                inputs.job.outcome = Outcome::Killed;
            }
            if process.mpi_library.is_some() {
                strokes.insert(0, mpi("MPI_Init", 0, 0));
                if process.ending == Ending::Exited {
                    strokes.push(mpi("MPI_Finalize", end, last_end));
                    end = last_end;
                }
            }
            (process.ranks, process.start, process.end) = (size, time(&process, 0), time(&process, end));
            if process.gpus.is_empty() {
                process.gpus = vec![Gpu { uuid: format!("GPU-{}", process.rank), ..Gpu::default() }];
            }

            let mut writer = RankWriter::create(folder.path())?;
            let mut world = Communicator { members: Members::range(0, size), ..Default::default() };
            writer.add_communicator(&mut world)?;
            cpu::draw(&mut writer, &process, &mut strokes, &self.placements)?;
            self.readings.of_rank(&mut writer, &process)?;
            let mut groups = calls::Groups::default();
            for stroke in strokes {
                stroke.write(&process, &mut writer, &mut groups)?;
            }
            let name = format!("{}.db", process.rank);
            writer.finish(&name, &process)?;
            inputs.ranks.push(folder.path().join(name));
        }
        for (index, (process, uuid, readings)) in self.monitored.into_iter().enumerate() {
            let path = folder.path().join(format!("node{index}.db"));
            let mut writer = NodeWriter::create(&path)?;
            readings.iter().try_for_each(|it| writer.add_reading(0, it.at(time(&process, it.time))))?;
            let gpus = vec![NodeGpu { gpu: Gpu { uuid, ..Gpu::default() }, is_allocated: true }];
            let ProcessInfo { host, wall, .. } = process;
            writer.finish(&NodeFile { host, wall, gpus, ..NodeFile::default() })?;
            inputs.nodes.push(path);
        }
        inputs.nodes.extend(self.readings.of_nodes(folder.path())?);
        merge(inputs, path, &|_, _| ())?;
        Timeline::open(path)
    }
}

fn time(process: &ProcessInfo, ms: i64) -> NodeTime {
    NodeTime(process.wall.raw.0 + ms * MS)
}
