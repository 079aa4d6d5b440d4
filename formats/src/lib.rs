//! Importers and exporters of other tools' formats. Each streams, so its memory does not grow with
//! the run.

pub mod import;
mod perfetto;
mod selection;
mod sqlite;

pub use perfetto::export_perfetto;
pub use selection::Selection;
pub use sqlite::export_sqlite;
