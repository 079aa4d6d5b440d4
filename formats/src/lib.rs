//! Importers and exporters of other tools' formats. Each streams, so its memory does not grow with
//! the run.

mod folded;
pub mod import;
mod perfetto;
mod selection;
mod sqlite;

pub use folded::export_folded;
pub use perfetto::export_perfetto;
pub use selection::Selection;
pub use sqlite::export_sqlite;
