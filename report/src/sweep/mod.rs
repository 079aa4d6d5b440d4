//! A sweep's verdicts for each kind of reader. Names and values come from users and their programs, so each
//! format has one function through which all text passes.

mod chart;
mod comparison;
mod comparison_page;
mod csv;
mod html;
mod json;
mod junit;
mod markdown;
mod markup;
mod rows;
mod sentences;
mod terminal;
mod wording;

pub use comparison::comparison;
pub use comparison_page::comparison_page;
pub use csv::{runs_csv, verdicts_csv};
pub use html::{COMPARISON_PAGE, html};
pub use json::{comparison_json, verdict_json};
pub use junit::junit;
pub use markdown::markdown;
pub use sentences::{disturbance, explanation, headline};
pub use terminal::terminal;
