//! The rankscope command.

pub mod config;
