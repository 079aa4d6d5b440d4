//! What the job sees of our symbols: those that stand in for something that is there, and no others.

mod by_handle;
mod entry;
mod tables;
mod visibility;
mod writable;

pub use self::entry::real_dlsym;
pub use self::tables::Next;
pub use self::visibility::{function_from_the_start, is_defined_elsewhere, on_load};
