//! Exporters to other tools' formats.
