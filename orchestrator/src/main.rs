//! The rankscope command.

fn main() {}
