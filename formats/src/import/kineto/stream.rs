//! Walks through a trace with one buffer, which grows only if a single event does not fit.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};

use super::entry::Entry;
use super::json::{Cursor, MAX_DEPTH, Stop};
use crate::import::source::Source;

/// Small enough that what was just unpacked is still in the cache when it is scanned.
const FIRST_BUFFER: usize = 128 << 10;
/// The longest event, or value beside the events, and so the longest string.
const MAX_VALUE_BYTES: usize = 16 << 20;

/// The error for a file that cannot be read to its end, which says how that is.
#[derive(Debug)]
pub struct Cut(pub String);

impl std::fmt::Display for Cut {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "it {}", self.0)
    }
}

impl std::error::Error for Cut {}

pub struct Stream {
    source: Source,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// How much of the content lies before the buffer.
    passed: u64,
}

impl Stream {
    /// Opens a file and enters its outer object.
    pub fn open(path: &Path) -> Result<Stream> {
        let mut stream =
            Stream { source: Source::open(path)?, buffer: vec![0; FIRST_BUFFER], unread: 0..0, passed: 0 };
        stream.scan(|cursor| cursor.expect(b'{'))?;
        Ok(stream)
    }

    /// Shows `visit` each member of the outer object, up to the events or the end. Says whether it
    /// stopped at the events.
    pub fn members(&mut self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<bool> {
        loop {
            let stopped = self.scan(|cursor| match cursor.next_key()? {
                None => Ok(Some(false)),
                Some(b"traceEvents") => cursor.expect(b'[').map(|()| Some(true)),
                Some(key) => cursor.value().map(|value| visit(key, value)).map(|()| None),
            })?;
            if let Some(is_at_events) = stopped {
                return Ok(is_at_events);
            }
        }
    }

    /// Shows `visit` each event.
    pub fn events(&mut self, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        let mut next = |cursor: &mut Cursor| {
            if !cursor.has_next(b']')? {
                return Ok(None);
            }
            let mut entry = Entry::default();
            entry.scan(cursor)?;
            Ok(Some(visit(&entry)))
        };
        while let Some(result) = self.scan(&mut next)? {
            result?;
        }
        Ok(())
    }

    /// Reads on to the checksum of a compressed file, which alone shows some kinds of damage.
    pub fn check_end(mut self) -> Result<()> {
        self.source.fill(&mut self.buffer);
        match self.source.failure {
            Some(error) if error.kind() != ErrorKind::UnexpectedEof => {
                bail!(Cut(format!("is damaged ({error})")))
            }
            _ => Ok(()),
        }
    }

    /// Runs `take` on what is unread, again with more if that was too short.
    #[inline]
    fn scan<T>(&mut self, mut take: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<T> {
        loop {
            let mut cursor = Cursor::new(&self.buffer[self.unread.clone()]);
            let result = take(&mut cursor);
            let reached = self.unread.start + cursor.at;
            let place = self.passed + reached as u64;
            match result {
                Ok(taken) => {
                    self.unread.start = reached;
                    return Ok(taken);
                }
                Err(Stop::Short) => self.refill()?,
                Err(Stop::Syntax) => bail!(Cut(format!("stops being JSON at byte {place}"))),
                Err(Stop::Deep) => {
                    bail!("at byte {place} it nests deeper than the limit of {MAX_DEPTH} levels")
                }
            }
        }
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        let kept = self.buffer[self.unread.clone()].trim_ascii_start().len();
        let start = self.unread.end - kept;
        self.buffer.copy_within(start..self.unread.end, 0);
        self.passed += start as u64;
        if kept == MAX_VALUE_BYTES {
            let (place, mib) = (self.passed, MAX_VALUE_BYTES >> 20);
            bail!("at byte {place} it has an event or a string that is longer than the limit of {mib} MiB");
        }
        if kept > self.buffer.len() / 2 {
            self.buffer.resize(MAX_VALUE_BYTES.min(2 * self.buffer.len()), 0);
        }
        self.unread = 0..kept + self.source.fill(&mut self.buffer[kept..]);
        if self.unread.end > kept {
            return Ok(());
        }
        let place = self.passed + kept as u64;
        bail!(Cut(match &self.source.failure {
            Some(error) if error.kind() != ErrorKind::UnexpectedEof =>
                format!("is damaged after {place} bytes ({error})"),
            _ => format!("is cut off after {place} bytes"),
        }))
    }
}
