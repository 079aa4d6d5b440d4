//! Renders a report for people. All numbers come from the analysis.

mod gpu;
mod table;
mod terminal;
mod text;

pub use table::{Align, Table};
pub use terminal::render;
pub use text::printable;
