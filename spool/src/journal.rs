//! An append-only file of compressed, checksummed frames. It can be read while it grows, after a
//! cut at any byte and past a damaged stretch, and needs no file locks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::mapping::check_file_size;
use crate::process_key::ProcessKey;
use crate::settings::file_name_part;

const MAGIC: u64 = u64::from_le_bytes(*b"RSFRAME1");
/// Packing has done most of the work, and a journal is short-lived, so speed counts for more than size.
const LEVEL: i32 = -5;
const HEADER_WORDS: usize = 13;
const HEADER_BYTES: usize = HEADER_WORDS * 8;
/// More than every ring of the largest spool can pack to.
const MAX_PAYLOAD_BYTES: u64 = 8 << 30;

/// The folder of a run's journals.
pub fn folder(run_dir: &Path) -> PathBuf {
    run_dir.join("journals")
}

/// The journal that `writer` keeps on `host`. `writer` holds no `@`.
pub fn path(run_dir: &Path, host: &str, writer: &str) -> PathBuf {
    folder(run_dir).join(format!("{writer}@{}.journal", file_name_part(host)))
}

/// The journal that an agent goes on with after this one, so that this can be removed.
pub fn successor(path: &Path) -> Option<PathBuf> {
    let (writer, host) = path.file_name()?.to_str()?.split_once('@')?;
    let (writer, number) = writer.split_once('.').unwrap_or((writer, "0"));
    Some(path.with_file_name(format!("{writer}.{:08}@{host}", number.parse::<u64>().ok()? + 1)))
}

/// A run's journals, each with its host's name as [`file_name_part`] spells it.
pub fn list(run_dir: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder(run_dir)).into_iter().flatten().flatten();
    let host = |name: &str| Some(name.strip_suffix(".journal")?.split_once('@')?.1.to_owned());
    let mut all: Vec<_> =
        entries.filter_map(|it| Some((host(it.file_name().to_str()?)?, it.path()))).collect();
    all.sort();
    all
}

/// What a frame's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    /// [`Chunk`](crate::Chunk)s from a process that was alive.
    Records,
    /// The chunks that a process left behind.
    LastRecords,
    /// What the agent itself measured, in a form of its own.
    Node,
    /// What the agent sampled of a process, likewise.
    Samples,
    /// What the agent saw of a process's end, likewise.
    Death,
    /// What the agent read of a process's memory and files, likewise.
    Readings,
}

/// What is known about a frame without reading its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// What the payload is.
    pub content: Content,
    /// Whose it is.
    pub process: ProcessKey,
    /// Its place among that process's frames, over all journals.
    pub sequence: u64,
    /// Every record that was complete at this raw time is in this frame or an earlier one.
    pub time_ns: u64,
    /// When the process called `exit`, or zero.
    pub exited_ns: u64,
    /// Events so far of threads that had no ring.
    pub unrecorded: u64,
    /// The longest that any of its threads had been in one call or polling in vain, or its GPU stuck.
    pub waiting_ns: u64,
}

impl Frame {
    /// One whose other fields are zero.
    pub fn new(content: Content, process: ProcessKey, time_ns: u64) -> Frame {
        Frame { content, process, sequence: 0, time_ns, exited_ns: 0, unrecorded: 0, waiting_ns: 0 }
    }
}

/// Appends frames to a journal that nobody else writes to.
pub struct Writer {
    file: File,
    compressor: zstd::bulk::Compressor<'static>,
}

impl Writer {
    /// Opens a journal, making it if need be.
    pub fn open(path: &Path) -> io::Result<Writer> {
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Writer { file, compressor: zstd::bulk::Compressor::new(LEVEL)? })
    }

    /// Appends one frame with a single write, and returns its size.
    pub fn append(&mut self, frame: &Frame, payload: &[u8]) -> io::Result<u64> {
        let stored = self.compressor.compress(payload)?;
        let fields: [u64; HEADER_WORDS - 1] = [
            MAGIC,
            frame.content as u64,
            frame.process.pid.into(),
            frame.process.created_ns,
            frame.sequence,
            frame.time_ns,
            frame.exited_ns,
            frame.unrecorded,
            frame.waiting_ns,
            payload.len() as u64,
            stored.len() as u64,
            crc32fast::hash(&stored).into(),
        ];
        let mut bytes: Vec<u8> = fields.iter().flat_map(|field| field.to_le_bytes()).collect();
        bytes.extend(u64::from(crc32fast::hash(&bytes)).to_le_bytes());
        bytes.extend(stored);
        let length = self.file.metadata()?.len();
        check_file_size(length + bytes.len() as u64)?;
        self.file.write_all(&bytes).map(|()| bytes.len() as u64).inspect_err(|_| {
            // Half a frame would use up the little room that a full disk gets back.
            let _ = self.file.set_len(length);
        })
    }

    /// How many bytes the journal holds.
    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// A second handle on the file, by which another thread can push it to disk.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }
}

/// A frame in a journal.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its header.
    pub frame: Frame,
    offset: u64,
    payload_bytes: u64,
    stored_bytes: u64,
    checksum: u64,
}

impl Entry {
    fn parse(header: &[u8; HEADER_BYTES], offset: u64) -> Option<Entry> {
        let words: [u64; HEADER_WORDS] = std::array::from_fn(|i| u64::from_le_bytes(header.as_chunks().0[i]));
        let [magic, content, pid, created_ns, sequence, time_ns, exited_ns, unrecorded, waiting_ns, ..] =
            words;
        let [.., payload_bytes, stored_bytes, checksum, header_checksum] = words;
        if magic != MAGIC || header_checksum != u64::from(crc32fast::hash(&header[..HEADER_BYTES - 8])) {
            return None;
        }
        let content = *[
            Content::Records,
            Content::LastRecords,
            Content::Node,
            Content::Samples,
            Content::Death,
            Content::Readings,
        ]
        .get(content as usize)?;
        let process = ProcessKey { created_ns, pid: pid as u32 };
        let frame = Frame { content, process, sequence, time_ns, exited_ns, unrecorded, waiting_ns };
        let entry =
            Entry { frame, offset: offset + HEADER_BYTES as u64, payload_bytes, stored_bytes, checksum };
        (payload_bytes.max(stored_bytes) <= MAX_PAYLOAD_BYTES).then_some(entry)
    }

    /// Where the next frame begins.
    pub fn end(&self) -> u64 {
        self.offset + self.stored_bytes
    }

    /// The room that its payload takes.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// The frame's payload, or an error if it is damaged.
    pub fn read(&self, journal: &File) -> io::Result<Vec<u8>> {
        let mut stored = vec![0; self.stored_bytes as usize];
        journal.read_exact_at(&mut stored, self.offset)?;
        if u64::from(crc32fast::hash(&stored)) != self.checksum {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame fails its checksum"));
        }
        zstd::bulk::decompress(&stored, self.payload_bytes as usize)
    }
}

/// The complete frames of a journal from `offset` on, in the order written.
pub fn index(journal: &File, mut offset: u64) -> io::Result<Vec<Entry>> {
    let length = journal.metadata()?.len();
    let (mut entries, mut header) = (Vec::new(), [0; HEADER_BYTES]);
    while offset + HEADER_BYTES as u64 <= length {
        journal.read_exact_at(&mut header, offset)?;
        match Entry::parse(&header, offset).filter(|entry| entry.end() <= length) {
            Some(entry) => {
                offset = entry.end();
                entries.push(entry);
            }
            None => {
                let next = header.windows(8).skip(1).position(|bytes| bytes == MAGIC.to_le_bytes());
                offset += 1 + next.unwrap_or(HEADER_BYTES - 8) as u64;
            }
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOADS: [&[u8]; 3] = [b"first", b"the second", b"3"];

    /// The journal's bytes, and where each frame ends.
    fn written() -> (Vec<u8>, Vec<usize>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::open(file.path()).unwrap();
        let process = ProcessKey { created_ns: 5, pid: 6 };
        let frame = Frame::new(Content::Records, process, 7);
        let ends = PAYLOADS.map(|payload| {
            writer.append(&frame, payload).unwrap();
            fs::metadata(file.path()).unwrap().len() as usize
        });
        (fs::read(file.path()).unwrap(), ends.into())
    }

    fn readable(bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        index(&file, 0).unwrap().iter().filter_map(|entry| entry.read(&file).ok()).collect()
    }

    #[test]
    fn a_cut_at_any_byte_keeps_the_frames_before_it() {
        let (bytes, ends) = written();
        for cut in 0..=bytes.len() {
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            assert_eq!(readable(&bytes[..cut]), PAYLOADS[..whole], "cut at {cut}");
        }
    }

    #[test]
    fn a_damaged_byte_costs_its_own_frame_alone() {
        let (bytes, ends) = written();
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            let mut expected = PAYLOADS.to_vec();
            expected.remove(ends.iter().position(|&end| at < end).unwrap());
            assert_eq!(readable(&damaged), expected, "byte {at}");
        }
    }
}
