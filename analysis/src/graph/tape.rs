//! A list that is written once and read in either direction, and goes to a temporary file when it is long.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CHUNK: usize = 1 << 14;
const TROUBLE: &str =
    "the analysis of a long run needs room in the temporary folder; set TMPDIR to a larger one";

enum Chunk<T> {
    Kept(Vec<T>),
    Stored { offset: u64, length: usize, unpacked: usize },
}

pub struct Tape<T> {
    kept: usize,
    chunks: Vec<Chunk<T>>,
    open: Vec<T>,
    file: Option<File>,
    written: u64,
}

impl<T: Serialize + DeserializeOwned> Tape<T> {
    /// About the first `kept` items stay in memory.
    pub fn keeping(kept: usize) -> Tape<T> {
        Tape { kept, chunks: Vec::new(), open: Vec::new(), file: None, written: 0 }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        self.open.push(item);
        if self.open.len() == CHUNK { self.close_chunk().context(TROUBLE) } else { Ok(()) }
    }

    #[cold]
    fn close_chunk(&mut self) -> Result<()> {
        if self.chunks.len() < self.kept / CHUNK {
            self.chunks.push(Chunk::Kept(std::mem::replace(&mut self.open, Vec::with_capacity(CHUNK))));
            return Ok(());
        }
        let bytes = postcard::to_stdvec(&self.open)?;
        let packed = zstd::bulk::compress(&bytes, -1)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&packed)?;
        self.chunks.push(Chunk::Stored { offset: self.written, length: packed.len(), unpacked: bytes.len() });
        self.written += packed.len() as u64;
        self.open.clear();
        Ok(())
    }

    pub fn forward(&self, mut visit: impl FnMut(&T) -> Result<()>) -> Result<()> {
        for chunk in &self.chunks {
            self.read(chunk, |items| items.iter().try_for_each(&mut visit))?;
        }
        self.open.iter().try_for_each(visit)
    }

    pub fn backward(&self, mut visit: impl FnMut(&T) -> Result<()>) -> Result<()> {
        self.open.iter().rev().try_for_each(&mut visit)?;
        let mut chunks = self.chunks.iter().rev();
        chunks.try_for_each(|chunk| self.read(chunk, |items| items.iter().rev().try_for_each(&mut visit)))
    }

    fn read(&self, chunk: &Chunk<T>, visit: impl FnOnce(&[T]) -> Result<()>) -> Result<()> {
        match *chunk {
            Chunk::Kept(ref items) => visit(items),
            Chunk::Stored { offset, length, unpacked } => {
                let mut packed = vec![0; length];
                self.file.as_ref().context(TROUBLE)?.read_exact_at(&mut packed, offset)?;
                visit(&postcard::from_bytes::<Vec<T>>(&zstd::bulk::decompress(&packed, unpacked)?)?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tape_longer_than_its_memory_reads_the_same_both_ways() {
        let (mut tape, mut read) = (Tape::keeping(2 * CHUNK), Vec::new());
        (0..100_003i64).for_each(|item| tape.push(-item).unwrap());
        assert!(tape.file.is_some());
        let mut keep = |item: &i64| {
            read.push(-item);
            Ok(())
        };
        tape.forward(&mut keep).and_then(|()| tape.backward(&mut keep)).unwrap();
        assert!(read.into_iter().eq((0..100_003).chain((0..100_003).rev())));
    }
}
