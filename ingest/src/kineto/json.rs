//! Scans JSON in a buffer, without building values.
//!
//! serde_json would refuse what Kineto writes now and then (`inf`, a missing value, stray backslashes
//! and bytes that are not UTF-8), could not stop at a cut, and rounds times to 53 bits.

use std::borrow::Cow;

/// The deepest nesting within one value.
pub const MAX_DEPTH: usize = 64;

/// Why a scan did not get to the end of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The buffer ends first.
    Short,
    Syntax,
    Deep,
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Cursor<'a> {
        Cursor { bytes, at: 0 }
    }

    /// What has not been taken.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// The next byte that is not white space, which is not taken.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Short)? {
                byte @ (b'!'..) => return Ok(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                _ => return Err(Stop::Syntax),
            }
        }
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek()? != byte {
            return Err(Stop::Syntax);
        }
        self.at += 1;
        Ok(())
    }

    /// Moves to an array's or object's next item, or past its end.
    #[inline(always)]
    pub fn has_next(&mut self, end: u8) -> Result<bool, Stop> {
        if self.peek()? == b',' {
            self.at += 1;
        }
        let has_ended = self.peek()? == end;
        self.at += usize::from(has_ended);
        Ok(!has_ended)
    }

    /// Moves to an object's next value and returns its key, or moves past the object's end.
    #[inline(always)]
    pub fn next_key(&mut self) -> Result<Option<&'a [u8]>, Stop> {
        if !self.has_next(b'}')? {
            return Ok(None);
        }
        self.expect(b'"')?;
        let key = self.rest_of_string()?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Takes any value. A string comes without its quotes, and with its escapes as they are.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a [u8], Stop> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => {
                self.at += 1;
                return self.rest_of_string();
            }
            b'{' | b'[' => self.at = self.end_of_nested()?,
            _ => {
                let is_end = |word| below(word, b'!') | matching(word, b',') | matching(curly(word), b'}');
                self.at = find(self.bytes, start, is_end)?;
            }
        }
        Ok(&self.bytes[start..self.at])
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<&'a [u8], Stop> {
        let (start, mut at) = (self.at, self.at);
        loop {
            at = find(self.bytes, at, |word| matching(word, b'"') | matching(word, b'\\'))?;
            if self.bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(&self.bytes[start..at]);
            }
            at += 2;
        }
    }

    fn end_of_nested(mut self) -> Result<usize, Stop> {
        let is_structure =
            |word| matching(word, b'"') | matching(curly(word), b'{') | matching(curly(word), b'}');
        let mut depth = 0;
        loop {
            self.at = find(self.bytes, self.at, is_structure)? + 1;
            match self.bytes[self.at - 1] {
                b'"' => drop(self.rest_of_string()?),
                b'{' | b'[' if depth == MAX_DEPTH => return Err(Stop::Deep),
                b'{' | b'[' => depth += 1,
                _ if depth == 1 => return Ok(self.at),
                _ => depth -= 1,
            }
        }
    }
}

const ONES: u64 = u64::MAX / 0xff;

/// Has its lowest set bit in the first of eight bytes that is less than `limit`, which is ASCII.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

/// The same for the first that equals `byte`.
#[inline(always)]
fn matching(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// Turns square brackets into curly ones, from which they differ in one bit.
#[inline(always)]
fn curly(word: u64) -> u64 {
    word | (ONES * 0x20)
}

/// The first byte from `at` on that `test` marks, looking at eight at a time.
#[inline(always)]
fn find(bytes: &[u8], mut at: usize, test: impl Fn(u64) -> u64) -> Result<usize, Stop> {
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match test(u64::from_le_bytes(*word)) {
            0 => at += 8,
            found => return Ok(at + found.trailing_zeros() as usize / 8),
        }
    }
    (at..bytes.len()).find(|&at| test(bytes[at].into()) & 0xff != 0).ok_or(Stop::Short)
}

/// What a string stands for. One with escapes that make no sense is taken as it is.
pub fn text(raw: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(raw);
    let unescaped = raw.contains(&b'\\').then(|| serde_json::from_str::<String>(&format!("\"{text}\"")).ok());
    unescaped.flatten().map_or(text, Cow::Owned)
}

#[inline]
pub fn integer(raw: &[u8]) -> Option<i64> {
    let (sign, digits) = raw.strip_prefix(b"-").map_or((1, raw), |digits| (-1, digits));
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let (eights, rest) = digits.as_chunks();
    let add_eight = |sum: u64, digits: &[u8; 8]| Some(sum * 100_000_000 + eight_digits(*digits)?);
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    Some(sign * i64::try_from(rest.iter().try_fold(eights.iter().try_fold(0, add_eight)?, add)?).ok()?)
}

/// Joins neighbours into numbers of two, four and then eight digits.
#[inline(always)]
fn eight_digits(digits: [u8; 8]) -> Option<u64> {
    let ones = u64::from_le_bytes(digits) ^ (ONES * u64::from(b'0'));
    if (ones | ones.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// A number of microseconds in nanoseconds, exact for up to three decimals.
#[inline]
pub fn nanoseconds(raw: &[u8]) -> Option<i64> {
    let exact = || {
        let Ok(point) = find(raw, 0, |word| matching(word, b'.')) else {
            return integer(raw)?.checked_mul(1000);
        };
        let decimals = Some(&raw[point + 1..]).filter(|it| it.iter().all(u8::is_ascii_digit))?;
        let digit = |place: usize| decimals.get(place).map_or(0, |digit| i64::from(digit - b'0'));
        let fraction = digit(0) * 100 + digit(1) * 10 + digit(2) + i64::from(digit(3) >= 5);
        let signed = if raw[0] == b'-' { -fraction } else { fraction };
        integer(&raw[..point])?.checked_mul(1000)?.checked_add(signed)
    };
    exact().or_else(|| {
        let microseconds: f64 = str::from_utf8(raw).ok()?.parse().ok()?;
        microseconds.is_finite().then(|| (microseconds * 1e3).round() as i64)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let word = r#"[a"\\{}\[\],:é\n]{0,20}"#;
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), word.prop_map(Value::from)];
        leaf.prop_recursive(4, 30, 5, move |inner| {
            let members = proptest::collection::vec((word, inner.clone()), 0..5);
            prop_oneof![
                proptest::collection::vec(inner, 0..5).prop_map(Value::from),
                members.prop_map(Value::from_iter)
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn a_value_is_taken_whole_and_any_part_of_it_is_too_short(value in any_json()) {
            let json = format!("{value:#},");
            let raw = Cursor::new(json.as_bytes()).value().unwrap();
            let read = if value.is_string() { text(raw).into() } else { serde_json::from_slice::<Value>(raw).unwrap() };
            prop_assert_eq!(read, value);
            for cut in 0..json.len() - 1 {
                prop_assert_eq!(Cursor::new(&json.as_bytes()[..cut]).value(), Err(Stop::Short));
            }
        }

        #[test]
        fn an_integer_is_what_the_standard_library_reads(text in "-?[0-9]{0,18}[0-9/:.é]?[0-9]{0,9}") {
            let is_short = text.trim_start_matches('-').len() < 20;
            prop_assert_eq!(integer(text.as_bytes()), text.parse().ok().filter(|_| is_short));
        }
    }

    #[test]
    fn times_keep_their_nanoseconds_where_a_double_would_not() {
        for (microseconds, ns) in [
            ("1694128201435418.001", Some(1_694_128_201_435_418_001)),
            ("21.7", Some(21_700)),
            ("1.9839999999", Some(1_984)),
            ("-0.5", Some(-500)),
            ("1.5e-2", Some(15)),
            ("nan", None),
            ("", None),
        ] {
            assert_eq!(nanoseconds(microseconds.as_bytes()), ns, "{microseconds}");
        }
    }
}
