//! MPI, by standing in for its functions.
//!
//! [`table`] lists the functions and the [`shape`] of each one's arguments. [`export`] makes the
//! symbols from that list, and all of them lead to [`intercept`].

mod amount;
mod binding;
mod communicator;
mod export;
mod intercept;
mod large_count;
mod library;
mod observe;
mod polls;
mod shape;
mod table;
mod target;
pub mod thread;

pub use export::call_site;
pub use intercept::forget;
