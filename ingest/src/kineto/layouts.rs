//! Reads an event by comparing it with the layouts of earlier ones.
//!
//! Most of a trace is keys, punctuation and white space, in a few dozen arrangements. The text between
//! two values is therefore checked in one comparison, and is parsed only when it is new.

use super::entry::{Entry, Field};
use super::json::{Cursor, Stop};

const WORDS: usize = 4;
const PIECE_BYTES: usize = 8 * WORDS;
/// Past this, events of a new layout are parsed every time.
const MAX_PIECES: usize = 2048;
/// Where a piece has no follower or alternative.
const NONE: u16 = u16::MAX;

/// Some text, and what comes after it.
#[derive(Clone, Copy, PartialEq)]
struct Piece {
    words: [u64; WORDS],
    masks: [u64; WORDS],
    length: u8,
    then: Then,
}

#[derive(Clone, Copy, PartialEq)]
enum Then {
    Value(Field),
    MoreText,
    End,
}

struct Node {
    piece: Piece,
    follower: u16,
    /// What to try if this piece is not there.
    alternative: u16,
}

/// A tree of pieces. Each path from the first node to an end is an event that has been parsed, with
/// holes for its values, so whatever fits a path means what parsing it would give.
#[derive(Default)]
pub struct Layouts {
    nodes: Vec<Node>,
    /// Those of the event that is being parsed.
    pieces: Vec<Piece>,
}

impl Layouts {
    /// Takes the event that the cursor is at.
    #[inline]
    pub fn scan<'a>(&mut self, cursor: &mut Cursor<'a>, entry: &mut Entry<'a>) -> Result<(), Stop> {
        if let Some(end) = self.recognise(*cursor, entry) {
            cursor.at = end;
            return Ok(());
        }
        *entry = Entry::default();
        self.parse(cursor, entry)?;
        self.learn();
        Ok(())
    }

    /// Returns where the event ends.
    #[inline]
    fn recognise<'a>(&self, mut cursor: Cursor<'a>, entry: &mut Entry<'a>) -> Option<usize> {
        let mut node = self.nodes.first()?;
        loop {
            let words = words(cursor.rest().first_chunk()?);
            while !node.piece.begins(words) {
                node = self.nodes.get(usize::from(node.alternative))?;
            }
            cursor.at += usize::from(node.piece.length);
            match node.piece.then {
                Then::Value(field) => entry[field] = cursor.value().ok()?,
                Then::MoreText => {}
                Then::End => return Some(cursor.at),
            }
            node = self.nodes.get(usize::from(node.follower))?;
        }
    }

    #[cold]
    fn parse<'a>(&mut self, cursor: &mut Cursor<'a>, entry: &mut Entry<'a>) -> Result<(), Stop> {
        self.pieces.clear();
        let (mut text, mut is_in_arguments, mut is_usual) = (*cursor, false, true);
        cursor.expect(b'{')?;
        loop {
            let field = match (cursor.next_key()?, is_in_arguments) {
                (None, false) => break,
                (None, true) => {
                    is_in_arguments = false;
                    continue;
                }
                (Some(b"args"), false) if cursor.peek()? == b'{' => {
                    (cursor.at, is_in_arguments) = (cursor.at + 1, true);
                    continue;
                }
                (Some(key), false) => {
                    // As a hole, it would swallow the arguments of later events.
                    is_usual &= key != b"args";
                    Field::of_event(key)
                }
                (Some(key), true) => Field::of_argument(key),
            };
            cursor.peek()?;
            self.add(&text.rest()[..cursor.at - text.at], Then::Value(field));
            entry[field] = cursor.value()?;
            text = *cursor;
        }
        self.add(&text.rest()[..cursor.at - text.at], Then::End);
        if !is_usual {
            self.pieces.clear();
        }
        Ok(())
    }

    fn add(&mut self, text: &[u8], then: Then) {
        let (most, last) = text.split_at(text.len().saturating_sub(1) / PIECE_BYTES * PIECE_BYTES);
        let more = most.chunks(PIECE_BYTES).map(|text| Piece::new(text, Then::MoreText));
        let room = MAX_PIECES - self.pieces.len();
        self.pieces.extend(more.chain([Piece::new(last, then)]).take(room));
    }

    /// Adds the path of the event that was parsed, as far as the tree lacks it.
    #[cold]
    fn learn(&mut self) {
        if self.nodes.len() + self.pieces.len() >= MAX_PIECES {
            return;
        }
        let mut at = 0;
        for &piece in &self.pieces {
            while at < self.nodes.len() && self.nodes[at].piece != piece {
                let new = self.nodes.len();
                at = follow(&mut self.nodes[at].alternative, new);
            }
            if at == self.nodes.len() {
                self.nodes.push(Node { piece, follower: NONE, alternative: NONE });
            }
            if piece.then != Then::End {
                let new = self.nodes.len();
                at = follow(&mut self.nodes[at].follower, new);
            }
        }
    }
}

/// Where a link leads, which is to the node `new` if it led nowhere.
fn follow(link: &mut u16, new: usize) -> usize {
    if *link == NONE {
        *link = new as u16;
    }
    usize::from(*link)
}

impl Piece {
    fn new(text: &[u8], then: Then) -> Piece {
        let (mut padded, mut mask) = ([0; PIECE_BYTES], [0; PIECE_BYTES]);
        padded[..text.len()].copy_from_slice(text);
        mask[..text.len()].fill(0xff);
        Piece { words: words(&padded), masks: words(&mask), length: text.len() as u8, then }
    }

    #[inline(always)]
    fn begins(&self, words: [u64; WORDS]) -> bool {
        (0..WORDS).fold(0, |differences, at| differences | ((words[at] & self.masks[at]) ^ self.words[at]))
            == 0
    }
}

#[inline(always)]
fn words(bytes: &[u8; PIECE_BYTES]) -> [u64; WORDS] {
    let words = bytes.as_chunks().0;
    std::array::from_fn(|at| u64::from_le_bytes(words[at]))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LONG_KEY: &str = "a key that takes more than one piece of text";

    fn object(keys: &'static [&str], value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
        let member = (select(keys), select(&["", " ", "\n   "][..]), value);
        let member = member.prop_map(|(key, space, value)| format!("\"{key}\":{space}{value}"));
        vec(member, 0..3).prop_map(|members| format!("{{{}}}", members.join(",")))
    }

    fn event() -> impl Strategy<Value = String> {
        let value = || select(&["7", "-1.5", "", "null", r#""a\"}""#, "[1, [2]]"][..]).prop_map(String::from);
        let arguments = object(&["name", "bytes", "args", LONG_KEY], value());
        object(&["name", "ts", "args", LONG_KEY], prop_oneof![value(), arguments])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn an_event_means_the_same_whatever_came_before(events in vec(event(), 0..200)) {
            let mut taught = Layouts::default();
            for event in events {
                let text = event + &" ".repeat(PIECE_BYTES);
                let read = |layouts: &mut Layouts| {
                    let (mut cursor, mut entry) = (Cursor::new(text.as_bytes()), Entry::default());
                    (layouts.scan(&mut cursor, &mut entry), cursor.at, entry)
                };
                prop_assert_eq!(read(&mut taught), read(&mut Layouts::default()));
            }
        }
    }

    #[test]
    fn a_layout_is_recognised_with_other_values_and_the_tree_stays_small() {
        let event =
            |key: &str, bytes| format!(r#"{{"ph": "X", "args": {{"{key}": 0, "bytes": {bytes}}}}}{:40}"#, "");
        let mut layouts = Layouts::default();
        for key in [LONG_KEY.into()].into_iter().chain((0..MAX_PIECES).map(|number| number.to_string())) {
            let (text, mut entry) = (event(&key, 1), Entry::default());
            layouts.scan(&mut Cursor::new(text.as_bytes()), &mut entry).unwrap();
            assert_eq!(entry[Field::Bytes], b"1");
        }
        assert!(layouts.nodes.len() < MAX_PIECES);
        let (text, mut entry) = (event(LONG_KEY, 4096), Entry::default());
        assert_eq!(layouts.recognise(Cursor::new(text.as_bytes()), &mut entry), Some(text.trim_end().len()));
        assert_eq!(entry[Field::Bytes], b"4096");
    }
}
