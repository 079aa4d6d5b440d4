//! A file's content, whether it is plain or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

pub struct Source {
    reader: Box<dyn Read>,
    pub is_compressed: bool,
    /// Why the content ended early, if it did.
    pub failure: Option<io::Error>,
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Source> {
        let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
        let (reader, is_compressed): (Box<dyn Read>, _) = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => (Box::new(MultiGzDecoder::new(file)), true),
            // `pzstd` begins with a frame that decoders skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                (Box::new(zstd::Decoder::with_buffer(file)?), true)
            }
            _ => (Box::new(file), false),
        };
        Ok(Source { reader, is_compressed, failure: None })
    }

    /// Fills as much of `buffer` as the content allows. A failure ends the content, so that what
    /// came before a cut is not lost with it.
    pub fn fill(&mut self, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len() && self.failure.is_none() {
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.failure = Some(error),
            }
        }
        filled
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.fill(buffer))
    }
}
