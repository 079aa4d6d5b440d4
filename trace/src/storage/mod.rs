//! How data lies in SQLite files: plain tables for what is small, and column blocks for the rest.

pub mod columns;
pub mod database;
pub mod event_block;
pub mod series;
pub mod strings;
pub mod table;
