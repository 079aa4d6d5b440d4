//! An assessment for each kind of reader. Names and values come from users and their programs, so each format
//! has one function through which all text passes.

mod chart;
mod comparison;
mod csv;
mod html;
mod junit;
mod markdown;
mod terminal;
pub(crate) mod wording;

pub use comparison::{Comparison, RunFacts};
pub use csv::{runs_csv, verdicts_csv};
pub use html::html;
pub use junit::junit;
pub use markdown::markdown;
pub use terminal::terminal;
pub use wording::headline;
