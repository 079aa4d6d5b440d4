//! How a shell will read the place where each placeholder stands.
//!
//! This follows quotes, substitutions, comments and here-documents, and is no full parser. Where it errs, a
//! variable is expanded with the wrong quotes or not at all. The value itself is never in the text.

use std::collections::VecDeque;
use std::ops::Range;

use super::placeholder;
use crate::shell;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
/// They evaluate their arguments, as code or as arithmetic, in which `a[$(x)]` runs `x`.
const EVALUATORS: [&str; 4] = ["eval", "ssh", "let", "trap"];
/// Bounds the work for each placeholder.
const MOST_REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quoting {
    None,
    /// Also the body of a here-document.
    Double,
    Single,
    /// `$'...'`.
    Escaped,
    /// No expansion would be data here, which is where this says.
    Unfit(&'static str),
}

impl Quoting {
    /// What gives a variable's value as it is.
    pub fn expansion(self, variable: &str) -> Result<String, &'static str> {
        match self {
            Quoting::None => Ok(format!("\"${{{variable}}}\"")),
            Quoting::Double => Ok(format!("${{{variable}}}")),
            Quoting::Single => Ok(format!("'\"${{{variable}}}\"'")),
            Quoting::Escaped => Ok(format!("'\"${{{variable}}}\"$'")),
            Quoting::Unfit(place) => Err(place),
        }
    }
}

const IN_CODE: Quoting = Quoting::Unfit("in text that another shell or `eval` reads");
const IN_ARITHMETIC: Quoting = Quoting::Unfit("in arithmetic");

/// Whether the word after these is a script, as after `srun bash -c`.
pub(super) fn takes_code<'a>(mut words: impl DoubleEndedIterator<Item = &'a str>) -> bool {
    let is_option = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    // After a script's name, `-c` is the script's own option.
    let is_operand = |word: &&str| !word.starts_with('-') && *word != "pipefail";
    words.next_back().is_some_and(is_option) && words.rev().take(8).find(is_operand).is_some_and(is_shell)
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&shell::stem(word).as_str())
}

enum Context<'a> {
    /// With what ends it, the words of its present command, and where its present word began.
    Code {
        closer: Option<char>,
        words: Vec<&'a str>,
        word_start: usize,
    },
    Quoted(Quoting),
    /// With how many parentheses are open.
    Arithmetic(u32),
    Comment,
    Document(Document),
}

struct Document {
    delimiter: String,
    quoting: Quoting,
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Never empty.
    stack: Vec<Context<'a>>,
    /// The here-documents that begin on the next line.
    announced: VecDeque<Document>,
}

/// The byte range, name and quoting of each placeholder, in order.
pub(super) fn placeholders(text: &str) -> Vec<(Range<usize>, &str, Quoting)> {
    let top = Context::Code { closer: None, words: Vec::new(), word_start: 0 };
    let mut scanner = Scanner { text, at: 0, stack: vec![top], announced: VecDeque::new() };
    let place = |(range, name): (Range<usize>, _)| {
        while scanner.at < range.start {
            scanner.step();
        }
        scanner.at = scanner.at.max(range.end);
        (range, name, scanner.quoting())
    };
    placeholder::find_all(text).map(place).collect()
}

impl<'a> Scanner<'a> {
    fn quoting(&self) -> Quoting {
        for context in self.stack.iter().rev().take(MOST_REMEMBERED) {
            let Context::Code { words, .. } = context else { continue };
            let is_comparison = |word: &&str| ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"].contains(word);
            let line =
                || self.text[self.at..].split(['\n', ']']).next().unwrap_or_default().split(' ').take(3);
            if words.contains(&"[[")
                && words.last().copied().into_iter().chain(line()).any(|it| is_comparison(&it))
            {
                return IN_ARITHMETIC;
            }
            if takes_code(words.iter().copied()) || words.iter().any(|word| EVALUATORS.contains(word)) {
                return IN_CODE;
            }
        }
        match self.stack.last() {
            Some(Context::Quoted(quoting) | Context::Document(Document { quoting, .. })) => *quoting,
            Some(Context::Arithmetic(_)) => IN_ARITHMETIC,
            _ => Quoting::None,
        }
    }

    /// Moves past one character, or one operator.
    fn step(&mut self) {
        let rest = &self.text[self.at..];
        let Some(next) = rest.chars().next() else { return };
        let is_line_start = self.text[..self.at].ends_with('\n');
        self.at += next.len_utf8();
        match (self.stack.last_mut(), next) {
            (Some(Context::Document(document)), _) => {
                let line = if is_line_start { rest.split('\n').next().unwrap_or_default() } else { "\n" };
                if line.trim_start_matches('\t') == document.delimiter {
                    self.at += line.len().saturating_sub(next.len_utf8());
                    self.stack.pop();
                } else if document.quoting == Quoting::Double {
                    self.expand(rest);
                }
            }
            (Some(Context::Comment), '\n') => {
                self.at -= 1;
                self.stack.pop();
            }
            (Some(Context::Quoted(Quoting::Single | Quoting::Escaped)), '\'')
            | (Some(Context::Quoted(Quoting::Double)), '"')
            | (Some(Context::Arithmetic(1)), ')') => drop(self.stack.pop()),
            (Some(Context::Quoted(Quoting::Double)), _) | (Some(Context::Quoted(Quoting::Escaped)), '\\') => {
                self.expand(rest)
            }
            (Some(Context::Arithmetic(open)), '(') => *open += 1,
            (Some(Context::Arithmetic(open)), ')') => *open -= 1,
            (Some(Context::Code { closer, .. }), _) if *closer == Some(next) => drop(self.stack.pop()),
            (Some(Context::Code { .. }), _) => self.code(rest, next),
            _ => {}
        }
    }

    /// What counts both in code and between double quotes. `rest` begins with the character just passed.
    fn expand(&mut self, rest: &str) {
        if let Some(escaped) = rest.strip_prefix('\\') {
            self.at += escaped.chars().next().map_or(0, char::len_utf8);
        } else if rest.starts_with("$((") {
            self.at += 2;
            self.stack.push(Context::Arithmetic(2));
        } else if rest.starts_with("$(") {
            self.at += 1;
            self.open(')');
        } else if rest.starts_with('`') {
            self.open('`');
        }
    }

    fn open(&mut self, closer: char) {
        self.stack.push(Context::Code { closer: Some(closer), words: Vec::new(), word_start: self.at });
    }

    fn code(&mut self, rest: &'a str, next: char) {
        let start = self.text.len() - rest.len();
        let Some(Context::Code { words, word_start, .. }) = self.stack.last_mut() else { return };
        match next {
            '#' if *word_start == start => self.stack.push(Context::Comment),
            ' ' | '\t' => {
                if *word_start < start {
                    // The first words say what the command is, and the last what comes next.
                    if words.len() == MOST_REMEMBERED {
                        words.remove(MOST_REMEMBERED / 2);
                    }
                    words.push(&self.text[*word_start..start]);
                }
                *word_start = self.at;
            }
            '\n' | ';' | '&' | '|' => {
                // Within `[[ ... ]]`, `&&` does not end the command.
                if matches!(next, '\n' | ';') || !words.contains(&"[[") || words.contains(&"]]") {
                    words.clear();
                }
                *word_start = self.at;
                if next == '\n' {
                    self.stack.extend(self.announced.pop_front().map(Context::Document));
                }
            }
            '\'' => self.stack.push(Context::Quoted(Quoting::Single)),
            '"' => self.stack.push(Context::Quoted(Quoting::Double)),
            '$' if rest.starts_with("$'") => {
                self.at += 1;
                self.stack.push(Context::Quoted(Quoting::Escaped));
            }
            '(' if rest.starts_with("((") => self.stack.push(Context::Arithmetic(1)),
            '(' => self.open(')'),
            '<' if rest.starts_with("<<<") => self.at += 2,
            '<' if rest.starts_with("<<") => {
                let typed = rest[2..].trim_start_matches('-').trim_start_matches([' ', '\t']);
                let typed =
                    typed.split([' ', '\t', '\n', ';', '&', '|', '<', '>', ')']).next().unwrap_or_default();
                let delimiter = typed.replace(['\'', '"', '\\'], "");
                let quoting = match delimiter.len() == typed.len() {
                    _ if words.iter().any(|word| is_shell(word) || *word == "ssh") => IN_CODE,
                    true => Quoting::Double,
                    false => Quoting::Unfit("in a quoted here-document"),
                };
                self.announced.push_back(Document { delimiter, quoting });
                self.at += 1;
            }
            _ => self.expand(rest),
        }
    }
}
