//! Shrinks a ring's records to a few bytes each, quickly enough to keep up with a busy rank.
//!
//! Each word is stored as its difference from a guess. A start is guessed to be the previous end, an
//! end to be the start, a header to be the previous one, and any other word to be as in the last record with the same header.

use crate::record::{self, Header};
use crate::ring::Unfinished;

/// What one ring gained between two drains.
#[derive(Debug, Default, PartialEq)]
pub struct Chunk {
    /// Which ring.
    pub ring: usize,
    /// How many words the ring had carried before these. Two consumers may both have saved a
    /// record, and this tells the copies apart.
    pub position: u64,
    /// What the thread was doing just before the records were read.
    pub unfinished: Unfinished,
    /// Whole records.
    pub words: Vec<u64>,
}

const GUESSED_WORDS: usize = 16;

struct Guesses {
    by_header: [[u64; GUESSED_WORDS]; 64],
    end_ns: u64,
}

impl Guesses {
    fn new() -> Guesses {
        Guesses { by_header: [[0; GUESSED_WORDS]; 64], end_ns: 0 }
    }

    #[inline]
    fn slot(header: u64) -> usize {
        (header.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize
    }
}

/// Appends a chunk to `out`.
pub(crate) fn pack(chunk: &Chunk, out: &mut Vec<u8>) {
    for word in
        [chunk.ring as u64, chunk.position, chunk.words.len() as u64].into_iter().chain(chunk.unfinished.0)
    {
        put(out, word);
    }
    let mut guesses = Guesses::new();
    let (mut previous_header, mut packed_words) = (0, 0);
    for record in record::split(&chunk.words) {
        packed_words += record.len();
        put(out, if record[0] == previous_header { 0 } else { record[0] });
        previous_header = record[0];
        let &[header, start, end, ref rest @ ..] = record else {
            record[1..].iter().for_each(|&word| put(out, word));
            continue;
        };
        put_difference(out, start, guesses.end_ns);
        put_difference(out, end, start);
        guesses.end_ns = end;
        let earlier = &mut guesses.by_header[Guesses::slot(header)];
        if earlier.get(..rest.len()) == Some(rest) {
            out.extend(std::iter::repeat_n(0, rest.len().div_ceil(8)));
            continue;
        }
        // Most words equal their guess, so a byte of flags precedes each eight.
        for (group, words) in rest.chunks(8).enumerate() {
            let earlier = &mut earlier[group * 8 % GUESSED_WORDS..][..8];
            let flags = (0..)
                .zip(words.iter().zip(&*earlier))
                .fold(0, |flags, (i, (word, guess))| flags | u8::from(word != guess) << i);
            out.push(flags);
            if flags != 0 {
                for (&word, guess) in words.iter().zip(earlier).filter(|(word, guess)| word != guess) {
                    put_difference(out, word, std::mem::replace(guess, word));
                }
            }
        }
    }
    // What follows a damaged header becomes records of no kind, so that positions still add up.
    (packed_words..chunk.words.len()).for_each(|_| put(out, 1 << 14));
}

/// Reads the chunks of one frame, up to the first that is damaged.
pub struct Unpacker<'a>(pub &'a [u8]);

impl Iterator for Unpacker<'_> {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        let (ring, position, length) = (self.take()? as usize, self.take()?, self.take()? as usize);
        let mut chunk = Chunk { ring, position, ..Chunk::default() };
        for word in &mut chunk.unfinished.0 {
            *word = self.take()?;
        }
        chunk.words.reserve(length.min(self.0.len() * 8));
        let mut guesses = Guesses::new();
        let mut header = 0;
        while chunk.words.len() < length {
            header = Some(self.take()?).filter(|&given| given != 0).unwrap_or(header);
            chunk.words.push(header);
            let Some(rest) = Header(header).words().checked_sub(3) else {
                for _ in 1..Header(header).words() {
                    chunk.words.push(self.take()?);
                }
                continue;
            };
            let start = self.take_difference(guesses.end_ns)?;
            guesses.end_ns = self.take_difference(start)?;
            chunk.words.extend([start, guesses.end_ns]);
            let earlier = &mut guesses.by_header[Guesses::slot(header)];
            let mut flags = 0;
            for i in 0..rest {
                if i % 8 == 0 {
                    flags = *self.0.split_off_first()?;
                }
                let word = &mut earlier[i % GUESSED_WORDS];
                if flags >> (i % 8) & 1 == 1 {
                    *word = self.take_difference(*word)?;
                }
                chunk.words.push(*word);
            }
        }
        Some(chunk)
    }
}

impl<'a> Unpacker<'a> {
    /// Each chunk, with the bytes that it was read from.
    pub fn with_bytes(mut self) -> impl Iterator<Item = (Chunk, &'a [u8])> {
        std::iter::from_fn(move || {
            let bytes = self.0;
            Some((self.next()?, &bytes[..bytes.len() - self.0.len()]))
        })
    }

    #[inline]
    fn take(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    fn take_difference(&mut self, guess: u64) -> Option<u64> {
        self.take().map(|zigzag| guess.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
    }
}

#[inline]
fn put(out: &mut Vec<u8>, mut value: u64) {
    // Times take one byte or two at random, and a branch on that would mostly be guessed wrong.
    if value < 1 << 14 {
        let is_long = value >= 0x80;
        out.extend_from_slice(&[value as u8 | u8::from(is_long) << 7, (value >> 7) as u8]);
        return out.truncate(out.len() - usize::from(!is_long));
    }
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn put_difference(out: &mut Vec<u8>, value: u64, guess: u64) {
    let difference = value.wrapping_sub(guess) as i64;
    put(out, (difference << 1 ^ difference >> 63) as u64);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::record::Kind;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn records_come_back_as_they_went_in(
            bodies in vec(vec(prop_oneof![0..3u64, any::<u64>()], 0..40), 0..30),
            position: u64,
        ) {
            let mut chunk = Chunk { ring: 3, position, ..Chunk::default() };
            for body in bodies {
                chunk.words.push(Header::new(Kind::MpiCall, 5, body.len() + 1).0);
                chunk.words.extend(body);
            }
            let mut packed = Vec::new();
            pack(&chunk, &mut packed);
            prop_assert_eq!(Unpacker(&packed).collect::<Vec<_>>(), [chunk]);
        }

        #[test]
        fn noise_never_unpacks_to_more_than_its_size_allows(noise in vec(prop_oneof![0..9u8, any::<u8>()], 0..400)) {
            let words: usize = Unpacker(&noise).map(|chunk| chunk.words.len()).sum();
            prop_assert!(words <= noise.len() * 8);
        }
    }
}
