//! The web page of a run: the index that it draws from, the page as one file, and its server.

mod html;
mod index;
mod server;

pub use html::{MAX_HTML_BYTES, html};
pub use index::{Index, Indexer, Spans};
pub use server::{Parting, Server, serve_on_stdio};
