//! The entries of a mapping, with `<<` merged in and duplicates refused.

use std::collections::{HashMap, HashSet};

use super::error::{Place, Problem, quoted};
use super::spelling;
use super::tree::{Node, Value};

const MERGE_KEY: &str = "<<";

/// One key of a mapping. No two entries of a mapping have the same `key`.
pub(super) struct Entry<'a> {
    pub key: String,
    pub place: Place,
    pub node: &'a Node,
}

impl Entry<'_> {
    /// The refusal of a key that is not among `valid`.
    pub fn unknown(&self, valid: &[&str]) -> Problem {
        self.place.problem(format!(
            "unknown key {}. {}",
            quoted(&self.key),
            spelling::advice(&self.key, valid)
        ))
    }
}

/// The entries of `section`, in file order. An empty section has none.
pub(super) fn entries<'a>(node: &'a Node, section: &str) -> Result<Vec<Entry<'a>>, Problem> {
    entries_by(node, section, str::to_owned)
}

/// As [`entries`], where a key has several spellings and `canonical` picks one.
pub(super) fn entries_by<'a>(
    node: &'a Node,
    section: &str,
    canonical: fn(&str) -> String,
) -> Result<Vec<Entry<'a>>, Problem> {
    let pairs = match &node.value {
        Value::Mapping(pairs) => pairs,
        _ if node.is_null() => return Ok(Vec::new()),
        _ => return Err(node.mismatch(section, "a mapping of `name: value` pairs")),
    };

    let mut lines = HashMap::new();
    let mut own = Vec::new();
    for (key, node) in pairs {
        let place = key.place;
        let typed = key
            .scalar()
            .ok_or_else(|| place.problem(format!("a key must be text, not {}", key.describe())))?;
        let key = canonical(typed);
        if let Some(line) = lines.insert(key.clone(), place.line) {
            return Err(place.problem(format!("duplicate key {}, first set on line {line}", quoted(&key))));
        }
        own.push(Entry { key, place, node });
    }

    // A mapping's own keys win over merged ones, and an earlier merged mapping over a later one.
    let mut taken: HashSet<String> = lines.into_keys().collect();
    let mut entries = Vec::new();
    for entry in own {
        if entry.key != MERGE_KEY {
            entries.push(entry);
            continue;
        }
        for base in entry.node.items() {
            let merged = entries_by(base, MERGE_KEY, canonical)?;
            entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        }
    }
    Ok(entries)
}
