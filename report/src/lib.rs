//! Renders a report for people. All numbers come from the analysis.

mod cause;
mod gpu;
mod hotspots;
mod openacc;
mod placement;
pub mod sweep;
mod table;
mod terminal;
mod text;

pub use hotspots::{render_hotspots, render_stacks};
pub use table::{Align, Table};
pub use terminal::{render, verdict};
pub use text::{printable, shortened};
