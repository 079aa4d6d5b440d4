//! A made-up job, written as real rank and node databases: a stencil on GPUs with a halo exchange.
//!
//! Ranks form a torus, four to a node. In each step a rank runs three kernels, copies its edges to the
//! host, exchanges them with its four neighbours, and joins a sum over all. One rank's `stencil` takes
//! 1.6 times as long as the others'. Every time follows from the rank and the step alone, so ranks are
//! written one at a time and the run is the same every time.

use std::path::Path;

use anyhow::{Result, ensure};
use rankscope_trace::clock::ping_parent;
use rankscope_trace::cpu::{Method, Sampling};
use rankscope_trace::{
    Communicator, CommunicatorId, Event, Gpu, GpuReading, Kind, Members, NodeFile, NodeGpu,
};
use rankscope_trace::{Frame, RankReading, Sample, StackId, State};
use rankscope_trace::{
    NodeTime, NodeWriter, Operation, Peer, Phase, Ping, ProcessInfo, RankWriter, Role, Track, WallAnchor,
};
use rayon::prelude::*;

const RANKS_PER_NODE: u32 = 4;
const EVENTS_PER_STEP: u64 = 22;
const US: i64 = 1000;
const STENCIL_NS: i64 = 1500 * US;
const HALO_BYTES: u64 = 256 << 10;
/// From the post of a message to its arrival.
const FLIGHT_NS: i64 = 60 * US;
/// From the last entry to the sum to everybody's return.
const SUM_NS: i64 = 40 * US;
/// Between two calls, and the length of one that only posts or launches.
const CALL_NS: i64 = 4 * US;
const INIT_NS: i64 = 5000 * US;
const READING_NS: usize = 100_000_000;
const PING_NS: usize = 250_000_000;
const PID: u32 = 4000;
/// That of a real agent in a long job.
const SAMPLE_NS: i64 = 10_618 * US;

pub struct Halo {
    pub straggler: u32,
    /// Whether ranks have CPU samples and readings too.
    pub is_sampled: bool,
    ranks: u32,
    /// When each step begins, and when the last one ends, on the true clock.
    starts: Vec<i64>,
}

impl Halo {
    /// With about so many events in all, but at least twenty steps: a saving under 10 ms is no finding.
    pub fn new(ranks: u32, events: u64) -> Halo {
        let mut halo = Halo {
            straggler: ranks / 8 * 5 + ranks % 8 / 2,
            is_sampled: false,
            ranks,
            starts: vec![INIT_NS],
        };
        for step in 0..(events / EVENTS_PER_STEP / u64::from(ranks)).max(20) as usize {
            let last = (0..ranks).map(|rank| halo.exchanged(rank, step)).max().unwrap_or(0);
            halo.starts.push(last + 2 * CALL_NS + SUM_NS);
        }
        halo
    }

    /// Makes a run directory that has not been merged yet.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let (ranks, nodes) = (folder.join("ranks"), folder.join("nodes"));
        ensure!(!ranks.exists(), "{} already holds a run", folder.display());
        [&ranks, &nodes].into_iter().try_for_each(std::fs::create_dir_all)?;
        let manifest =
            r#"{"format": 1, "name": "halo", "stage": "done", "outcome": "completed", "exit_code": 0}"#;
        std::fs::write(folder.join("run.json"), manifest)?;
        (0..self.ranks).into_par_iter().try_for_each(|rank| self.write_rank(&ranks, rank))?;
        (0..self.ranks.div_ceil(RANKS_PER_NODE))
            .into_par_iter()
            .try_for_each(|node| self.write_node(&nodes, node))
    }

    /// The opposite of direction `d` is `d ^ 1`.
    fn neighbours(&self, rank: u32) -> [u32; 4] {
        let row = self.ranks.isqrt();
        [1, self.ranks - 1, row, self.ranks - row].map(|offset| (rank + offset) % self.ranks)
    }

    /// The lengths of the three kernels and the copy.
    fn gpu_work(&self, rank: u32, step: usize) -> [i64; 4] {
        let mixed = (u64::from(rank) << 32 | step as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise = ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as i64;
        let stencil = if rank == self.straggler { STENCIL_NS * 8 / 5 } else { STENCIL_NS };
        [
            stencil + noise % (60 * US),
            300 * US + noise % (7 * US),
            90 * US + noise % US,
            110 * US + noise % 900,
        ]
    }

    /// When a rank's GPU is done and its host goes on.
    fn computed(&self, rank: u32, step: usize) -> i64 {
        self.starts[step] + 4 * CALL_NS + self.gpu_work(rank, step).iter().map(|it| it + US).sum::<i64>()
    }

    /// When it has its neighbours' edges. Each rank takes eight calls and the gaps between them to post.
    fn exchanged(&self, rank: u32, step: usize) -> i64 {
        let posted = |rank| self.computed(rank, step) + 17 * CALL_NS;
        self.neighbours(rank).into_iter().map(posted).fold(posted(rank), i64::max) + FLIGHT_NS
    }

    fn end(&self) -> i64 {
        self.starts[self.starts.len() - 1] + 1000 * US
    }

    fn write_rank(&self, folder: &Path, rank: u32) -> Result<()> {
        let node = rank / RANKS_PER_NODE;
        let mut pen = Pen { writer: RankWriter::create(folder)?, node };
        let members = Members::range(0, self.ranks);
        pen.writer.add_communicator(&mut Communicator { members, ..Default::default() })?;
        pen.call(Kind::Mpi, "MPI_Init", 0, INIT_NS, Event::default())?;
        for step in 0..self.starts.len() - 1 {
            self.write_step(&mut pen, rank, step)?;
        }
        pen.call(
            Kind::Mpi,
            "MPI_Finalize",
            self.starts[self.starts.len() - 1],
            self.end(),
            Event::default(),
        )?;
        if self.is_sampled {
            self.write_samples(&mut pen, rank)?;
        }
        let process = ProcessInfo {
            host: host(node),
            pid: PID,
            command: "halo".into(),
            rank,
            ranks: self.ranks,
            active: true,
            mpi_library: Some("made up".into()),
            start: raw(node, 0),
            end: raw(node, self.end()),
            wall: wall(node),
            gpus: vec![gpu(rank, 0)],
            ..ProcessInfo::default()
        };
        pen.writer.finish(&format!("rank{rank}.db"), &process)
    }

    fn write_step(&self, pen: &mut Pen, rank: u32, step: usize) -> Result<()> {
        let (start, end) = (self.starts[step], self.starts[step + 1]);
        let (computed, exchanged) = (self.computed(rank, step), self.exchanged(rank, step));
        pen.call(Kind::Range, "step", start, end, Event::default())?;
        pen.call(Kind::Range, "compute", start + US, computed, Event::default())?;
        pen.call(Kind::Range, "exchange", computed + US, exchanged + US, Event::default())?;

        let shape = pen.writer.intern(r#"{"grid":[512,512,1],"block":[32,8,1],"registers":40}"#);
        let (mut host, mut device) = (start + CALL_NS, start + 3 * CALL_NS);
        let names = ["stencil<double>", "apply_boundary", "pack_edges", "Memcpy DtoH"];
        for (nth, (name, length)) in (0..).zip(names.into_iter().zip(self.gpu_work(rank, step))) {
            let tied = Event { correlation: 5 * step as u64 + nth + 1, ..Event::default() };
            let (call, kind, work) = match nth {
                3 => ("cudaMemcpyAsync", Kind::Memcpy, Event { bytes: Some(4 * HALO_BYTES), ..tied.clone() }),
                _ => ("cudaLaunchKernel", Kind::Kernel, Event { details: shape, ..tied.clone() }),
            };
            pen.call(Kind::CudaApi, call, host, host + CALL_NS, tied)?;
            pen.add(Track::on_stream(kind, 0, 7), name, device, device + length, work)?;
            (host, device) = (host + 2 * CALL_NS, device + length + US);
        }
        let tied = Event { correlation: 5 * step as u64 + 5, ..Event::default() };
        pen.call(Kind::CudaApi, "cudaStreamSynchronize", host, computed - US, tied)?;

        let mut completions = Event::default();
        for nth in 0..8 {
            let (direction, request) = (nth % 4, 8 * step as u64 + nth as u64 + 1);
            let (name, role, tag) = if nth < 4 {
                ("MPI_Irecv", Role::Receive, direction ^ 1)
            } else {
                ("MPI_Isend", Role::Send, direction)
            };
            let (peer, tag) = (Peer::Rank(self.neighbours(rank)[direction]), Some(tag as u32));
            let post = Operation { phase: Phase::Post, peer, tag, request, ..operation(role, HALO_BYTES) };
            completions.operations.push(Operation { phase: Phase::Complete, ..post });
            let at = computed + (2 * nth as i64 + 1) * CALL_NS;
            pen.call(
                Kind::Mpi,
                name,
                at,
                at + CALL_NS,
                Event { operations: [post].into(), ..Event::default() },
            )?;
        }
        pen.call(Kind::Mpi, "MPI_Waitall", computed + 17 * CALL_NS, exchanged, completions)?;
        let sum = Event { operations: [operation(Role::AllToAll, 8)].into(), ..Event::default() };
        pen.call(Kind::Mpi, "MPI_Allreduce", exchanged + CALL_NS, end - CALL_NS, sum)
    }

    fn write_samples(&self, Pen { writer, node }: &mut Pen, rank: u32) -> Result<()> {
        writer.set_sampling(Sampling { method: Some(Method::Perf), ..Sampling::default() });
        let calls = [
            ("compute", "cudaStreamSynchronize"),
            ("exchange", "MPI_Waitall"),
            ("residual", "MPI_Allreduce"),
        ];
        let stacks = calls.map(|(function, call)| {
            let own = ["main", "solve", "cycle", "smooth", "step", function]
                .map(|it| Frame::named(it, "halo").at("halo.cu", 7));
            own.into_iter().chain([Frame::named(call, "library.so")]).fold(StackId(0), |caller, frame| {
                let frame = writer.frame(frame);
                writer.stack(caller, frame)
            })
        });
        let first = INIT_NS + i64::from(rank) * 37 * US % SAMPLE_NS;
        for time in (first..self.starts[self.starts.len() - 1]).step_by(SAMPLE_NS as usize) {
            let step = self.starts.partition_point(|&start| start <= time) - 1;
            let part =
                [self.computed(rank, step), self.exchanged(rank, step)].partition_point(|&end| end <= time);
            let time = raw(*node, time);
            writer.add_sample(Sample {
                thread: PID,
                time,
                weight_ns: SAMPLE_NS,
                state: State::Running,
                stack: stacks[part],
            })?;
        }
        let reading = |time: i64| RankReading {
            time: raw(*node, time),
            memory_bytes: Some(3 << 30),
            written_bytes: Some(time as u64 / 100),
            ..RankReading::default()
        };
        writer.set_readings(&Vec::from_iter((0..self.end()).step_by(2 * READING_NS).map(reading)))
    }

    fn write_node(&self, folder: &Path, node: u32) -> Result<()> {
        let mut writer = NodeWriter::create(&folder.join(format!("{}.db", host(node))))?;
        let mut gpus = Vec::new();
        for (device, rank) in (0..).zip(node * RANKS_PER_NODE..self.ranks.min((node + 1) * RANKS_PER_NODE)) {
            gpus.push(NodeGpu { gpu: gpu(rank, device), is_allocated: true });
            for time in (0..self.end()).step_by(READING_NS) {
                let step =
                    self.starts.partition_point(|&start| start <= time).clamp(1, self.starts.len() - 1) - 1;
                let length = self.starts[step + 1] - self.starts[step];
                let percent = (100 * self.gpu_work(rank, step).iter().sum::<i64>() / length) as u64;
                let reading = GpuReading {
                    time: raw(node, time),
                    utilisation_percent: Some(percent),
                    memory_used_bytes: Some(31 << 30),
                    clock_mhz: Some(1980),
                    power_mw: Some(90_000 + 5000 * percent),
                    temperature_c: Some(35 + percent / 3),
                    ..GpuReading::default()
                };
                writer.add_reading(device, reading)?;
            }
        }
        // A packet takes 5 µs either way.
        let ping = |(parent, time): (u32, i64)| Ping {
            peer: host(parent),
            sent: raw(node, time),
            arrived: raw(parent, time + 5 * US),
            answered: raw(parent, time + 6 * US),
            returned: raw(node, time + 11 * US),
        };
        let times = (0..self.end()).step_by(PING_NS).chain([self.end()]);
        let pings = times.filter_map(|time| Some((ping_parent(node)?, time))).map(ping).collect();
        writer.finish(&NodeFile { host: host(node), wall: wall(node), gpus, pings, ..NodeFile::default() })
    }
}

/// Writes events, whose times are on the true clock, on a node's own.
struct Pen {
    writer: RankWriter,
    node: u32,
}

impl Pen {
    fn add(&mut self, track: Track, name: &str, start: i64, end: i64, rest: Event<NodeTime>) -> Result<()> {
        let (name, start, end) = (self.writer.intern(name), raw(self.node, start), raw(self.node, end));
        self.writer.add(track, Event { name, start, end, ..rest })
    }

    fn call(&mut self, kind: Kind, name: &str, start: i64, end: i64, rest: Event<NodeTime>) -> Result<()> {
        self.add(Track::on_thread(kind, PID), name, start, end, rest)
    }
}

fn operation(role: Role, bytes: u64) -> Operation {
    let (phase, communicator) = (Phase::Whole, CommunicatorId(1));
    Operation { role, phase, communicator, peer: Peer::Nobody, tag: None, bytes: Some(bytes), request: 0 }
}

fn host(node: u32) -> String {
    format!("gpu{node:04}")
}

/// Each node was booted at another time.
fn raw(node: u32, time: i64) -> NodeTime {
    NodeTime(time + (1000 + 37 * i64::from(node)) * 1_000_000_000)
}

/// Wall clocks are up to two milliseconds wrong.
fn wall(node: u32) -> WallAnchor {
    WallAnchor { raw: raw(node, 0), wall_ns: 1_800_000_000_000_000_000 + i64::from(node * 7 % 20) * 100 * US }
}

fn gpu(rank: u32, device: u32) -> Gpu {
    let properties = [("memory_bytes", 80 << 30), ("power_limit_mw", 700_000), ("max_clock_mhz", 1980)];
    let properties = properties.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Gpu { device, uuid: format!("GPU-{rank:08x}"), name: "Made-up GPU".into(), properties, ..Gpu::default() }
}
