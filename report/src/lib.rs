//! Renders a report for people. All numbers come from the analysis.

mod cause;
mod gpu;
mod hotspots;
mod inside;
mod json;
mod openacc;
mod placement;
pub mod status;
pub mod sweep;
mod table;
mod terminal;
mod text;
mod tree;
mod wording;
pub mod words;

pub use hotspots::{render_hotspots, render_stacks};
pub use json::{json, json_text};
pub use table::{Align, Table};
pub use terminal::{render, render_finding};
pub use text::{printable, shortened};
pub use tree::render_tree;
pub use wording::account::name as account_name;
pub use wording::ending::failure as failure_text;
pub use wording::finding::{WordedFinding, headline};
pub use wording::verdict::on_the_time as verdict_on_time;
pub use wording::warnings::{absences, sampling_notes};
