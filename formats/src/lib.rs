//! Importers of other tools' formats. Each streams, so its memory does not grow with the run.

pub mod import;
