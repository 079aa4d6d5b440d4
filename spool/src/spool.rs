//! One process's rings, in a file on a memory file system or else in private memory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::budget;
use crate::clock::now_ns;
use crate::mapping::{self, Mapping};
use crate::ring::{CONTROL_WORDS, Producer, Ring};

const HEADER_WORDS: usize = (TOTALS + 2 * budget::SLOTS).next_multiple_of(512);
const MAGIC_VALUE: u64 = u64::from_le_bytes(*b"RSSPOOL1");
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
/// A count and a time for each slot.
const TOTALS: usize = 16;

/// Tells the spools of one node apart, even when a pid is reused or a process calls `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey {
    /// When the spool was made, on the raw clock.
    pub created_ns: u64,
    /// The process.
    pub pid: u32,
}

/// The sizes of a spool's rings. Spools count against the job's memory, and most ranks have one or
/// two busy threads, so later threads get smaller rings. A ring takes no memory until it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    ring_words: usize,
}

impl Geometry {
    /// Room for a few definitions and no threads.
    pub const DORMANT: Geometry = Geometry { ring_words: 0 };

    /// Rings of about `bytes` for the first two threads.
    pub fn with_ring_bytes(bytes: u64) -> Geometry {
        Geometry { ring_words: (bytes.clamp(64 << 10, 1 << 30) as usize / 8).next_power_of_two() }
    }

    fn rings(self) -> usize {
        if self == Geometry::DORMANT { 1 } else { 256 }
    }

    fn words_of(self, ring: usize) -> usize {
        let data = match ring {
            0 if self == Geometry::DORMANT => 0,
            0 => 1 << 17,
            1..=2 => self.ring_words,
            3..=10 => self.ring_words / 8,
            _ => self.ring_words / 128,
        };
        CONTROL_WORDS + data.max(2048)
    }

    fn start_of(self, ring: usize) -> usize {
        HEADER_WORDS + (0..ring).map(|earlier| self.words_of(earlier)).sum::<usize>()
    }
}

/// The rings of one process, as that process or the agent sees them.
pub struct Spool {
    mapping: Mapping,
    geometry: Geometry,
    path: Option<PathBuf>,
    /// Only the agent keeps the file open; the application may close descriptors that it did not open.
    watched: Option<File>,
    growing: Mutex<()>,
    reserved_words: Mutex<usize>,
}

impl Spool {
    /// Makes this process's spool in `directory`, or in private memory if there is none.
    pub fn create(directory: Option<&Path>, geometry: Geometry) -> io::Result<Spool> {
        let key = ProcessKey { created_ns: now_ns(), pid: std::process::id() };
        let words = geometry.start_of(geometry.rings());
        let path = directory.map(|dir| dir.join(format!("{}-{}.spool", key.pid, key.created_ns)));
        let mapping = match &path {
            Some(path) => map_new_file(path, words, geometry.start_of(1)).inspect_err(|_| {
                let _ = fs::remove_file(path);
            })?,
            None => Mapping::new(None, words)?,
        };
        let spool = Spool {
            mapping,
            geometry,
            path,
            watched: None,
            growing: Mutex::new(()),
            reserved_words: Mutex::new(0),
        };
        spool.field(PID).store(key.pid.into(), Relaxed);
        spool.field(CREATED).store(key.created_ns, Relaxed);
        spool.field(RING_WORDS).store(geometry.ring_words as u64, Relaxed);
        // The agent has until its heartbeat goes stale to find a new spool.
        spool.field(HEARTBEAT).store(if spool.path.is_some() { key.created_ns } else { 0 }, Relaxed);
        spool.set_allowance(u64::MAX);
        spool.field(MAGIC).store(MAGIC_VALUE, Release);
        Ok(spool)
    }

    /// Opens another process's spool. Fails for one that is damaged or not yet complete.
    pub fn open(path: &Path) -> io::Result<Spool> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "not a complete spool");
        let file = File::options().read(true).write(true).open(path)?;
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
        if geometry.start_of(geometry.rings()) != words {
            return Err(invalid());
        }
        Ok(Spool {
            mapping,
            geometry,
            path: Some(path.into()),
            watched: Some(file),
            growing: Mutex::new(()),
            reserved_words: Mutex::new(0),
        })
    }

    /// Makes sure that the file system has room for the first `rings` rings.
    pub fn reserve_rings(&self, rings: usize) -> io::Result<()> {
        let words = self.geometry.start_of(rings.min(self.geometry.rings()));
        let mut reserved = self.reserved_words.lock().map_err(|_| io::ErrorKind::Other)?;
        if let Some(path) = self.path.as_ref().filter(|_| words > *reserved) {
            match File::options().write(true).open(path) {
                Ok(file) => mapping::reserve(&file, *reserved, words - *reserved)?,
                // An unlinked spool can be reached through its mapping alone.
                Err(_) => self.mapping.populate(*reserved..words)?,
            }
            *reserved = words;
        }
        Ok(())
    }

    /// The writing end of one more ring; the first is for definitions. `None` if the spool has no
    /// more rings, or its file system no more room.
    pub fn add_ring(&self) -> Option<Producer<'_>> {
        let _alone = self.growing.lock().ok()?;
        let index = self.field(RINGS_READY).load(Relaxed) as usize;
        if index >= self.geometry.rings() {
            return None;
        }
        let (start, words) = (self.geometry.start_of(index), self.geometry.words_of(index));
        self.reserve_rings(index + 1).ok()?;
        // Take the page faults now, and not one by one inside the calls that are being timed.
        let memory = &self.mapping.words()[start..start + words];
        memory.iter().step_by(512).for_each(|word| word.store(0, Relaxed));
        self.field(RINGS_READY).store(index as u64 + 1, Release);
        Ring::new(memory).map(Producer::new)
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

    /// The size of the smallest ring that a thread has, or that the first will get. A dormant spool has no limit.
    pub fn least_ring_bytes(&self) -> usize {
        let last = (self.field(RINGS_READY).load(Acquire) as usize).saturating_sub(1).max(1);
        match self.geometry {
            Geometry::DORMANT => usize::MAX,
            geometry => 8 * (geometry.words_of(last) - CONTROL_WORDS),
        }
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
        self.field(EXITED).store(now_ns(), Release);
    }

    /// Whether the owner has exited since the last frame was written.
    pub fn has_unsaved_exit(&self) -> bool {
        self.exited_ns() > self.written_ns()
    }

    pub(crate) fn exited_ns(&self) -> u64 {
        self.field(EXITED).load(Acquire)
    }

    /// Counts events of a thread that could not get a ring.
    pub fn count_unrecorded(&self, events: u64) {
        self.field(UNRECORDED).fetch_add(events, Relaxed);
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
fn map_new_file(path: &Path, words: usize, reserved_words: usize) -> io::Result<Mapping> {
    mapping::check_file_size(words as u64 * 8)?;
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    file.lock()?;
    file.set_len(words as u64 * 8)?;
    mapping::reserve(&file, 0, reserved_words)?;
    Mapping::new(Some(&file), words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_spool_never_exceeds_its_stated_limit() {
        let geometry = Geometry::with_ring_bytes(crate::settings::DEFAULT_BUFFER_BYTES);
        assert!(geometry.start_of(geometry.rings()) * 8 <= 42 << 20);
    }

    #[test]
    fn a_spool_is_private_and_shows_when_its_owner_has_gone() {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::tempdir().unwrap();
        let owned = Spool::create(Some(dir.path()), Geometry::DORMANT).unwrap();
        let path = owned.path.clone().unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        let watched = Spool::open(&path).unwrap();
        assert_eq!(watched.key(), owned.key());
        assert!(watched.owner_is_alive());
        drop(owned);
        assert!(!watched.owner_is_alive());
    }
}
