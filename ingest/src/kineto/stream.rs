//! Walks through a trace with one buffer, which grows only if a single event does not fit.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};

use super::entry::Entry;
use super::json::{Cursor, MAX_DEPTH, Stop};
use super::layouts::Layouts;
use crate::import::source::Source;

/// Small enough that what was just unpacked is still in the cache when it is scanned.
const FIRST_BUFFER: usize = 256 << 10;
/// The longest event, or value beside the events, and so the longest string.
const MAX_VALUE_BYTES: usize = 16 << 20;
/// With more than this before the next event, the damage is not that of one.
const MAX_MALFORMED_BYTES: usize = 64 << 10;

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
    /// Whether it is just the array of events, with no object around it.
    is_bare: bool,
    /// Whether it got to the end of the events.
    pub has_read_events: bool,
    /// How many events were passed over, since they are not JSON.
    pub malformed: u64,
}

enum Step {
    Visited(Result<()>),
    Malformed,
    End,
}

/// Shows `visit` each event of a trace, up to any cut.
pub fn skim(path: &Path, mut visit: impl FnMut(&Entry)) -> Result<()> {
    let mut stream = Stream::open(path)?;
    stream.members(|_, _| ())?;
    let read = stream.events(|entry| {
        visit(entry);
        Ok(())
    });
    read.or_else(|error| error.downcast::<Cut>().map(drop))
}

impl Stream {
    /// Opens a file and enters its outer object or array.
    pub fn open(path: &Path) -> Result<Stream> {
        let (source, buffer) = (Source::open(path)?, vec![0; FIRST_BUFFER]);
        let (unread, passed, is_bare, has_read_events, malformed) = Default::default();
        let mut stream = Stream { source, buffer, unread, passed, is_bare, has_read_events, malformed };
        stream.is_bare = stream.scan(|cursor| cursor.peek())? == b'[';
        let opening = if stream.is_bare { b'[' } else { b'{' };
        stream.scan(|cursor| cursor.expect(opening))?;
        Ok(stream)
    }

    /// Shows `visit` each member of the outer object, up to the events or the end. Says whether it
    /// stopped at the events.
    pub fn members(&mut self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<bool> {
        if self.is_bare {
            return Ok(!self.has_read_events);
        }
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
        let mut layouts = Layouts::default();
        let mut step = |cursor: &mut Cursor| {
            if !cursor.has_next(b']')? {
                return Ok(Step::End);
            }
            let (start, mut entry) = (cursor.at, Entry::default());
            match layouts.scan(cursor, &mut entry) {
                Ok(()) => Ok(Step::Visited(visit(&entry))),
                Err(Stop::Syntax) => {
                    cursor.at = start;
                    Ok(Step::Malformed)
                }
                Err(stop) => Err(stop),
            }
        };
        while !self.has_read_events {
            match self.scan(&mut step)? {
                Step::Visited(result) => result?,
                Step::Malformed => self.pass_over_event()?,
                Step::End => self.has_read_events = true,
            }
        }
        Ok(())
    }

    /// Whether compressed data was found to be wrong, which may have been so for a while.
    pub fn is_damaged(&self) -> bool {
        self.source.failure.as_ref().is_some_and(|error| error.kind() != ErrorKind::UnexpectedEof)
    }

    /// Kineto does not escape the quotes in a name. That must not cost the GPU's work, which comes last.
    #[cold]
    fn pass_over_event(&mut self) -> Result<()> {
        let place = self.passed + self.unread.start as u64;
        let found = self.scan(|cursor| {
            for _ in 0..MAX_MALFORMED_BYTES {
                cursor.at += 1;
                match cursor.rest() {
                    [] => return Err(Stop::Short),
                    // A hole in the file, which may have held many events.
                    [0, ..] => break,
                    [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\"ph\"") => return Ok(()),
                    _ => {}
                }
            }
            Err(Stop::Syntax)
        });
        found.map_err(|_| Cut(format!("stops being JSON in the event at byte {place}")))?;
        self.malformed += 1;
        Ok(())
    }

    /// Reads on to the checksum of a compressed file, which alone shows some kinds of damage.
    pub fn check_end(&mut self) -> Result<()> {
        self.source.fill(&mut self.buffer);
        match &self.source.failure {
            Some(error) if self.is_damaged() => {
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
            Some(error) if self.is_damaged() => format!("is damaged after {place} bytes ({error})"),
            _ => format!("is cut off after {place} bytes"),
        }))
    }
}
