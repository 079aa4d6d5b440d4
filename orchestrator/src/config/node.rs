//! A file's values as text, before placeholders are filled and keys give them their types.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::error::{NodeId, Problem, quoted};
use super::{placeholder, spelling};

const MERGE_KEY: &str = "<<";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Node {
    pub id: NodeId,
    pub value: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// One key of a mapping. No two entries of a mapping have the same `key`.
pub(super) struct Entry<'a> {
    pub key: String,
    /// The key's own.
    pub id: NodeId,
    pub node: &'a Node,
}

impl Entry<'_> {
    /// The refusal of a key that is not among `valid`.
    pub fn unknown(&self, valid: &[impl AsRef<str>]) -> Problem {
        self.id.problem(format!("unknown key {}. {}", quoted(&self.key), spelling::advice(&self.key, valid)))
    }
}

impl Node {
    pub fn word(id: NodeId, text: String) -> Node {
        Node { id, value: Value::Scalar { text, plain: false } }
    }

    /// Whether the value was left out, or is one of YAML's words for nothing.
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// The text of an unquoted scalar.
    pub fn plain(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    /// The text of any scalar.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The text as typed, whether or not it looks like a number or a boolean.
    pub fn text(&self, key: &str) -> Result<&str, Problem> {
        self.scalar().ok_or_else(|| {
            let advice = match self.value {
                Value::Mapping(_) => "text that contains `: ` or starts with `{`",
                _ => "text that starts with `[`",
            };
            let (key, found) = (quoted(key), self.describe());
            self.id.problem(format!("{key} takes text here, not {found}. Put quotes around {advice}"))
        })
    }

    /// The text of each of [`Node::items`].
    pub fn texts(&self, key: &str) -> Result<Vec<String>, Problem> {
        self.items().iter().map(|item| item.text(key).map(str::to_owned)).collect()
    }

    /// The value of a mapping's key, if it has one.
    pub fn get(&self, key: &str) -> Option<&Node> {
        Some(self.entries("").ok()?.into_iter().find(|entry| entry.key == key && !entry.node.is_null())?.node)
    }

    /// The entries of `section`, in file order and with `<<` merged in. An empty section has none.
    pub fn entries(&self, section: &str) -> Result<Vec<Entry<'_>>, Problem> {
        self.entries_by(section, str::to_owned)
    }

    /// The same where a key has several spellings, and `canonical` picks one.
    pub fn entries_by(
        &self,
        section: &str,
        canonical: fn(&str) -> String,
    ) -> Result<Vec<Entry<'_>>, Problem> {
        let pairs = match &self.value {
            Value::Mapping(pairs) => pairs,
            _ if self.is_null() => return Ok(Vec::new()),
            _ => return Err(self.mismatch(section, "a mapping of `name: value` pairs")),
        };

        let mut keys = HashMap::new();
        let mut own = Vec::new();
        for (key, node) in pairs {
            let id = key.id;
            let typed = key
                .scalar()
                .ok_or_else(|| id.problem(format!("a key must be text, not {}", key.describe())))?;
            let key = canonical(typed);
            if let Some(first) = keys.insert(key.clone(), id) {
                return Err(id.problem(format!("duplicate key {}", quoted(&key))).first_set_at(first));
            }
            own.push(Entry { key, id, node });
        }

        // A mapping's own keys win over merged ones, and an earlier merged mapping over a later one.
        let mut taken: HashSet<String> = keys.into_keys().collect();
        let mut entries = Vec::new();
        for entry in own {
            if entry.key != MERGE_KEY {
                entries.push(entry);
                continue;
            }
            for base in entry.node.items() {
                let merged = base.entries_by(MERGE_KEY, canonical)?;
                entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
            }
        }
        Ok(entries)
    }

    pub fn mismatch(&self, key: &str, expected: &str) -> Problem {
        let unfilled = self.scalar().is_some_and(|text| placeholder::find_all(text).next().is_some());
        let advice = if unfilled { ". Placeholders are filled from `sweep.matrix`" } else { "" };
        self.id.problem(format!("{} must be {expected}, not {}{advice}", quoted(key), self.describe()))
    }

    pub fn describe(&self) -> String {
        match &self.value {
            Value::Scalar { text, .. } if text.is_empty() => "an empty value".to_owned(),
            Value::Scalar { text, .. } => quoted(text),
            Value::List(_) => "a list".to_owned(),
            Value::Mapping(_) => "a mapping".to_owned(),
        }
    }
}
