//! Writes a timeline in other tools' formats. Each streams, so its memory does not grow with the run.

mod folded;
mod parquet;
mod perfetto;
mod selection;
mod sqlite;
mod tables;

pub use folded::export_folded;
pub use parquet::ParquetExport;
pub use perfetto::{export_chrome, export_perfetto};
pub use selection::Selection;
pub use sqlite::export_sqlite;
