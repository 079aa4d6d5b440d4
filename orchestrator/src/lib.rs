//! The rankscope command.
