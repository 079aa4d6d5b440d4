//! Reading a node as the type that its key expects. The key decides, never the look of the text.

use super::error::{Problem, quoted};
use super::placeholder;
use super::tree::{Node, Value};

impl Node {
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
            self.place.problem(format!("{key} takes text here, not {found}. Put quotes around {advice}"))
        })
    }

    /// The text of each of [`Node::items`].
    pub fn texts(&self, key: &str) -> Result<Vec<String>, Problem> {
        self.items().iter().map(|item| item.text(key).map(str::to_owned)).collect()
    }

    /// A scalar converted by `convert`, which accepts what `expected` describes.
    pub fn convert<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Problem> {
        self.scalar().and_then(|text| convert(text.trim())).ok_or_else(|| self.mismatch(key, expected))
    }

    pub fn boolean(&self, key: &str) -> Result<bool, Problem> {
        self.convert(key, "`true` or `false`", boolean)
    }

    pub fn count(&self, key: &str) -> Result<u32, Problem> {
        let expected = format!("a whole number from 1 to {}", u32::MAX);
        self.convert(key, &expected, |text| text.parse().ok().filter(|&count| count > 0))
    }

    pub fn mismatch(&self, key: &str, expected: &str) -> Problem {
        let unfilled = self.scalar().is_some_and(|text| placeholder::find_all(text).next().is_some());
        let advice = if unfilled { ". Placeholders are filled from `sweep.matrix`" } else { "" };
        self.place.problem(format!("{} must be {expected}, not {}{advice}", quoted(key), self.describe()))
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

/// Takes YAML 1.1's words too, since Ansible and PyYAML have taught them to many.
pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
