//! Records of NVTX calls. A record carries its own text, so that the probe keeps no table of names,
//! however many a program makes up. One that repeats costs next to nothing in a journal.
//!
//! After header, start and end come a number and then the text: a name, a zero byte and a domain,
//! padded with zeros.

use crate::record::{Header, Kind};

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 512;
/// So is a longer domain.
pub const MAX_DOMAIN_BYTES: usize = 127;
/// The longest record.
pub const MAX_WORDS: usize = 4 + (MAX_NAME_BYTES + 1 + MAX_DOMAIN_BYTES) / 8;

/// What a [`Record`] says. A range is known by its start, which no other shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A range opens on the thread. The number says how many of its domain are open around it.
    Push,
    /// It closes. The number is 1 if a later range, of another domain, stays open.
    Pop,
    /// A range opens that any thread may close.
    Start,
    /// It closes.
    End,
    /// An instant.
    Mark,
}

/// One record, with times on the raw clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// What happened.
    pub action: Action,
    /// When the range began.
    pub start_ns: u64,
    /// When this happened.
    pub end_ns: u64,
    /// See [`Action`].
    pub number: u64,
    /// Empty where a range closes.
    pub name: &'a [u8],
    /// Empty there too, and for the default domain.
    pub domain: &'a [u8],
}

impl<'a> Record<'a> {
    /// Lays the record out in `words`, and returns the part that it fills.
    #[inline]
    pub fn write<'w>(&self, words: &'w mut [u64; MAX_WORDS]) -> &'w [u64] {
        let name = &self.name[..self.name.len().min(MAX_NAME_BYTES)];
        let domain = &self.domain[..self.domain.len().min(MAX_DOMAIN_BYTES)];
        let length = 4 + (name.len() + domain.len() + usize::from(!domain.is_empty())).div_ceil(8);
        let header = Header::new(Kind::Nvtx, self.action as u16, length).0;
        words[length - 1] = 0;
        words[..4].copy_from_slice(&[header, self.start_ns, self.end_ns, self.number]);
        // SAFETY: any word is eight valid bytes, and any bytes make a valid word.
        let (_, text, _) = unsafe { words[4..].align_to_mut::<u8>() };
        text[..name.len()].copy_from_slice(name);
        text[name.len()] = 0;
        text[name.len() + 1..][..domain.len()].copy_from_slice(domain);
        &words[..length]
    }

    /// `None` if the words are damaged, or hold something that this version does not know.
    pub fn read(words: &'a [u64]) -> Option<Record<'a>> {
        use Action::*;
        let &[header, start_ns, end_ns, number, ref text @ ..] = words else { return None };
        let action = *[Push, Pop, Start, End, Mark].get(usize::from(Header(header).detail()))?;
        // SAFETY: any word is eight valid bytes.
        let mut parts = unsafe { text.align_to::<u8>() }.1.split(|&byte| byte == 0);
        let [name, domain] = [(); 2].map(|()| parts.next().unwrap_or_default());
        Some(Record { action, start_ns, end_ns, number, name, domain })
    }
}

/// Whether a record's detail is that of one that completes an event.
pub(crate) fn completes_event(detail: usize) -> bool {
    [Action::Pop, Action::End, Action::Mark].iter().any(|&action| action as usize == detail)
}

/// A name with `#` for each of its numbers, for when a program has made up too many to keep.
pub fn without_numbers(name: &[u8]) -> Vec<u8> {
    let pieces = name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    pieces.flat_map(|piece| if piece[0].is_ascii_digit() { b"#" } else { piece }).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_comes_back_cut_to_the_limits_and_without_what_was_there_before() {
        let mut words = [u64::MAX; MAX_WORDS];
        for name in (0..600).rev() {
            for domain in [200, 8, 7, 1, 0] {
                let (name, domain) = (&[b'n'; 600][..name], &[b'd'; 200][..domain]);
                let record = Record { action: Action::Mark, start_ns: 1, end_ns: 2, number: 3, name, domain };
                let (name, domain) = (&name[..name.len().min(512)], &domain[..domain.len().min(127)]);
                assert_eq!(Record::read(record.write(&mut words)), Some(Record { name, domain, ..record }));
            }
        }
    }

    #[test]
    fn each_number_folds_to_one_sign() {
        assert_eq!(without_numbers(b"epoch 12, step 3456"), b"epoch #, step #");
    }
}
