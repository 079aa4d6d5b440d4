//! YAML as a tree of text, with aliases expanded and the place of every value kept.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::error::{Place, Problem, quoted};
use super::{placeholder, syntax};

/// A job file needs four levels. The limit bounds every recursion over the tree.
const MAX_DEPTH: usize = 32;
/// How much aliases, or placeholders, may add to a file.
pub(super) const MAX_EXPANSION_BYTES: usize = 4 << 20;

/// A value and where it starts.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// Text as typed, free of NUL. Only a `plain` (unquoted) scalar can mean null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    /// Pairs in file order, still with any duplicates and `<<` keys.
    Mapping(Vec<(Node, Node)>),
}

impl Node {
    /// The bytes that a copy takes, and the levels that it has.
    fn extent(&self) -> (usize, usize) {
        let add = |(bytes, levels): (usize, usize), child: &Node| {
            let (child_bytes, child_levels) = child.extent();
            (bytes + child_bytes, levels.max(child_levels + 1))
        };
        let own = (size_of::<Node>(), 1);
        match &self.value {
            Value::Scalar { text, .. } => (own.0 + text.len(), 1),
            Value::List(items) => items.iter().fold(own, add),
            Value::Mapping(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).fold(own, add),
        }
    }
}

/// The one document in `text` that is not empty.
pub(super) fn parse(text: &str) -> Result<Node, Problem> {
    // The parser would take NUL for the end of the file, and drop what follows without a word.
    let forbidden = |c: char| c.is_control() && !matches!(c, '\n' | '\t') || placeholder::MASKS.contains(&c);
    if let Some((offset, found)) = text.match_indices(forbidden).next() {
        let message = format!("the control character `{found}` is not allowed in YAML");
        return Err(Place::after(&text[..offset]).problem(message));
    }
    let masked = placeholder::mask(text);
    let mut builder =
        Builder { text, parser: Parser::new_from_str(&masked), anchors: HashMap::new(), copied_bytes: 0 };
    let mut root = None;
    loop {
        match builder.next_event()? {
            (Event::StreamEnd, _) => break,
            (Event::DocumentStart(_), start) => match builder.node(0)? {
                Some(node) if node.is_null() => {}
                Some(_) if root.is_some() => {
                    return Err(start.problem("a second YAML document starts here. A file holds one job"));
                }
                node => root = node,
            },
            _ => {}
        }
    }
    root.ok_or_else(|| Problem::of_file("the file is empty. It needs at least a line like `command: ./app`"))
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

impl<'a> Builder<'a> {
    fn next_event(&mut self) -> Result<(Event<'a>, Place), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, place_of(&span.start))),
            // The scanner looks ahead through brackets, and can meet its own limit before we meet ours.
            Some(Err(error)) if error.info().contains("recursion limit") => {
                Err(too_deep(place_of(error.marker())))
            }
            Some(Err(error)) => Err(syntax::explain(place_of(error.marker()), error.info(), self.text)),
            None => Ok((Event::StreamEnd, Place::after(self.text))),
        }
    }

    /// The next value, or `None` at the end of the list or mapping that is being read.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let (event, place) = self.next_event()?;
        if depth > MAX_DEPTH {
            return Err(too_deep(place));
        }
        let (value, anchor, tag) = match event {
            Event::Scalar(text, ..) if text.contains('\0') => {
                return Err(place.problem("a NUL character cannot be passed to a program"));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_string = tag.as_ref().is_some_and(|tag| tag.suffix == "str");
                let plain = style == ScalarStyle::Plain && !is_string;
                (Value::Scalar { text: placeholder::unmask(&text), plain }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (Value::List(self.children(depth)?), anchor, tag),
            Event::MappingStart(anchor, tag) => {
                let mut children = self.children(depth)?.into_iter();
                let pairs = std::iter::from_fn(|| children.next().zip(children.next()));
                (Value::Mapping(pairs.collect()), anchor, tag)
            }
            Event::Alias(anchor) => return self.alias(anchor, place, depth).map(Some),
            _ => return Ok(None),
        };
        check_tag(tag.as_deref(), place)?;
        let node = Node { place, value };
        if anchor != 0 {
            self.charge(node.extent().0, place)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, place: Place, depth: usize) -> Result<Node, Problem> {
        let Some((bytes, levels)) = self.anchors.get(&anchor).map(Node::extent) else {
            return Err(place.problem("this alias is inside the value that it stands for"));
        };
        if depth + levels > MAX_DEPTH {
            return Err(too_deep(place));
        }
        self.charge(bytes, place)?;
        Ok(Node { place, value: self.anchors[&anchor].value.clone() })
    }

    /// Called before each copy, so that an alias bomb is refused without being built.
    fn charge(&mut self, bytes: usize, place: Place) -> Result<(), Problem> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_EXPANSION_BYTES {
            return Err(place.problem("anchors and aliases expand to more than 4 MiB"));
        }
        Ok(())
    }
}

/// Ignoring tags would turn the shell's `! grep x` into `grep x`, and `!include a.yaml` into a file name.
fn check_tag(tag: Option<&Tag>, place: Place) -> Result<(), Problem> {
    match tag {
        Some(tag) if !tag.is_yaml_core_schema() => Err(place.problem(format!(
            "YAML reads {} as a tag, which job files do not have. Put the whole value in quotes",
            quoted(&format!("!{}", tag.suffix.trim_start_matches('!')))
        ))),
        _ => Ok(()),
    }
}

fn place_of(marker: &Marker) -> Place {
    Place { line: marker.line(), column: marker.col() + 1 }
}

fn too_deep(place: Place) -> Problem {
    place.problem(format!("values are nested more than {MAX_DEPTH} levels deep"))
}
