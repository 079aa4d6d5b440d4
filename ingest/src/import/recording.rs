//! One rank's database while it is filled from one file, or from several windows of one process.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::details::{self, WorkDetails};
use rankscope_trace::mpi_call::MpiCall;
use rankscope_trace::{
    Communicator, CommunicatorId, Ending, Event, Gap, Gpu, Kind, Loss, Members, NodeTime, ProcessInfo,
    RankWriter, StringId, Track, WallAnchor,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::times::Times;

/// A time below this, which is four years, does not count from the Unix epoch.
pub const RELATIVE_NS: i64 = 1 << 57;
/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 16 << 10;
/// For a rank's different names and details, which are the only thing that grows with a trace.
const TEXT_BUDGET: usize = 32 << 20;
/// What keeping a text costs beyond its letters.
const TEXT_OVERHEAD: usize = 96;
const MAX_TRACKS: usize = 1 << 16;
const MAX_COMMUNICATORS: usize = 1 << 16;

/// What says which rank a process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RankSource {
    /// The file's content.
    Metadata,
    /// The file's name.
    Name,
    /// Nothing: the processes are numbered in the order of their files' names.
    Order,
}

pub struct Recording {
    writer: RankWriter,
    info: ProcessInfo,
    source: RankSource,
    work_details: FxHashMap<WorkDetails, StringId>,
    text_bytes: usize,
    tracks: FxHashSet<Track>,
    /// The latest of each kind, which saves most look-ups.
    latest_tracks: [Option<Track>; 9],
    communicators: FxHashMap<(String, Members), CommunicatorId>,
    events: u64,
    windows: Vec<Window>,
    /// The one that is being read.
    pub window: Window,
    /// The lowest number of a profiler step.
    pub first_step: Option<u64>,
    /// Whether it has an MPI call or a kernel that communicates.
    pub communicates: bool,
}

/// What one file holds of a rank.
#[derive(Default)]
pub struct Window {
    file: PathBuf,
    span: Option<(NodeTime, NodeTime)>,
    pub has_gpu_work: bool,
    pub times: Times,
    /// How many events could not be read.
    pub malformed: u64,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub wall: WallAnchor,
    /// How the file ends too early, if it does.
    pub cut: Option<String>,
    /// When the first event began that the cut is known to have cost.
    pub missing_from: Option<NodeTime>,
}

impl Window {
    /// That of the file, without its folder.
    pub fn name(&self) -> String {
        self.file.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Whether its times count from the Unix epoch.
    fn has_wall_clock(&self) -> bool {
        self.span.is_some_and(|(first, _)| self.wall.wall_ns_at(first) >= RELATIVE_NS)
    }
}

impl Recording {
    pub fn create(folder: &Path, info: ProcessInfo, source: RankSource) -> Result<Recording> {
        let (work_details, tracks, communicators, windows, window) = Default::default();
        let writer = RankWriter::create(folder)?;
        Ok(Recording {
            writer,
            info,
            source,
            work_details,
            text_bytes: 0,
            tracks,
            latest_tracks: Default::default(),
            communicators,
            events: 0,
            windows,
            window,
            first_step: None,
            communicates: false,
        })
    }

    pub fn rank(&self) -> u32 {
        self.info.rank
    }

    /// The number of a name. Callers keep it, since each call counts against the budget.
    pub fn name(&mut self, text: &str) -> StringId {
        if !self.has_room() {
            return self.writer.intern("(too many names)");
        }
        let end = (0..=text.len().min(MAX_NAME_BYTES)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        self.text_bytes += end + TEXT_OVERHEAD;
        self.communicates |= MpiCall::of(text).is_some() || CommunicatingKernel::of(text).is_some();
        self.writer.intern(if end == 0 { "(unnamed)" } else { &text[..end] })
    }

    /// Counts a text that a caller keeps, and says whether it may.
    pub fn may_keep(&mut self, bytes: usize) -> bool {
        self.text_bytes = self.text_bytes.saturating_add(bytes);
        self.has_room()
    }

    fn has_room(&self) -> bool {
        self.text_bytes < TEXT_BUDGET
    }

    /// The number of some details. Callers keep it, since each call counts against the budget.
    pub fn details(&mut self, details: &impl Serialize) -> StringId {
        let json = details::to_json(details).filter(|json| self.may_keep(json.len()));
        json.map_or(StringId(0), |json| self.writer.intern(&json))
    }

    /// The same for those of GPU work, which are kept here.
    pub fn work_details(&mut self, details: WorkDetails) -> StringId {
        self.work_details.get(&details).copied().unwrap_or_else(|| {
            let id = self.details(&details);
            if self.may_keep(2 * TEXT_OVERHEAD) {
                self.work_details.insert(details, id);
            }
            id
        })
    }

    /// The communicator that has this label and these members on every rank.
    pub fn communicator(&mut self, label: String, members: Members) -> Result<CommunicatorId> {
        let key = (label, members);
        if let Some(&id) = self.communicators.get(&key) {
            return Ok(id);
        }
        ensure!(
            self.communicators.len() < MAX_COMMUNICATORS,
            "it has over {MAX_COMMUNICATORS} communicators"
        );
        let mut new =
            Communicator { label: key.0.clone(), members: key.1.clone(), ..Communicator::default() };
        self.writer.add_communicator(&mut new)?;
        self.communicators.insert(key, new.id);
        Ok(new.id)
    }

    pub fn describe(&mut self, gpu: Gpu) {
        self.info.gpus.retain(|it| it.device != gpu.device);
        self.info.gpus.push(gpu);
    }

    pub fn warn(&mut self, text: &str) {
        if !self.info.warnings.iter().any(|it| it == text) {
            self.info.warnings.push(text.into());
        }
    }

    /// Adds an event, or counts it as lost if its times cannot be right.
    #[inline]
    pub fn add(&mut self, track: Track, event: Event<NodeTime>) -> Result<()> {
        self.window.has_gpu_work |= track.kind.is_on_gpu();
        let latest = &mut self.latest_tracks[track.kind as usize % self.latest_tracks.len()];
        if latest.replace(track) != Some(track) && self.tracks.insert(track) {
            ensure!(
                self.tracks.len() <= MAX_TRACKS,
                "it has over {MAX_TRACKS} threads and streams in one process"
            );
        }
        self.events += 1;
        self.window.times.add(track, event, &mut self.writer)
    }

    /// For what is not an event. [`Recording::count`] must then say how much that was.
    pub fn writer(&mut self) -> &mut RankWriter {
        &mut self.writer
    }

    pub fn count(&mut self, records: u64, start: NodeTime, end: NodeTime) {
        self.events += records;
        self.window.span = (records > 0).then_some((start, end));
    }

    pub fn begin_window(&mut self, file: &Path) -> Result<()> {
        self.window =
            Window { file: file.into(), times: Times::begin(&mut self.writer)?, ..Window::default() };
        Ok(())
    }

    /// Fails unless the file and the earlier ones are windows of one process.
    pub fn end_window(&mut self) -> Result<()> {
        let mut window = std::mem::take(&mut self.window);
        let checked = std::mem::take(&mut window.times).check(&mut self.writer);
        let checked = checked.with_context(|| format!("cannot import {}", window.file.display()))?;
        (window.span, self.events) = (window.span.or(checked.span), self.events - checked.lost);
        checked.warnings.iter().for_each(|text| self.warn(text));
        self.info.gaps.extend(checked.gaps);
        if let Some(cut) = &window.cut {
            self.warn(&format!(
                "{} {cut}. What comes before is imported, and events are missing",
                window.name()
            ));
        }
        let Some((start, end)) = window.span else { return Ok(()) };
        for other in &self.windows {
            let epoch = |window: &Window| window.wall.wall_ns_at(NodeTime(0));
            let objection = match other.span {
                _ if (other.pid, epoch(other)) != (window.pid, epoch(&window)) => {
                    "they are of different processes"
                }
                Some((first, last)) if start < last && first < end => "they overlap in time",
                _ => continue,
            };
            let advice = match self.source {
                RankSource::Name => {
                    "That number is from their names. If they are two ranks, put `rankN` in each"
                }
                _ => "Import each job's files by themselves",
            };
            bail!(
                "{} and {} both claim to be rank {}, and are not consecutive windows of it: {objection}. {advice}",
                other.file.display(),
                window.file.display(),
                self.info.rank
            );
        }
        if window.malformed > 0 {
            self.warn(
                "some events are not valid JSON, as when a name has quotes in it. They are counted as lost",
            );
            self.info.gaps.push(Gap::at(end, window.malformed, Loss::Truncated));
        }
        if window.cut.is_some() {
            if self.info.ranks > 1 && window.has_gpu_work {
                self.warn(
                    "the figures of all ranks end where this one's data breaks off. Import the others \
                     alone to see theirs in full",
                );
            }
            // The host's events come first in a file, and go on after the GPU's were cut off.
            let whole_until = |last: NodeTime| window.missing_from.map_or(last, |it| it.clamp(start, last));
            let start = checked.last_on_gpu.map_or(end, whole_until);
            self.info.gaps.push(Gap { start, end, events: None, cause: Loss::Truncated });
        }
        self.windows.push(window);
        Ok(())
    }

    /// Its first and last time so far, by the wall clock.
    pub fn wall_span(&self) -> Option<(i64, i64)> {
        let spans = self.windows.iter().filter_map(|window| {
            window.span.map(|(first, last)| (window.wall.wall_ns_at(first), window.wall.wall_ns_at(last)))
        });
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Returns the number of events. With none there is no database.
    pub fn finish(mut self) -> Result<u64> {
        if !self.has_room() {
            let mib = TEXT_BUDGET >> 20;
            self.warn(&format!("the events' names take over {mib} MiB, so later ones are not kept"));
        }
        self.windows.sort_by_key(|window| window.span);
        let spans: Vec<_> = self.windows.iter().filter_map(|window| window.span).collect();
        let (Some(first), Some(last)) = (self.windows.first(), self.windows.last()) else { return Ok(0) };
        let mut info = self.info;
        info.gaps.extend(spans.windows(2).map(|pair| Gap::untraced(pair[0].1, pair[1].0)));
        (info.start, info.end) = (spans[0].0, spans[spans.len() - 1].1);
        (info.pid, info.wall) = (first.pid.unwrap_or(0), first.wall);
        info.command = first.command.clone().unwrap_or_else(|| "unknown".into());
        info.ending = if last.cut.is_some() { Ending::Killed } else { Ending::Exited };
        if self.tracks.iter().any(|track| track.kind == Kind::Mpi) {
            info.mpi_library = Some("an MPI library that the trace does not name".into());
        }
        for device in self.tracks.iter().filter_map(|track| track.device).collect::<BTreeSet<u32>>() {
            if info.gpus.iter().all(|gpu| gpu.device != device) {
                info.gpus.push(Gpu { device, ..Gpu::default() });
            }
        }
        if info.machine.is_none() && first.has_wall_clock() {
            // Files that have the same GPUs are of one machine.
            let uuid = info.gpus.iter().map(|gpu| &gpu.uuid).filter(|uuid| !uuid.is_empty()).min();
            info.machine = uuid.map(|uuid| format!("host-of-{}", uuid.chars().take(12).collect::<String>()));
        }
        // A GPU that has no UUID is taken to be shared only by the ranks of one file.
        for gpu in info.gpus.iter_mut().filter(|gpu| gpu.uuid.is_empty()) {
            gpu.uuid = format!("{}:gpu{}", info.host, gpu.device);
        }
        self.writer.finish(&format!("rank{}.db", info.rank), &info)?;
        Ok(self.events)
    }
}
