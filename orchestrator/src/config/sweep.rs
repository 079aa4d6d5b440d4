//! The `sweep` section, as far as a single run needs it: the first value of each parameter.

use std::collections::BTreeMap;

use super::error::{Place, Problem, quoted};
use super::tree::{MAX_EXPANSION_BYTES, Node, Value};
use super::{mapping, placeholder, spelling};

pub(super) const KEYS: &[&str] = &["matrix", "repeats"];

/// One point of the matrix: a value for each parameter. Empty for a file with no matrix.
#[derive(Default)]
pub(super) struct Point<'a> {
    values: BTreeMap<String, &'a str>,
    inserted_bytes: usize,
}

impl<'a> Point<'a> {
    /// Checks the whole section, and takes each parameter's first value.
    pub fn first(sweep: &'a Node) -> Result<Self, Problem> {
        let mut point = Self::default();
        for entry in mapping::entries(sweep, "sweep")? {
            match entry.key.as_str() {
                "matrix" => point.values = first_values(entry.node)?,
                "repeats" if entry.node.is_null() => {}
                "repeats" => _ = entry.node.count("repeats")?,
                _ => return Err(entry.unknown(KEYS)),
            }
        }
        Ok(point)
    }

    /// Replaces the placeholders in and under `node`.
    ///
    /// This works on parsed values, so that a parameter's quotes or colons cannot change the file's shape.
    pub fn fill(&mut self, node: &mut Node) -> Result<(), Problem> {
        // With no matrix, braces belong to whatever program is given them.
        if self.values.is_empty() {
            return Ok(());
        }
        match &mut node.value {
            Value::Scalar { text, .. } => self.filled(text, node.place).map(|filled| *text = filled),
            Value::List(items) => items.iter_mut().try_for_each(|item| self.fill(item)),
            Value::Mapping(pairs) => {
                pairs.iter_mut().flat_map(|(key, value)| [key, value]).try_for_each(|part| self.fill(part))
            }
        }
    }

    fn filled(&mut self, text: &str, place: Place) -> Result<String, Problem> {
        let mut filled = String::new();
        let mut done = 0;
        for (range, name) in placeholder::find_all(text) {
            let Some(value) = self.values.get(name) else {
                let names: Vec<_> = self.values.keys().map(String::as_str).collect();
                let advice = spelling::advice(name, &names);
                let message = format!("{} is not a parameter of `sweep.matrix`. {advice}", quoted(name));
                return Err(place.problem(message).narrowed_to(&text[range]));
            };
            self.inserted_bytes += value.len();
            if self.inserted_bytes > MAX_EXPANSION_BYTES {
                return Err(place.problem("placeholders expand to more than 4 MiB"));
            }
            filled.extend([&text[done..range.start], value]);
            done = range.end;
        }
        Ok(filled + &text[done..])
    }
}

fn first_values(matrix: &Node) -> Result<BTreeMap<String, &str>, Problem> {
    let mut first_values = BTreeMap::new();
    for mapping::Entry { key, place, node } in mapping::entries(matrix, "matrix")? {
        if !placeholder::is_name(&key) {
            let message =
                format!("{} cannot name a parameter. Use letters, digits, `_` and `-`", quoted(&key));
            return Err(place.problem(message));
        }
        let values: Vec<_> = node.items().iter().map(|item| item.text(&key)).collect::<Result<_, _>>()?;
        match values.first() {
            Some(&first) if !node.is_null() => first_values.insert(key, first),
            _ => return Err(place.problem(format!("the parameter {} has no values", quoted(&key)))),
        };
    }
    Ok(first_values)
}
