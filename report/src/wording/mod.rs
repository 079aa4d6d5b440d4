//! The analysis's types in sentences, for the terminal, `report.json` and the page.

pub mod account;
pub mod ending;
pub mod finding;
mod gpu;
mod hang;
pub mod inside;
mod lateness;
pub mod names;
mod no_core;
mod node_signs;
pub mod positions;
mod python;
mod shared_cores;
#[cfg(test)]
mod tests;
pub mod verdict;
pub mod warnings;
pub mod windows;

/// A finding in words.
struct Explanation {
    text: String,
    next_step: Option<String>,
}

impl Explanation {
    fn new(text: String, next_step: impl Into<String>) -> Explanation {
        Explanation { text, next_step: Some(next_step.into()) }
    }
}
