//! Replaces placeholders with the values of one point.
//!
//! This works on parsed values, so that a parameter's quotes or colons cannot change the file's shape. Nor can
//! they change a shell's reading of its text: there, a value that is not a plain word is a variable.

use super::error::{NodeId, Problem, quoted};
use super::matrix::{Choice, Values, unknown_parameter};
use super::node::{Node, Value};
use super::placeholder;
use super::shell_text::{self, Quoting};
use super::yaml::MAX_EXPANSION_BYTES;
use crate::shell;

pub(super) struct Filler<'a> {
    values: &'a Values<'a>,
    /// Whether braces belong to whatever program is given them, as for a single run with no matrix.
    is_idle: bool,
    inserted_bytes: usize,
    variables: usize,
}

impl<'a> Filler<'a> {
    pub fn for_run(values: &'a Values<'a>) -> Self {
        Self { is_idle: values.is_empty(), ..Self::for_sweep(values) }
    }

    pub fn for_sweep(values: &'a Values<'a>) -> Self {
        Self { values, is_idle: false, inserted_bytes: 0, variables: 0 }
    }

    /// Fills the value of the key `key` of the file.
    pub fn fill(&mut self, key: &str, node: &mut Node) -> Result<(), Problem> {
        match (key, &mut node.value) {
            _ if self.is_idle => Ok(()),
            ("command" | "setup" | "build" | "on_finding", Value::Scalar { .. }) => self.code(node),
            ("setup" | "build", Value::List(items)) => items.iter_mut().try_for_each(|item| self.code(item)),
            ("profile", Value::Mapping(pairs)) => pairs.iter_mut().try_for_each(|(key, value)| {
                self.data(key).and_then(|()| self.fill(key.scalar().unwrap_or_default(), value))
            }),
            ("launcher_args", Value::Scalar { text, .. }) if placeholder::find_all(text).next().is_some() => {
                // Split first, so that a value's spaces and quotes play no part. A failure is the reader's to report.
                let unspaced = placeholder::replace_all(text, |typed, _| typed.replace(' ', ""));
                if let Some(words) = shlex::split(&unspaced) {
                    node.value =
                        Value::List(words.into_iter().map(|word| Node::word(node.id, word)).collect());
                    self.data(node)?;
                }
                Ok(())
            }
            _ => self.data(node),
        }
    }

    fn data(&mut self, node: &mut Node) -> Result<(), Problem> {
        match &mut node.value {
            Value::Scalar { text, .. } => {
                let (mut filled, mut done) = (String::new(), 0);
                for (range, name) in placeholder::find_all(text) {
                    filled += &text[done..range.start];
                    filled += &self.choice(name, &text[range.clone()], node.id)?.text();
                    done = range.end;
                }
                *text = filled + &text[done..];
                Ok(())
            }
            Value::List(items) => self.words(std::mem::take(items)).map(|filled| *items = filled),
            Value::Mapping(pairs) => {
                pairs.iter_mut().flat_map(|(key, value)| [key, value]).try_for_each(|part| self.data(part))
            }
        }
    }

    /// An item that is just a placeholder becomes as many items as its value has words.
    fn words(&mut self, items: Vec<Node>) -> Result<Vec<Node>, Problem> {
        let mut filled: Vec<Node> = Vec::new();
        for mut item in items {
            let text = item.scalar().unwrap_or_default();
            let whole = placeholder::find_all(text).next().filter(|(range, _)| range.len() == text.len());
            if shell_text::takes_code(filled.iter().filter_map(Node::scalar)) {
                self.code(&mut item)?;
            } else if let Some((_, name)) = whole {
                let words = &self.choice(name, text, item.id)?.words;
                filled.extend(words.iter().map(|word| Node::word(item.id, word.clone())));
                continue;
            } else {
                self.data(&mut item)?;
            }
            filled.push(item);
        }
        Ok(filled)
    }

    fn code(&mut self, node: &mut Node) -> Result<(), Problem> {
        let Value::Scalar { text, .. } = &mut node.value else { return self.data(node) };
        let (mut definitions, mut filled, mut done) = (String::new(), String::new(), 0);
        for (range, name, quoting) in shell_text::placeholders(text) {
            let choice = self.choice(name, &text[range.clone()], node.id)?;
            let words = if quoting == Quoting::None { choice.words.clone() } else { vec![choice.text()] };
            let mut spelled = Vec::new();
            for word in words {
                if shell::quote(&word) == word || (word.is_empty() && quoting != Quoting::None) {
                    spelled.push(word);
                    continue;
                }
                self.variables += 1;
                let variable = format!("rankscope_value{}", self.variables);
                definitions += &format!("{variable}={}; ", shell::quote(&word));
                spelled.push(quoting.expansion(&variable).map_err(|place| {
                    let message = format!(
                        "the value {} of {} is not a plain word, and cannot be kept as data {place}. Put the \
                         placeholder under `env`, and use that variable here",
                        quoted(&word),
                        quoted(name)
                    );
                    node.id.problem(message).narrowed_to(&text[range.clone()])
                })?);
            }
            filled.extend([&text[done..range.start], &spelled.join(" ")]);
            done = range.end;
        }
        *text = definitions + &filled + &text[done..];
        Ok(())
    }

    fn choice(&mut self, name: &str, typed: &str, id: NodeId) -> Result<&'a Choice, Problem> {
        let Some(&(_, choice)) = self.values.iter().find(|&&(known, _)| known == name) else {
            let names: Vec<&str> = self.values.iter().map(|&(known, _)| known).collect();
            return Err(id.problem(unknown_parameter(name, &names)).narrowed_to(typed));
        };
        self.inserted_bytes += choice.words.iter().map(|word| word.len() + 1).sum::<usize>();
        if self.inserted_bytes > MAX_EXPANSION_BYTES {
            return Err(id.problem("placeholders expand to more than 4 MiB"));
        }
        Ok(choice)
    }
}
