//! A code object: a function's name, its file and its lines.

use crate::Memory;
use crate::layout::Layout;

/// In any object, in a type, and in a `bytes` or a `str`.
const TYPE: u64 = 8;
const TYPE_NAME: u64 = 24;
const LENGTH: u64 = 16;
const CONTENT: u64 = 32;
const LONGEST_TEXT: u64 = 4096;
const LONGEST_TABLE: u64 = 4 << 20;

/// A function, a class body or the top level of a file.
pub struct Code {
    /// With its class from 3.11, as in `Dataset.__getitem__`.
    pub name: String,
    /// As it was imported or run.
    pub file: String,
    /// That of the object which this was read from.
    pub signature: Signature,
    /// The byte at which each run of instructions ends, and its line. Zero for none.
    lines: Vec<(i64, u32)>,
}

/// The fields that lead to all the rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signature {
    name: u64,
    file: u64,
    lines: u64,
    first_line: i32,
}

impl Signature {
    pub(crate) fn read(layout: &Layout, memory: &mut impl Memory, code: u64) -> Option<Signature> {
        let [name, file, lines] = [layout.name, layout.file, layout.lines].map(|at| memory.word(code, at));
        Some(Signature {
            name: name?,
            file: file?,
            lines: lines?,
            first_line: memory.int(code, layout.first_line)?,
        })
    }
}

impl Code {
    pub(crate) fn read(layout: &Layout, memory: &mut impl Memory, code: u64) -> Option<Code> {
        let type_name = memory.word(code, TYPE).and_then(|it| memory.word(it, TYPE_NAME))?;
        let signature =
            (memory.bytes(type_name)? == *b"code\0").then(|| Signature::read(layout, memory, code))??;
        let mut table =
            vec![0; memory.word(signature.lines, LENGTH).filter(|&it| it <= LONGEST_TABLE)? as usize];
        memory.read(signature.lines.checked_add(CONTENT)?, &mut table)?;
        Some(Code {
            name: text(layout, memory, signature.name)?,
            file: text(layout, memory, signature.file)?,
            signature,
            lines: lines(layout.minor, &table, signature.first_line.into()),
        })
    }

    /// The line of a [`Frame`](crate::Frame)'s offset, or zero for an instruction that has none. `None` past the end
    /// of the code, where only a torn read leads.
    pub fn line(&self, offset: i64) -> Option<u32> {
        let run = self.lines.get(self.lines.partition_point(|&(end, _)| end <= offset));
        run.filter(|_| offset >= -2).map(|&(_, line)| line)
    }
}

/// Whether a file came with Python or with a package, and is not the user's own.
pub fn is_installed(file: &str) -> bool {
    file.starts_with('<') && file != "<string>" && file != "<stdin>"
        || ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"]
            .iter()
            .any(|it| file.contains(it))
}

/// A compact `str` has one, two or four bytes for each character, straight after its header.
fn text(layout: &Layout, memory: &mut impl Memory, address: u64) -> Option<String> {
    let (length, state) = (memory.word(address, LENGTH)?, memory.int(address, CONTENT)?);
    let (width, is_compact, is_ascii) = ((state >> 2 & 7) as usize, state & 32 != 0, state & 64 != 0);
    if !is_compact || length > LONGEST_TEXT || ![1, 2, 4].contains(&width) {
        return None;
    }
    let header = if layout.minor < 12 { [72, 48] } else { [56, 40] }[usize::from(is_ascii)];
    let mut bytes = vec![0; length as usize * width];
    memory.read(address.checked_add(header)?, &mut bytes)?;
    let number = |unit: &[u8]| unit.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
    Some(bytes.chunks(width).map(|unit| char::from_u32(number(unit)).unwrap_or('\u{fffd}')).collect())
}

/// CPython describes the three formats in `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.
fn lines(minor: u8, table: &[u8], mut line: i64) -> Vec<(i64, u32)> {
    let (mut runs, mut end) = (Vec::<(i64, u32)>::new(), 0);
    let mut add = |bytes: i64, line: Option<i64>| {
        let line = line.and_then(|it| it.try_into().ok()).unwrap_or(0);
        end += bytes;
        match runs.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ if bytes > 0 => runs.push((end, line)),
            _ => {}
        }
    };
    let pairs = table.as_chunks().0.iter().map(|&[bytes, step]| (i64::from(bytes), i64::from(step as i8)));
    match minor {
        9 => {
            for (bytes, step) in pairs {
                add(bytes, Some(line));
                line += step;
            }
            add(i32::MAX.into(), Some(line));
        }
        10 => {
            for (bytes, step) in pairs {
                line += if step == -128 { 0 } else { step };
                add(bytes, (step != -128).then_some(line));
            }
        }
        // Only the first byte of an entry has its highest bit set.
        _ => {
            for entry in table.chunk_by(|_, next| next & 128 == 0) {
                let form = entry[0] >> 3 & 15;
                line += match form {
                    10..=12 => i64::from(form - 10),
                    13 | 14 => signed_number(&entry[1..]),
                    _ => 0,
                };
                add(2 * i64::from((entry[0] & 7) + 1), (form != 15).then_some(line));
            }
        }
    }
    runs
}

/// Six bits to a byte, the lowest first, and the sign in the very lowest.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0, |sum, byte| sum << 6 | i64::from(byte & 63));
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}
