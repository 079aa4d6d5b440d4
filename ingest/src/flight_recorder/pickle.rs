//! Reads a pickle of plain data: numbers, text, lists, tuples and dictionaries. The opcodes that call anything are unknown
//! here. Python's `pickletools` describes the format.
//!
//! PyTorch writes each stack frame once and then refers to it, which the `serde-pickle` crate takes for a cycle.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use serde_json::Value;

/// References can make a small file stand for a huge value.
const MOST_VALUES: usize = 1 << 23;
const DEEPEST: usize = 16;

/// Containers hold the numbers of their items.
enum Node {
    Plain(Value),
    List(Vec<usize>),
    /// Keys and values in turn.
    Dictionary(Vec<usize>),
}

type Needless = fn(&str, &str) -> bool;

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: FxHashMap<usize, usize>,
}

/// A list loses each dictionary that has a key and a text which `is_needless`.
pub fn parse(bytes: &[u8], is_needless: Needless) -> Result<Value> {
    let (mut machine, mut steps) = (Machine { rest: bytes, ..Machine::default() }, 0..MOST_VALUES);
    while machine.step(is_needless)? {
        steps.next().with_context(|| format!("it has over {MOST_VALUES} values"))?;
    }
    machine.expand(machine.top()?, 0, &mut { MOST_VALUES })
}

impl<'a> Machine<'a> {
    /// Returns whether there is more.
    fn step(&mut self, is_needless: Needless) -> Result<bool> {
        let node = match self.take(1)?[0] {
            b'.' => return Ok(false),
            0x80 => return self.take(1).map(|_| true),
            0x95 => return self.take(8).map(|_| true),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(true);
            }
            code @ (b'q' | b'r' | 0x94) => {
                let key = if code == 0x94 {
                    self.memo.len()
                } else {
                    self.unsigned(if code == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, self.top()?);
                return Ok(true);
            }
            code @ (b'h' | b'j') => {
                let key = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context("it refers to nothing")?);
                return Ok(true);
            }
            code @ (b'a' | b's' | b'e' | b'u') => {
                let mut items =
                    self.pop([(b'a', 1), (b's', 2)].iter().find(|it| it.0 == code).map(|it| it.1))?;
                items.retain(|&item| matches!(code, b's' | b'u') || !self.has(item, is_needless));
                let top = self.top()?;
                let (Node::List(own) | Node::Dictionary(own)) = &mut self.nodes[top] else {
                    bail!("it adds to no container")
                };
                own.extend(items);
                return Ok(true);
            }
            b'}' => Node::Dictionary(Vec::new()),
            b']' | b')' => Node::List(Vec::new()),
            b't' => Node::List(self.pop(None)?),
            code @ 0x85..=0x87 => Node::List(self.pop(Some(usize::from(code - 0x84)))?),
            b'N' => Node::Plain(Value::Null),
            code @ (0x88 | 0x89) => Node::Plain((code == 0x88).into()),
            b'K' => Node::Plain(self.unsigned(1)?.into()),
            b'M' => Node::Plain(self.unsigned(2)?.into()),
            b'J' => Node::Plain((self.unsigned(4)? as i32).into()),
            0x8a => {
                let digits = self.counted(1)?;
                let sign = -i64::from(digits.last().is_some_and(|last| *last >= 0x80));
                Node::Plain(digits.iter().rfold(sign, |sum, &byte| sum << 8 | i64::from(byte)).into())
            }
            b'G' => Node::Plain(f64::from_be_bytes(self.take(8)?.try_into()?).into()),
            code @ (b'X' | 0x8c) => {
                Node::Plain(String::from_utf8_lossy(self.counted(if code == b'X' { 4 } else { 1 })?).into())
            }
            code => bail!("it holds more than plain data, with the opcode {code:#04x}"),
        };
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
        Ok(true)
    }

    /// Whether it is a small dictionary with such a key and text.
    fn has(&self, node: usize, is_it: Needless) -> bool {
        let Node::Dictionary(items) = &self.nodes[node] else { return false };
        let text =
            |node: usize| if let Node::Plain(value) = &self.nodes[node] { value.as_str() } else { None };
        let short = |node| text(node).filter(|it| it.len() < 4096);
        let mut pairs = items.as_chunks().0.iter().take(4);
        pairs.any(|&[key, value]| short(key).zip(short(value)).is_some_and(|(key, value)| is_it(key, value)))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context("it is cut off")
    }

    fn unsigned(&mut self, bytes: usize) -> Result<usize> {
        Ok(self.take(bytes)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count, which has so many itself.
    fn counted(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.unsigned(bytes).and_then(|count| self.take(count))
    }

    fn top(&self) -> Result<usize> {
        self.stack.last().copied().context("it has no value where one is needed")
    }

    /// So many items, or else those since the last mark.
    fn pop(&mut self, count: Option<usize>) -> Result<Vec<usize>> {
        let from = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        Ok(self.stack.split_off(from.filter(|&from| from <= self.stack.len()).context("it lacks items")?))
    }

    fn expand(&self, node: usize, depth: usize, left: &mut usize) -> Result<Value> {
        let size =
            if let Node::Plain(Value::String(text)) = &self.nodes[node] { 1 + text.len() / 128 } else { 1 };
        *left = left.checked_sub(size).with_context(|| format!("it has over {MOST_VALUES} values"))?;
        ensure!(depth <= DEEPEST, "it is nested over {DEEPEST} deep");
        let mut item = |&item: &usize| self.expand(item, depth + 1, left);
        match &self.nodes[node] {
            Node::Plain(value) => Ok(value.clone()),
            Node::List(items) => items.iter().map(item).collect(),
            Node::Dictionary(items) => {
                let key = |key: Value| if let Value::String(text) = key { text } else { key.to_string() };
                let pairs =
                    items.as_chunks().0.iter().map(|[name, value]| Ok((key(item(name)?), item(value)?)));
                pairs.collect::<Result<_>>().map(Value::Object)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn parse(bytes: &[u8]) -> anyhow::Result<serde_json::Value> {
        super::parse(bytes, |key, text| (key, text) == ("k", "no"))
    }

    /// What CPython's `pickle.dumps` makes of `{"a": [f, f], "n": (-2, 1 << 40, None, True, 0.5)}`, with `f = {"x": 300}`.
    const SHARED: &[u8] = b"\x80\x02}q\x00(X\x01\x00\x00\x00aq\x01]q\x02(}q\x03X\x01\x00\x00\x00xq\x04M,\x01sh\x03eX\x01\x00\x00\x00nq\x05\
                            (J\xfe\xff\xff\xff\x8a\x06\x00\x00\x00\x00\x00\x01N\x88G?\xe0\x00\x00\x00\x00\x00\x00tq\x06u.";

    #[test]
    fn a_shared_value_is_read_at_each_place_and_any_cut_is_an_error() {
        assert_eq!(
            parse(SHARED).unwrap(),
            json!({"a": [{"x": 300}, {"x": 300}], "n": [-2, 1i64 << 40, null, true, 0.5]})
        );
        assert!((0..SHARED.len()).all(|length| parse(&SHARED[..length]).is_err()));
    }

    #[test]
    fn needless_items_are_left_out_and_marks_count_as_values() {
        assert_eq!(parse(b"](}\x8c\x01k\x8c\x02nos}\x8c\x01k\x8c\x02okse.").unwrap(), json!([{"k": "ok"}]));
        assert!(parse(&vec![b'('; super::MOST_VALUES + 2]).unwrap_err().to_string().contains("values"));
    }

    #[test]
    fn a_list_that_holds_itself_is_refused() {
        assert!(parse(b"\x80\x02]q\x00h\x00a.").unwrap_err().to_string().contains("nested"));
    }
}
