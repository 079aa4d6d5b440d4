//! Renders a report for people. All numbers come from the analysis.

mod cause;
mod detail;
mod gpu;
mod hotspots;
mod html;
mod openacc;
mod placement;
mod server;
mod table;
mod terminal;
mod text;

pub use detail::Index;
pub use hotspots::{render_hotspots, render_stacks};
pub use html::{MAX_HTML_BYTES, html};
pub use server::Server;
pub use table::{Align, Table};
pub use terminal::render;
pub use text::printable;
