//! `sweep.matrix` and `sweep.exclude`: the points of a sweep.

use super::error::{Problem, quoted};
use super::node::{Entry, Node, Value};
use super::{placeholder, spelling};

/// The most combinations that are looked through for those that no exclusion matches.
const MAX_COMBINATIONS: usize = 1_000_000;
const MAX_EXCLUSIONS: usize = 1000;

/// One value of a parameter: a word, or a list of any number of them.
pub(super) struct Choice {
    pub words: Vec<String>,
}

impl Choice {
    /// Where it has to be one piece of text.
    pub fn text(&self) -> String {
        self.words.join(" ")
    }
}

/// A choice for each parameter, in file order.
pub(super) type Values<'a> = Vec<(&'a str, &'a Choice)>;

/// For some parameters, by their place, whether each choice is meant.
type Exclusion = Vec<(usize, Vec<bool>)>;

/// With no parameters, it has one point.
#[derive(Default)]
pub(super) struct Matrix {
    /// Each has a choice, and none twice.
    parameters: Vec<(String, Vec<Choice>)>,
    exclusions: Vec<Exclusion>,
}

impl Matrix {
    pub fn read(section: &Node) -> Result<Matrix, Problem> {
        let mut parameters = Vec::new();
        for Entry { key, id, node } in section.entries("matrix")? {
            if !placeholder::is_name(&key) {
                let message =
                    format!("{} cannot name a parameter. Use letters, digits, `_` and `-`", quoted(&key));
                return Err(id.problem(message));
            }
            if node.is_null() || node.items().is_empty() {
                return Err(id.problem(format!("the parameter {} has no values", quoted(&key))));
            }
            let (mut choices, mut seen) = (Vec::new(), std::collections::HashSet::new());
            for item in node.items() {
                let choice = Choice { words: item.texts(&key)? };
                if !seen.insert(choice.text()) {
                    let (key, text) = (quoted(&key), quoted(&choice.text()));
                    let message =
                        format!("{key} has the value {text} twice. To run it more often, raise `repeats`");
                    return Err(item.id.problem(message));
                }
                choices.push(choice);
            }
            parameters.push((key, choices));
        }
        Ok(Matrix { parameters, exclusions: Vec::new() })
    }

    pub fn exclude(&mut self, rules: &Node) -> Result<(), Problem> {
        if rules.items().len() > MAX_EXCLUSIONS {
            return Err(rules
                .id
                .problem(format!("`exclude` has more than {MAX_EXCLUSIONS} items, the limit")));
        }
        for rule in rules.items() {
            if !matches!(&rule.value, Value::Mapping(pairs) if !pairs.is_empty()) {
                return Err(rule.mismatch("exclude", "a list of items like `{nodes: 1, size: large}`"));
            }
            let exclusion = rule
                .entries("exclude")?
                .iter()
                .map(|entry| self.condition(entry))
                .collect::<Result<_, _>>()?;
            self.exclusions.push(exclusion);
        }
        Ok(())
    }

    /// A misspelt name or value would exclude nothing, and cost a night's node-hours.
    fn condition(&self, entry: &Entry) -> Result<(usize, Vec<bool>), Problem> {
        let Some(at) = self.parameters.iter().position(|(name, _)| *name == entry.key) else {
            let names: Vec<&str> = self.parameters.iter().map(|(name, _)| name.as_str()).collect();
            return Err(entry.id.problem(unknown_parameter(&entry.key, &names)));
        };
        let choices = &self.parameters[at].1;
        let find = |node: &Node| {
            let wanted = node.texts(&entry.key).ok()?;
            choices.iter().position(|choice| choice.words == wanted)
        };
        // A list is one of the parameter's values if it has such a one, and otherwise several.
        let is_one = find(entry.node).is_some() || entry.node.items().is_empty();
        let mut is_meant = vec![false; choices.len()];
        for item in if is_one { std::slice::from_ref(entry.node) } else { entry.node.items() } {
            let Some(found) = find(item) else {
                let texts: Vec<String> = choices.iter().map(Choice::text).collect();
                let advice = spelling::advice(item.scalar().unwrap_or_default(), &texts);
                let message =
                    format!("{} is not a value of {}. {advice}", item.describe(), quoted(&entry.key));
                return Err(item.id.problem(message));
            };
            is_meant[found] = true;
        }
        Ok((at, is_meant))
    }

    /// The first `limit` points that are not excluded. The last parameter varies fastest.
    pub fn points(&self, limit: usize) -> Result<Vec<Values<'_>>, Problem> {
        let (mut points, mut picks) = (Vec::new(), vec![0; self.parameters.len()]);
        for _ in 0..MAX_COMBINATIONS / self.exclusions.len().div_ceil(100).max(1) {
            let matches = |exclusion: &Exclusion| exclusion.iter().all(|(at, is_meant)| is_meant[picks[*at]]);
            if !self.exclusions.iter().any(matches) {
                let chosen = self.parameters.iter().zip(&picks);
                points.push(chosen.map(|((name, choices), &pick)| (name.as_str(), &choices[pick])).collect());
            }
            let next = (0..picks.len()).rev().find(|&at| picks[at] + 1 < self.parameters[at].1.len());
            match next.filter(|_| points.len() < limit) {
                None if points.is_empty() => {
                    return Err(Problem::of_file("`sweep.exclude` leaves no point to run"));
                }
                None => return Ok(points),
                Some(at) => {
                    picks[at] += 1;
                    picks[at + 1..].fill(0);
                }
            }
        }
        Err(Problem::of_file(
            "`sweep.matrix` has too many combinations to look through. Give it fewer values",
        ))
    }

    /// How many points it has before exclusions, if there are none.
    pub fn size(&self) -> Option<u128> {
        let size = self.parameters.iter().try_fold(1u128, |size, it| size.checked_mul(it.1.len() as u128));
        size.filter(|_| self.exclusions.is_empty())
    }
}

pub(super) fn unknown_parameter(name: &str, names: &[&str]) -> String {
    let advice = if names.is_empty() { "Give it values there".into() } else { spelling::advice(name, names) };
    format!("{} is not a parameter of `sweep.matrix`. {advice}", quoted(name))
}
