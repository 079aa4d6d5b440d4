//! Turns addresses in executables and libraries into functions, files and lines.
//!
//! An address here is the one that the file states, as `nm` and `addr2line` use it.

pub mod binaries;
mod binary;
pub mod cuda_names;
mod debug_file;
mod dwarf;
mod elf;
mod names;
mod openmp;

pub use binary::{Binary, Detail, Location, Symbol};
pub use elf::{Bytes, Elf};
pub use names::demangle;
