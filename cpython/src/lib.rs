//! Reads the stacks of a running CPython, without calling into it or stopping it.
//!
//! The agent does so from outside, and the probe for the thread that it is called on. Whatever is read may be changing,
//! so every read can fail, and none is trusted to end or to be small.

mod code;
mod interpreter;
mod layout;
mod memory;

pub use code::{Code, is_installed};
pub use interpreter::{Frame, Interpreter, RUNTIME, ThreadState};
pub use layout::Unsupported;
pub use memory::{Memory, Remote};
