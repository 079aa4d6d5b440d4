//! Where CPU time goes, by function and by line.

mod role;

pub use role::{Wait, own_frames, user_frame, waiting};
