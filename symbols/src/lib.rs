//! Turns addresses in executables and libraries into functions, files and lines.
//!
//! An address here is the one that the file states, as `nm` and `addr2line` use it.

mod binary;
pub mod cuda_names;
mod debug_file;
mod dwarf;
mod elf;
pub mod gmon;
mod names;
mod source;

pub use binary::{Binary, Detail, Location, Symbol};
pub use elf::{Bytes, Elf};
pub use names::demangle;
pub use source::keep_hot_lines;
