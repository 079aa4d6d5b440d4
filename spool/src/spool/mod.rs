//! One process's rings and backlog, in memory that it shares with the agent or else in its own.

pub(crate) mod backlog;
pub(crate) mod geometry;
pub(crate) mod handover;
pub(crate) mod producer;

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use self::backlog::{Backlog, Segments};
use self::geometry::Geometry;
use self::producer::Producer;
use crate::bell::Bell;
use crate::clock::now_ns;
use crate::dropped::Dropped;
use crate::mapping::{self, Mapping};
use crate::process_key::ProcessKey;
use crate::ring::{CONTROL_WORDS, Ring};
use crate::usage::Transfers;
use crate::{budget, directory, room};

pub(crate) const HEADER_WORDS: usize = (TOTALS + 2 * budget::SLOTS).next_multiple_of(512);
const MAGIC_VALUE: u64 = u64::from_le_bytes(*b"RSSPOOL3");
const MAGIC: usize = 0;
const PID: usize = 1;
const CREATED: usize = 2;
const RING_WORDS: usize = 3;
const RINGS_READY: usize = 4;
const SEQUENCE: usize = 5;
const HEARTBEAT: usize = 6;
const EXITED: usize = 7;
const UNRECORDED: usize = 8;
const ALLOWANCE: usize = 9;
const WRITTEN_AT: usize = 10;
const DETAIL_END: usize = 11;
const LIFELINE: usize = 12;
const SAMPLE_ALLOWANCE: usize = 15;
const GPU_STALL: usize = 14;
/// Four words, for the transfers that are not the program's use of files.
const SET_ASIDE: usize = 16;
const CAPTURE_UNTIL: usize = 20;
/// A count and a time for each slot.
const TOTALS: usize = 21;

/// The rings of one process, as that process or the agent sees them.
pub struct Spool {
    mapping: Mapping,
    geometry: Geometry,
    path: Option<PathBuf>,
    /// Only the agent keeps the file open; the application may close descriptors that it did not open.
    watched: Option<File>,
    /// Only the owner has it.
    bell: Option<Bell>,
    growing: Mutex<()>,
    pub(crate) segments: Mutex<Segments>,
    /// By ring. Whoever holds one may write to that ring while it is dropping records.
    pub(crate) dropped: Vec<Mutex<Option<Box<Dropped>>>>,
    /// How many times an MPI handle has gained or lost a meaning.
    pub(crate) meanings: AtomicU64,
}

impl Spool {
    /// Makes this process's spool in its own memory.
    pub fn private(geometry: Geometry) -> io::Result<Spool> {
        Spool::new(Mapping::new(None, geometry.words())?, geometry, None, None)
            .begin(ProcessKey::of_new_spool(), 0)
    }

    /// Makes this process's spool for the agent that has `directory`. It is a file there if the job cannot
    /// miss the room, because a file outlasts both. Otherwise it is memory that belongs to no file system.
    pub fn shared(directory: &Path, geometry: Geometry) -> io::Result<Spool> {
        mapping::check_file_size(geometry.words() as u64 * 8)?;
        let spool = Spool::in_file(directory, geometry, room::is_ample).or_else(|_| {
            let key = ProcessKey::of_new_spool();
            let file = handover::memory_file(&key.file_name())?;
            let spool = Spool::new(map(&file, geometry)?, geometry, None, None).begin(key, key.created_ns)?;
            handover::send(&file, directory).map(|()| spool)
        })?;
        Ok(Spool { bell: Bell::find(&directory.join(directory::BELL)), ..spool })
    }

    /// Makes this process's spool in a new file, if its directory `has_room` once it shows its full size there.
    pub fn in_file(directory: &Path, geometry: Geometry, has_room: fn(&Path) -> bool) -> io::Result<Spool> {
        let key = ProcessKey::of_new_spool();
        let path = directory.join(key.file_name());
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        let spool = map(&file, geometry).and_then(|mapping| match has_room(directory) {
            true => Spool::new(mapping, geometry, Some(path.clone()), None).begin(key, key.created_ns),
            false => Err(io::ErrorKind::StorageFull.into()),
        });
        spool.inspect_err(|_| drop(fs::remove_file(&path)))
    }

    fn new(mapping: Mapping, geometry: Geometry, path: Option<PathBuf>, watched: Option<File>) -> Spool {
        let dropped = (0..geometry.rings()).map(|_| Mutex::default()).collect();
        let (bell, growing, segments, meanings) = Default::default();
        Spool { mapping, geometry, path, watched, bell, growing, segments, dropped, meanings }
    }

    /// An agent has until `heartbeat_ns` goes stale to find the spool.
    fn begin(self, key: ProcessKey, heartbeat_ns: u64) -> io::Result<Spool> {
        self.back(0..HEADER_WORDS)?;
        let backlog = self.geometry.backlog().start;
        self.back(backlog..backlog + CONTROL_WORDS)?;
        self.field(PID).store(key.pid.into(), Relaxed);
        self.field(CREATED).store(key.created_ns, Relaxed);
        self.field(RING_WORDS).store(self.geometry.ring_words() as u64, Relaxed);
        self.beat(heartbeat_ns);
        self.set_allowance(u64::MAX);
        self.field(MAGIC).store(MAGIC_VALUE, Release);
        Ok(self)
    }

    /// Opens another process's spool. Fails for one that is damaged or not yet complete.
    pub fn open(path: &Path) -> io::Result<Spool> {
        Spool::watch(File::options().read(true).write(true).open(path)?, Some(path.into()))
    }

    pub(crate) fn watch(file: File, path: Option<PathBuf>) -> io::Result<Spool> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "not a complete spool");
        let words = file.metadata()?.len() as usize / 8;
        let mut first = [0; 8];
        // Reading a page that the owner failed to reserve would be a SIGBUS through a mapping.
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut first, 0)?;
        if u64::from_ne_bytes(first) != MAGIC_VALUE || words < HEADER_WORDS {
            return Err(invalid());
        }
        let mapping = Mapping::new(Some(&file), words)?;
        let geometry = match mapping.words()[RING_WORDS].load(Acquire) {
            0 => Geometry::DORMANT,
            ring_words => Geometry::with_ring_bytes(ring_words.saturating_mul(8)),
        };
        if geometry.words() != words {
            return Err(invalid());
        }
        Ok(Spool::new(mapping, geometry, path, Some(file)))
    }

    /// Gives words their memory. A lack of it is then an error and not a `SIGBUS` later, and no page
    /// fault falls inside a call that is being timed.
    pub(crate) fn back(&self, words: Range<usize>) -> io::Result<()> {
        match self.mapping.populate(words.clone()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            populated => return populated,
        }
        if let Some(path) = &self.path {
            mapping::reserve(&File::options().write(true).open(path)?, words.start, words.len())?;
        }
        self.mapping.words()[words].iter().step_by(512).for_each(|word| _ = word.fetch_add(0, Relaxed));
        Ok(())
    }

    /// The writing end of one more ring; the first is for definitions. `None` if the spool has no
    /// more rings, or no memory for one.
    pub fn add_ring(&self) -> Option<Producer<'_>> {
        let _alone = self.growing.lock().ok()?;
        let index = self.field(RINGS_READY).load(Relaxed) as usize;
        if index >= self.geometry.rings() {
            return None;
        }
        let start = self.geometry.start_of(index);
        let words = start..start + self.geometry.words_of(index);
        self.back(words.clone()).ok()?;
        self.field(RINGS_READY).store(index as u64 + 1, Release);
        Ring::new(&self.mapping.words()[words]).map(|ring| Producer::new(self, index, ring))
    }

    pub(crate) fn backlog(&self) -> Option<Backlog<'_>> {
        let words = self.geometry.backlog();
        let ring = Ring::new(&self.mapping.words()[words.clone()])?;
        Some(Backlog { spool: self, ring, first_word: words.start + CONTROL_WORDS })
    }

    /// The share of the backlog that is in use.
    pub fn backlog_fill(&self) -> f32 {
        self.backlog().map_or(0.0, |backlog| backlog.ring.fill())
    }

    /// For the owner to call now and then. It gives back the memory of a backlog that has been saved, and
    /// writes the notices of threads that dropped records and have recorded nothing since.
    pub fn tidy(&self) {
        self.end_losses(false);
        self.backlog().inspect(Backlog::shrink);
    }

    fn end_losses(&self, is_last_chance: bool) {
        for (index, ring) in self.rings().enumerate() {
            Producer::new(self, index, ring).end_loss_for_another(is_last_chance);
        }
    }

    /// Notes that an MPI handle has gained or lost a meaning.
    pub fn count_meaning(&self) {
        self.meanings.fetch_add(1, Relaxed);
    }

    pub(crate) fn rings(&self) -> impl Iterator<Item = Ring<'_>> {
        let ready = (self.field(RINGS_READY).load(Acquire) as usize).min(self.geometry.rings());
        let mut rest = &self.mapping.words()[HEADER_WORDS..];
        (0..ready).filter_map(move |index| Ring::new(rest.split_off(..self.geometry.words_of(index))?))
    }

    /// Whose spool this is.
    pub fn key(&self) -> ProcessKey {
        ProcessKey {
            created_ns: self.field(CREATED).load(Relaxed),
            pid: self.field(PID).load(Relaxed) as u32,
        }
    }

    /// The share of the fullest ring that is in use.
    pub fn fill(&self) -> f32 {
        self.rings().map(|ring| ring.fill()).fold(0.0, f32::max)
    }

    /// Has the agent look at this spool now.
    pub fn call_agent(&self) {
        self.bell.iter().for_each(Bell::ring);
    }

    /// Tells the owner that an agent is looking after this spool.
    pub fn beat(&self, now_ns: u64) {
        self.field(HEARTBEAT).store(now_ns, Relaxed);
    }

    /// When an agent last looked at this spool; zero if none can.
    pub fn heartbeat_ns(&self) -> u64 {
        self.field(HEARTBEAT).load(Relaxed)
    }

    /// Records that the owner is leaving through `exit`, and so has flushed all that it had.
    pub fn mark_exited(&self) {
        self.end_losses(true);
        self.field(EXITED).store(now_ns(), Release);
        self.call_agent();
    }

    /// Whether the owner has exited since the last frame was written.
    pub fn has_unsaved_exit(&self) -> bool {
        self.exited_ns() > self.written_ns()
    }

    /// When the owner called `exit`, or zero.
    pub fn exited_ns(&self) -> u64 {
        self.field(EXITED).load(Acquire)
    }

    /// Counts events of a thread that could not get a ring.
    pub fn count_unrecorded(&self, events: u64) {
        self.field(UNRECORDED).fetch_add(events, Relaxed);
    }

    /// Adds to the transfers that are not the program's use of files.
    pub fn set_aside(&self, transfers: Transfers) {
        (SET_ASIDE..)
            .zip(transfers.0)
            .for_each(|(word, count)| _ = self.field(word).fetch_add(count, Relaxed));
    }

    /// All of those.
    pub fn transfers_set_aside(&self) -> Transfers {
        Transfers(std::array::from_fn(|at| self.field(SET_ASIDE + at).load(Relaxed)))
    }

    pub(crate) fn unrecorded(&self) -> u64 {
        self.field(UNRECORDED).load(Relaxed)
    }

    /// Says since when GPU work has been stuck, so that frames tell the watchdog. Zero withdraws it.
    pub fn set_gpu_stall(&self, since_ns: u64) {
        self.field(GPU_STALL).store(since_ns, Relaxed);
    }

    pub(crate) fn gpu_stall_ns(&self) -> Option<u64> {
        Some(self.field(GPU_STALL).load(Relaxed)).filter(|&since_ns| since_ns > 0)
    }

    /// Sets how many bytes of journal the process may take up with its events.
    pub fn set_allowance(&self, bytes: u64) {
        self.field(ALLOWANCE).store(bytes, Relaxed);
    }

    /// How many are left.
    pub fn allowance(&self) -> u64 {
        self.field(ALLOWANCE).load(Relaxed)
    }

    /// Changes that, in one step with whatever else does.
    pub fn change_allowance(&self, change: impl Fn(u64) -> u64) {
        let _ = self.field(ALLOWANCE).fetch_update(Relaxed, Relaxed, |left| Some(change(left)));
    }

    /// Asks a process in light mode to record all of its GPU work until a raw time.
    pub fn set_capture_until(&self, time_ns: u64) {
        self.field(CAPTURE_UNTIL).store(time_ns, Relaxed);
    }

    /// That time, or zero.
    pub fn capture_until_ns(&self) -> u64 {
        self.field(CAPTURE_UNTIL).load(Relaxed)
    }

    /// Asks the agent to sample the process, with this many bytes of journal.
    pub fn request_sampling(&self, bytes: u64) {
        self.field(SAMPLE_ALLOWANCE).store(bytes.max(1), Relaxed);
    }

    /// The bytes of that request, once.
    pub fn take_sampling_request(&self) -> Option<u64> {
        let field = self.field(SAMPLE_ALLOWANCE);
        (field.load(Relaxed) > 0).then(|| field.swap(0, Relaxed))
    }

    /// Notes that a frame with all events up to `time_ns` has been written.
    pub(crate) fn spend(&self, bytes: u64, time_ns: u64) {
        self.field(WRITTEN_AT).store(time_ns, Relaxed);
        let before =
            self.field(ALLOWANCE).fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
        if before.is_ok_and(|left| left <= bytes) {
            let _ = self.field(DETAIL_END).compare_exchange(0, time_ns, Relaxed, Relaxed);
        }
    }

    pub(crate) fn written_ns(&self) -> u64 {
        self.field(WRITTEN_AT).load(Relaxed)
    }

    /// When the allowance ran out, or zero.
    pub(crate) fn detail_end_ns(&self) -> u64 {
        self.field(DETAIL_END).load(Relaxed)
    }

    /// Frees records that begin at a position and adds them to the totals, unless somebody else has.
    pub(crate) fn fold_into_totals(&self, ring: Ring, position: u64, words: &[u64]) {
        if ring.take(position, position.saturating_add(words.len() as u64)) {
            budget::tally(words, |slot, count, time| {
                self.totals()[2 * slot].fetch_add(count, Relaxed);
                self.totals()[2 * slot + 1].fetch_add(time, Relaxed);
            });
        }
    }

    /// A count and a time for each of the budget's slots.
    pub(crate) fn totals(&self) -> &[AtomicU64] {
        &self.mapping.words()[TOTALS..TOTALS + 2 * budget::SLOTS]
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.field(SEQUENCE).fetch_add(1, SeqCst)
    }

    /// False once the process that made the spool has ended or called `exec`.
    pub fn owner_is_alive(&self) -> bool {
        self.watched.as_ref().is_none_or(mapping::is_locked)
    }

    /// The inode of another process's spool.
    pub fn inode(&self) -> Option<u64> {
        self.watched.as_ref()?.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
    }

    pub(crate) fn lifeline_word(&self) -> &AtomicU64 {
        self.field(LIFELINE)
    }

    /// Removes the spool's file. Its memory is freed when the last mapping goes.
    pub fn unlink(&self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }

    fn field(&self, index: usize) -> &AtomicU64 {
        &self.mapping.words()[index]
    }
}

/// The mapping keeps the file's lock after the descriptor is closed, until the process ends.
fn map(file: &File, geometry: Geometry) -> io::Result<Mapping> {
    file.lock()?;
    file.set_len(geometry.words() as u64 * 8)?;
    Mapping::new(Some(file), geometry.words())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_is_private_and_shows_when_its_owner_has_gone() {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::tempdir().unwrap();
        let owned = Spool::in_file(dir.path(), Geometry::DORMANT, |_| true).unwrap();
        let path = dir.path().join(owned.key().file_name());
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        let watched = Spool::open(&path).unwrap();
        assert_eq!(watched.key(), owned.key());
        assert!(watched.owner_is_alive());
        drop(owned);
        assert!(!watched.owner_is_alive());
    }
}
