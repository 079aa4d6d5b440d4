//! What the job sees of our symbols: those that stand in for something that is there, and no others.

mod by_handle;
mod entry;
mod slots;
mod tables;
mod visibility;
mod writable;

pub use self::entry::real_dlsym;
pub use self::slots::{redirect, slots};
pub use self::tables::{Module, Name, Next, later_modules};
pub use self::visibility::{function_from_the_start, is_defined_elsewhere, on_load, symbol_from_the_start};
