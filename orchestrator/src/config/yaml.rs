//! From text to nodes, through `yaml_serde`.
//!
//! It gives a scalar as it was typed only to a reader that knows that a scalar comes next. So a first walk learns
//! the file's shape, and a second reads it. It gives a position only with an error, so [`locate`] walks once more.

use std::collections::{HashMap, HashSet};
use std::fmt;

use regex_lite::{Captures, Regex};
use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::error::{NodeId, Place, Problem, quoted};
use super::node::{Node, Value};
use super::placeholder;

/// A job file needs four levels. The limit bounds every recursion over the nodes.
const MAX_DEPTH: usize = 32;
/// How much aliases, or placeholders, may add to a file.
pub(super) const MAX_EXPANSION_BYTES: usize = 4 << 20;
const TOO_LARGE: &str = "anchors and aliases expand to more than 4 MiB";
/// Put after the name of an anchor that is not the first of that name, with a number and a dash.
const AGAIN: &str = "-rankscope-again";
/// Characters that the parser misreads in some places. There it gets the one of [`MASKS`] at the same index, which
/// Unicode keeps for a program's internal use. One character replaces one, so columns stay true.
const MASKED: [char; 7] = ['{', '}', ':', '\t', '?', '\u{2028}', '\u{2029}'];
const MASKS: [char; 7] = ['\u{fdd0}', '\u{fdd1}', '\u{fdd2}', '\u{fdd3}', '\u{fdd4}', '\u{fdd5}', '\u{fdd6}'];
const MAX_MENDS: usize = 200;

/// A part of the parser's message, and the usual remedy.
#[rustfmt::skip]
const REMEDIES: &[(&str, &str)] = &[
    ("mapping values are not allowed", "Check the indentation, and put quotes around text that contains `: `"),
    ("while parsing a block", "Check the indentation. Text that starts with a quote needs the other kind of quotes around all of it"),
    ("unknown anchor", "Define the anchor earlier, or put quotes around text that starts with `*`"),
    ("cannot start any token", "Remove the ``` lines of Markdown, or put quotes around text that starts with punctuation"),
    ("while parsing a flow", "Close the bracket, or put quotes around an item that has brackets of its own"),
];

/// The one document in `text` that is not empty.
pub(super) fn parse(text: &str) -> Result<Node, Problem> {
    let forbidden = |c: char| c.is_control() && !matches!(c, '\n' | '\t') || MASKS.contains(&c);
    if let Some((offset, found)) = text.match_indices(forbidden).next() {
        let message = format!("the control character `{found}` is not allowed in YAML");
        return Err(Place::after(&text[..offset]).problem(message));
    }
    let source = for_parser(text);
    let mut first = Walk::of(&source);
    first.documents().map_err(|error| first.explain(&error, text))?;
    let mut second = Walk { kinds: first.kinds, ..Walk::of(&source) };
    let documents = second.documents().map_err(|error| second.explain(&error, text))?;
    let mut documents = documents.into_iter().filter(|root| !root.is_null());
    match (documents.next(), documents.next()) {
        (Some(root), None) => Ok(root),
        (_, Some(other)) => {
            let lines = (1..=locate(text, other.id).map_or(0, |place| place.line)).zip(text.lines());
            let line = lines.filter(|(_, line)| line.starts_with("---")).last().map_or(1, |(line, _)| line);
            Err(Place { line, column: 1 }.problem("a second YAML document starts here. A file holds one job"))
        }
        _ => Err(Problem::of_file("the file is empty. It needs at least a line like `command: ./app`")),
    }
}

/// Where a node starts. What an alias stands for starts at its anchor.
pub(super) fn locate(text: &str, node: NodeId) -> Option<Place> {
    place_of(&Walk { stop_at: Some(node), ..Walk::of(&for_parser(text)) }.documents().err()?)
}

fn place_of(error: &yaml_serde::Error) -> Option<Place> {
    error.location().map(|at| Place { line: at.line(), column: at.column() })
}

fn mask(text: &str) -> String {
    translate(text, MASKED, MASKS)
}

fn translate(text: &str, from: [char; 7], to: [char; 7]) -> String {
    text.chars().map(|c| from.iter().position(|&known| known == c).map_or(c, |at| to[at])).collect()
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The same lines, without what the parser would get wrong.
fn for_parser(text: &str) -> String {
    // It would read `{{ n }}` as a mapping, `[?a]` as a list of one, and Unicode's separators as line ends.
    let masked = placeholder::replace_all(text, |typed, _| mask(typed));
    let masked = regex(r"\?(\S)").replace_all(&masked, mask("?") + "$1");
    let masked = masked.replace('\u{2028}', &mask("\u{2028}")).replace('\u{2029}', &mask("\u{2029}"));
    // It confuses anchors that have one name.
    let mut repeats = HashMap::new();
    let anchor_or_alias = regex(r"((?:^|[\s\[{,])([&*])([\w.-]+))");
    let renamed = anchor_or_alias.replace_all(&masked, |found: &Captures| {
        if &found[2] == "&" {
            repeats.entry(found[3].to_owned()).and_modify(|count| *count += 1).or_insert(0);
        }
        repeats
            .get(&found[3])
            .filter(|&&count| count > 0)
            .map_or(found[1].into(), |count| format!("{}{AGAIN}{count}-", &found[1]))
    });
    let mut source = renamed.into_owned();
    // Its time grows with the square of the brackets that are open, so it first gets only the start of such a file.
    let mut open = 0usize;
    let crowded = source.bytes().position(|byte| {
        open = (open + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        open > 2000
    });
    let mut start = Walk::of(&source[..crowded.unwrap_or(0)]);
    if start.documents().is_err() && start.ancestors.len() > MAX_DEPTH {
        source.truncate(crowded.unwrap_or(0));
    }
    for _ in 0..MAX_MENDS {
        let error = Walk::of(&source).documents().err();
        if error.and_then(|error| mend(&mut source, &error)).is_none() {
            break;
        }
    }
    source
}

/// Changes a character that YAML 1.2 allows where `error` says that the parser, which follows 1.1, does not.
fn mend(source: &mut String, error: &yaml_serde::Error) -> Option<()> {
    let (complaint, offset) = (error.to_string(), place_of(error)?.offset_in(source)?);
    let (before, rest) = (source[..offset].rsplit('\n').next()?, source[offset..].lines().next()?);
    let found = rest.chars().next()?;
    let replacement = match found {
        // `{exclusive:}`
        ':' if complaint.contains("unexpected ':'") => ": ".into(),
        // `[:a]`
        ':' if complaint.contains("flow node") => mask(":"),
        '\t' if complaint.contains("block scalar") && !before.is_empty() => mask("\t"),
        '\t' if before.trim_end().ends_with('-')
            || matches!(rest.trim().chars().next(), None | Some('#')) =>
        {
            " ".into()
        }
        // `&site.a`
        _ if complaint.contains("alphabetic or numeric") && !" \t,[]{}".contains(found) => "_".into(),
        // `!!int abc`. Keys give values their types, and the parser passes over a type that it does not know.
        '!' if complaint.contains("invalid value") && rest.starts_with("!!") => {
            source.insert(offset + 2, '_');
            return Some(());
        }
        _ => return None,
    };
    source.replace_range(offset..offset + found.len_utf8(), &replacement);
    Some(())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Collection,
    Text,
    /// What YAML takes for a number, a boolean or null.
    Literal,
}

#[derive(Default)]
struct Walk<'a> {
    source: &'a str,
    /// Of each node, as far as this walk or an earlier one has come.
    kinds: Vec<Kind>,
    stop_at: Option<NodeId>,
    /// The last is the node that is being read.
    ancestors: Vec<NodeId>,
    nodes: usize,
    text_bytes: usize,
    refusal: Option<String>,
}

impl<'a> Walk<'a> {
    fn of(source: &'a str) -> Self {
        Walk { source, ..Walk::default() }
    }

    fn documents(&mut self) -> yaml_serde::Result<Vec<Node>> {
        yaml_serde::Deserializer::from_str(self.source).map(|document| self.deserialize(document)).collect()
    }

    fn is_too_deep(&self) -> bool {
        self.ancestors.len() > MAX_DEPTH + 1
    }

    fn refuse<T, E: de::Error>(&mut self, message: &str) -> Result<T, E> {
        Err(E::custom(self.refusal.insert(message.into())))
    }

    /// Counts the present node against the limits, and returns its kind as the first walk saw it.
    fn enter<E: de::Error>(&mut self, kind: Kind, text: &str) -> Result<Kind, E> {
        let index = self.nodes;
        self.kinds.extend((self.kinds.len() == index).then_some(kind));
        (self.nodes, self.text_bytes) = (index + 1, self.text_bytes + text.len());
        let added_bytes = self.nodes.saturating_sub(self.source.len()) * size_of::<Node>()
            + self.text_bytes.saturating_sub(self.source.len());
        match () {
            _ if self.stop_at == Some(NodeId(index)) => self.refuse(""),
            _ if self.is_too_deep() => self.refuse("values are nested more than 32 levels deep"),
            _ if added_bytes > MAX_EXPANSION_BYTES => self.refuse(TOO_LARGE),
            _ if text.contains('\0') => self.refuse("a NUL character cannot be passed to a program"),
            _ => Ok(self.kinds[index]),
        }
    }

    fn scalar<E: de::Error>(&mut self, kind: Kind, typed: &str, is_bare: bool) -> Result<Value, E> {
        // A placeholder may yet become a literal.
        let plain = self.enter(kind, typed)? == Kind::Literal || is_bare && typed.contains(MASKS[0]);
        let unmasked = translate(typed, MASKS, MASKED);
        let mut parts = unmasked.split(AGAIN);
        let start = parts.next().into_iter();
        let text =
            start.chain(parts.map(|part| part.split_once('-').map_or(part, |(_, rest)| rest))).collect();
        Ok(Value::Scalar { text, plain })
    }

    /// Puts the error that ended this walk in terms of what to change.
    fn explain(&self, error: &yaml_serde::Error, text: &str) -> Problem {
        let Some(place) = place_of(error) else { return Problem::of_file(TOO_LARGE) };
        if let Some(refusal) = &self.refusal {
            let mut seen = HashSet::new();
            let is_endless = self.is_too_deep()
                && text.contains('*')
                && !self.ancestors.iter().all(|&node| seen.insert(locate(text, node)));
            return place.problem(if is_endless {
                "this alias is inside the value that it stands for"
            } else {
                refusal
            });
        }
        let line = text.lines().nth(place.line - 1).unwrap_or_default();
        if let Some(tab) = line.chars().take_while(|c| c.is_whitespace()).position(|c| c == '\t') {
            let tab = Place { column: tab + 1, ..place };
            return tab.problem("this line is indented with a tab. YAML allows only spaces");
        }
        let (complaint, position) = (error.to_string(), regex(r" at line (\d+) column (\d+)"));
        if complaint.starts_with("could not find expected ':'") {
            // The parser notices at whatever follows the faulty line, and names that line last.
            let key = position.captures_iter(&complaint).last();
            let key =
                key.and_then(|at| Some(Place { line: at[1].parse().ok()?, column: at[2].parse().ok()? }));
            return key.unwrap_or(place).problem("expected `key: value` here, with a space after the colon");
        }
        let remedy = REMEDIES.iter().find(|(symptom, _)| complaint.contains(symptom));
        let remedy = remedy.map(|(_, remedy)| format!(". {remedy}")).unwrap_or_default();
        place.problem(format!("invalid YAML: {}{remedy}", position.replace_all(&complaint, "")))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'de> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, yaml: D) -> Result<Node, D::Error> {
        let id = NodeId(self.nodes);
        self.ancestors.push(id);
        let value = match self.kinds.get(id.0) {
            Some(Kind::Text | Kind::Literal) => yaml.deserialize_str(&mut *self)?,
            _ => yaml.deserialize_any(&mut *self)?,
        };
        self.ancestors.pop();
        Ok(Node { id, value })
    }
}

macro_rules! literals {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<Value, E> {
            self.scalar(Kind::Literal, "", true)
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Walk<'de> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    literals! { visit_unit(), visit_bool(bool), visit_f64(f64), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128) }

    /// A file with no document.
    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        self.enter(Kind::Collection, "").map(|_| Value::Scalar { text: String::new(), plain: true })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.scalar(Kind::Text, text, false)
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Value, E> {
        let after =
            self.source.get((text.as_ptr().addr() + text.len()).wrapping_sub(self.source.as_ptr().addr())..);
        self.scalar(Kind::Text, text, !after.is_some_and(|after| after.starts_with(['"', '\''])))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.enter(Kind::Collection, "")?;
        std::iter::from_fn(|| items.next_element_seed(&mut *self).transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        self.enter(Kind::Collection, "")?;
        let mut pairs = Vec::new();
        while let Some(key) = entries.next_key_seed(&mut *self)? {
            pairs.push((key, entries.next_value_seed(&mut *self)?));
        }
        Ok(Value::Mapping(pairs))
    }

    /// Ignoring tags would turn the shell's `! grep x` into `grep x`, and `!include a.yaml` into a file name.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        let tag = quoted(&format!("!{}", tagged.variant::<String>()?.0.trim_start_matches('!')));
        self.refuse(&format!(
            "YAML reads {tag} as a tag, which job files do not have. Put the whole value in quotes"
        ))
    }
}
