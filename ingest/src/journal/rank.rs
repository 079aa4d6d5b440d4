//! Builds one rank's database from its records.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rankscope_spool::journal::{Content, Frame};
use rankscope_spool::record::{Header, Kind};
use rankscope_spool::settings::file_name_part;
use rankscope_spool::{Definition, Module, Process, ProcessKey, Unfinished, budget, dropped};
use rankscope_trace::{
    Death, Ending, Gap, Loss, NodeTime, ProcessInfo, RankReading, RankWriter, Skip, Stop, Total, WallAnchor,
};

use super::family::Member;
use super::gpu::GpuEvents;
use super::identity;
use super::mpi::MpiEvents;
use super::nvtx::NvtxEvents;
use super::openacc::OpenaccEvents;
use super::records::{Frames, Item, Replay};
use super::sample_reader::SampleReader;
use super::samples::{self, RankSamples};

/// A call that other threads have gone on beside for this long does not hold its rank up.
const LISTENER_NS: i64 = 500_000_000;
/// A run of polls whose last is older than this is over.
const POLLING_NS: i64 = 100_000_000;

/// Takes one process's records, as a [`Replay`] hands them over.
pub struct Builder {
    pub writer: RankWriter,
    pub info: ProcessInfo,
    mpi: MpiEvents,
    gpu: GpuEvents,
    nvtx: NvtxEvents,
    openacc: OpenaccEvents,
    modules: Vec<Module>,
    rings: Vec<RingState>,
    own_readings: Vec<RankReading<NodeTime>>,
}

#[derive(Clone, Copy, Default)]
struct RingState {
    thread: u32,
    /// Whether it holds NCCL and NVTX calls.
    is_lane: bool,
    /// Whether it holds what CUPTI reported.
    is_of_gpu: bool,
    /// The latest end among its records.
    reached: Option<NodeTime>,
    /// The gap that its next record will close.
    open_gap: Option<usize>,
}

/// What an agent saw of a rank.
pub struct Seen<'a> {
    pub readings: &'a [RankReading<NodeTime>],
    pub streams: &'a RankSamples<'a>,
    pub samples: &'a SampleReader,
}

/// Builds a whole database at once.
pub fn build(
    &Member { own_key: key, ref process, frames, .. }: &Member,
    (death, readings, streams): (Option<Death>, Option<&Frames>, &RankSamples),
    warnings: Vec<String>,
    out_dir: &Path,
) -> Result<()> {
    let folder = &crate::ranks_folder(out_dir);
    std::fs::create_dir_all(folder)?;
    let mut builder = Builder::new(RankWriter::create(folder)?, key, process);
    (builder.info.death, builder.info.warnings) = (death, warnings);
    let (mut replay, mut samples) = (Replay::default(), SampleReader::default());
    for frame in frames.payloads() {
        replay.add(frame, |ring, item, frame| builder.add(ring, item, frame))?;
    }
    for stream in &streams.streams {
        for batch in samples::batches(stream.frames) {
            samples.add(&mut builder.writer, (streams, stream.key), &batch)?;
        }
    }
    let readings = &Vec::from_iter(readings.into_iter().flat_map(super::readings::read));
    let (mut writer, mut info) =
        builder.finish(replay, process, Seen { readings, streams, samples: &samples })?;
    samples.keep_hot_lines(&mut writer);
    super::call_counts::add(out_dir, &mut writer, &mut info);
    // What could still be read of them must not replace the whole.
    ensure!(frames.are_kept(), "its journals were removed meanwhile");
    writer.finish(&file_name(info.rank, &process_name(&info.host, key)), &info)
}

/// What tells a process from all others of a run.
pub fn process_name(host: &str, key: ProcessKey) -> String {
    format!("{}.{}.{}.db", file_name_part(host), key.pid, key.created_ns)
}

/// That of a rank's database.
pub fn file_name(rank: u32, process_name: &str) -> String {
    format!("rank{rank}.{process_name}")
}

/// What the agent saw of a process's end.
pub fn death(frames: &Frames) -> Option<Death> {
    frames.payloads().find_map(|(_, json)| serde_json::from_slice(&json).ok())
}

/// A process with much memory takes seconds to die, and its last frame comes after that.
fn end_of(frame: &Frame, death: Option<&Death>) -> NodeTime {
    let end = NodeTime::from_ns(if frame.exited_ns > 0 { frame.exited_ns } else { frame.time_ns });
    death.map_or(end, |death| end.min(death.by))
}

impl Builder {
    pub fn new(writer: RankWriter, key: ProcessKey, process: &Process) -> Builder {
        let (rank, ranks) = identity::rank_and_size(&process.launcher);
        let start = NodeTime::from_ns(process.start_ns);
        let info = ProcessInfo {
            host: process.host.clone(),
            pid: key.pid,
            command: process.command.clone(),
            rank,
            ranks,
            launch: identity::launch(&process.launcher),
            launcher: process.launcher.clone(),
            active: process.awake,
            start,
            end: start,
            wall: WallAnchor::from_ns(process.raw_and_wall_ns),
            ..ProcessInfo::default()
        };
        let (mpi, gpu, nvtx, openacc, modules, rings, own_readings) = Default::default();
        Builder { writer, info, mpi, gpu, nvtx, openacc, modules, rings, own_readings }
    }

    /// One that can be finished as if the data ended here, while this goes on. `head` makes its writer.
    pub fn fork(
        &mut self,
        samples: &SampleReader,
        head: impl FnOnce(&RankWriter) -> Result<RankWriter>,
    ) -> Result<Builder> {
        self.mpi.name_sites(&mut self.writer, &self.modules, &samples.builds());
        Ok(Builder {
            writer: head(&self.writer)?,
            info: self.info.clone(),
            mpi: self.mpi.clone(),
            gpu: self.gpu.clone(),
            nvtx: self.nvtx.clone(),
            openacc: self.openacc.clone(),
            modules: self.modules.clone(),
            rings: self.rings.clone(),
            own_readings: self.own_readings.clone(),
        })
    }

    /// Writes what is held back only for records that would have come by `time`. Returns the time before which all
    /// that the rank began has been written, apart from ranges and the calls of threads that only listen.
    pub fn settle(&mut self, replay: &Replay, time: NodeTime) -> Result<NodeTime> {
        let callers = self.rings.iter().filter(|ring| !ring.is_lane && !ring.is_of_gpu);
        let reached = callers.filter_map(|ring| ring.reached).max().unwrap_or_default();
        let open_since = |unfinished: &Unfinished| {
            let polls = unfinished.polls().filter(|it| time - NodeTime::from_ns(it[1]) < POLLING_NS);
            polls.map(|polls| polls[0]).or(unfinished.call(0).map(|call| call[1])).map(NodeTime::from_ns)
        };
        let open = replay.unfinished().filter_map(open_since).filter(|&since| reached - since < LISTENER_NS);
        Ok(open.fold(self.gpu.settle(&mut self.writer, time)?, NodeTime::min))
    }

    /// The data ends. The database lacks only its name.
    pub fn finish(
        mut self,
        replay: Replay,
        process: &Process,
        seen: Seen,
    ) -> Result<(RankWriter, ProcessInfo)> {
        let last = replay.finish(|ring, item, frame| self.add(ring, item, frame))?;
        let last = last.context("no frame can be read")?;
        let Builder { mut writer, mut info, mut mpi, gpu, nvtx, modules, own_readings, .. } = self;
        writer.set_readings(&super::readings::join(seen.readings, &own_readings))?;
        info.end = info.end.max(end_of(&last, info.death.as_ref()));
        mpi.finish(&mut writer, info.end)?;
        info.ending = match last {
            Frame { exited_ns: 1.., .. } => Ending::Exited,
            Frame { content: Content::LastRecords, .. } => Ending::Killed,
            _ => Ending::Open,
        };
        if last.unrecorded > 0 {
            info.gaps.push(Gap::at(info.start, last.unrecorded, Loss::Probe));
        }
        seen.samples.describe(&mut writer, seen.streams, &mut info);
        mpi.name_sites(&mut writer, &modules, &seen.samples.builds());
        identity::take_from_nccl(&mut info, process, gpu.nccl.communicators.world_rank());
        nvtx.finish(&mut writer, &mut info)?;
        gpu.finish(&mut writer, &mut info)?;
        Ok((writer, info))
    }

    pub fn add(&mut self, ring: usize, item: Item, frame: &Frame) -> Result<()> {
        self.rings.resize(self.rings.len().max(ring + 1), RingState::default());
        let end = || end_of(frame, self.info.death.as_ref());
        match item {
            Item::Record(record) => self.add_record(ring, record),
            Item::Last(unfinished) => self.add_unfinished(ring, unfinished, end()),
            Item::Break => {
                let end = end();
                self.note_loss(ring, end);
                self.rings[ring].open_gap = Some(self.info.gaps.len());
                self.add_gap(ring, self.rings[ring].reached.unwrap_or(self.info.start), end, None, 0);
                Ok(())
            }
        }
    }

    fn add_record(&mut self, ring: usize, record: &[u64]) -> Result<()> {
        let (header, state) = (Header(record[0]), &mut self.rings[ring]);
        match (header.kind(), &record[1..]) {
            (Some(Kind::Definition), _) => {
                Definition::from_record(record).map_or(Ok(()), |it| self.define(it))
            }
            (Some(Kind::Thread), &[thread]) => {
                state.thread = thread as u32;
                Ok(())
            }
            (Some(Kind::Totals), &[detail_end, _, ref slots @ ..]) => {
                self.add_totals(NodeTime::from_ns(detail_end), slots);
                Ok(())
            }
            (Some(kind), body @ &[start, end, ref rest @ ..]) => {
                let (start, end) = (NodeTime::from_ns(start), NodeTime::from_ns(end));
                if let Some(gap) = state.open_gap.take().map(|index| &mut self.info.gaps[index]) {
                    gap.end = start.clamp(gap.start, gap.end);
                }
                state.reached = state.reached.max(Some(end));
                self.info.end = self.info.end.max(end);
                state.is_lane |= matches!(kind, Kind::Nccl | Kind::Nvtx);
                state.is_of_gpu |= matches!(kind, Kind::GpuWork | Kind::GpuCall);
                let (writer, thread) = (&mut self.writer, state.thread);
                let site = |writer: &mut RankWriter, address| self.mpi.site(writer, address);
                match kind {
                    Kind::MpiCall | Kind::MpiParts => self.mpi.add_call(writer, thread, record, false),
                    Kind::MpiPolls => self.mpi.add_polls(writer, thread, body, false),
                    Kind::GpuWork | Kind::GpuCall => self.gpu.add(writer, record),
                    Kind::Nccl => self.gpu.nccl.add(writer, thread, record, site),
                    Kind::Nvtx => self.nvtx.add(writer, thread, record),
                    Kind::Openacc => self.openacc.add(writer, thread, record, site),
                    Kind::Lost => {
                        self.note_loss(ring, end);
                        self.add_gap(ring, start, end, rest.first().copied(), header.detail());
                        Ok(())
                    }
                    Kind::DroppedParts => {
                        self.mpi.add_dropped(thread, record);
                        Ok(())
                    }
                    Kind::Definition | Kind::Thread | Kind::Totals => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// The state was read just before the ring, so it counts only if no record has overtaken it.
    fn add_unfinished(&mut self, ring: usize, unfinished: &Unfinished, end: NodeTime) -> Result<()> {
        let RingState { thread, mut reached, .. } = self.rings[ring];
        let is_new = |start_ns: u64, reached: Option<NodeTime>| reached <= Some(NodeTime::from_ns(start_ns));
        if let Some(&[start, last, count]) = unfinished.lost()
            && self.info.gaps.iter().all(|gap| gap.start != NodeTime::from_ns(start))
        {
            self.note_loss(ring, NodeTime::from_ns(last));
            self.add_gap(ring, NodeTime::from_ns(start), NodeTime::from_ns(last), Some(count), 0);
        }
        let polls = unfinished.polls().filter(|polls| is_new(polls[0], reached));
        reached = reached.max(polls.map(|polls| NodeTime::from_ns(polls[1])));
        let call = unfinished.call(end.0 as u64).filter(|call| is_new(call[1], reached));
        if let Some(polls) = polls {
            // A rank that spins on a test is as stuck as one in a wait, even if caught between two.
            let is_spinning = call.is_none() && end - NodeTime::from_ns(polls[1]) < 100_000_000;
            self.mpi.add_polls(&mut self.writer, thread, polls, is_spinning)?;
        }
        let entered = call.as_ref().map(|call| NodeTime::from_ns(call[1]));
        self.info.end = self.info.end.max(reached.max(entered).unwrap_or_default());
        call.map_or(Ok(()), |call| self.mpi.add_call(&mut self.writer, thread, &call, true))
    }

    fn add_totals(&mut self, detail_end: NodeTime, slots: &[u64]) {
        use rankscope_trace::Kind::{CudaApi, Kernel, Memcpy, Memset, Nccl, Openacc, Range};
        const OTHERS: [(rankscope_trace::Kind, &str); 7] = [
            (Kernel, "all kernels"),
            (Memcpy, "all copies"),
            (Memset, "all memsets"),
            (CudaApi, "all CUDA calls"),
            (Nccl, "all NCCL calls"),
            (Range, "all ranges"),
            (Openacc, "all OpenACC events"),
        ];
        self.info.detail_end = Some(detail_end);
        for (slot, &[count, time_ns]) in slots.as_chunks().0.iter().enumerate().filter(|(_, sum)| sum[0] > 0)
        {
            let named = match slot.checked_sub(budget::GPU_WORK_SLOT) {
                Some(index) => OTHERS.get(index).map(|&(kind, name)| (kind, name.into())),
                None => Some(self.mpi.function(slot)),
            };
            match named {
                Some((kind, name)) => self.info.late_totals.push(Total { kind, name, count, time_ns }),
                None => self.info.gaps.push(Gap::at(detail_end, count, Loss::Overflow)),
            }
        }
    }

    fn note_loss(&mut self, ring: usize, end: NodeTime) {
        if self.rings[ring].is_lane {
            self.gpu.nccl.note_loss(self.rings[ring].thread);
            self.nvtx.note_loss(end);
        }
        if self.rings[ring].is_of_gpu {
            self.gpu.copies.forget();
        }
    }

    /// `flags` are those of [`dropped`].
    fn add_gap(&mut self, ring: usize, start: NodeTime, end: NodeTime, events: Option<u64>, flags: u16) {
        let (end, cause) = (end.max(start), if events.is_some() { Loss::Overflow } else { Loss::Damage });
        self.info.gaps.push(Gap { start, end, events, cause });
        let skipped = self.mpi.end_gap(self.rings[ring].thread, start, flags & dropped::IS_COUNTED != 0);
        let spares_gpus = flags & dropped::SPARES_GPUS != 0;
        self.info.skips.extend(skipped.map(|operations| Skip {
            start,
            end,
            spares_gpus,
            operations,
            longest_ns: 0,
        }));
    }

    fn define(&mut self, definition: Definition) -> Result<()> {
        match definition {
            Definition::Process(_) => {}
            Definition::MpiFunctions(names) => self.mpi.set_functions(names),
            Definition::MpiWorld { rank, size, library } => self.join_world(rank, size, library),
            Definition::Communicator(communicator) => {
                self.mpi.handles.define(&mut self.writer, communicator)?
            }
            Definition::Dependent(dependent) => {
                self.mpi.handles.define_dependent(&mut self.writer, dependent)?
            }
            Definition::Freed { time_ns, handle } => {
                self.mpi.handles.forget(handle, NodeTime::from_ns(time_ns))
            }
            Definition::NcclCommunicator { time_ns, handle, membership } => {
                let time = NodeTime::from_ns(time_ns);
                self.gpu.nccl.communicators.define(&mut self.writer, time, handle, membership)?
            }
            Definition::GlooGroup { time_ns, handle, membership } => {
                if let Some(member) = self.gpu.nccl.communicators.join(&mut self.writer, membership)? {
                    self.mpi.handles.define_group(handle, NodeTime::from_ns(time_ns), member.id);
                }
            }
            Definition::PythonSite { site, function, file, line } => {
                self.mpi.python_sites.insert(site, (function, file, line));
            }
            Definition::Module(module) => self.modules.push(module),
            Definition::Text { id, text } => self.gpu.define_text(id, text),
            Definition::Gpu(device) => self.gpu.define_device(device),
            Definition::GpuLight => self.gpu.is_light = true,
            Definition::GpuCapture { time_ns, is_on } => {
                self.gpu.captures.switch(NodeTime::from_ns(time_ns), is_on)
            }
            Definition::GpuTracing { time_ns, state } => {
                self.gpu.pauses.switch(NodeTime::from_ns(time_ns), state)
            }
            Definition::OpenaccPlace(place) => self.openacc.define(&mut self.writer, place),
            Definition::ThreadName { thread, name } => self.nvtx.name_thread(thread, name),
            Definition::Stop { start_ns, end_ns } => {
                let (start, end) = (NodeTime::from_ns(start_ns), NodeTime::from_ns(end_ns));
                self.info.stops.push(Stop { start, end })
            }
            Definition::CoreSpeed(speed) => self.info.core_speed = Some(speed as i64),
            Definition::Usage { time_ns, peak_memory_bytes, files } => {
                self.own_readings.push(super::readings::own(time_ns, peak_memory_bytes, files))
            }
            Definition::ExitCode(code) => self.info.exit_code = Some(code),
            Definition::Warning(text) => self.info.warnings.push(text),
        }
        Ok(())
    }

    fn join_world(&mut self, rank: u32, size: u32, library: String) {
        if size == 1 && self.info.ranks > 1 {
            self.mpi.handles.first_rank = self.info.rank;
            self.info.warnings.push(format!(
                "each task ran as an MPI job of one rank: the launcher and {library} do not fit together. \
                 Under srun, MPICH needs --mpi=pmi2 and Open MPI --mpi=pmix"
            ));
        } else {
            (self.info.rank, self.info.ranks) = (rank, size);
        }
        self.info.mpi_library = Some(library);
    }
}
