//! `gmon.out`, in which a program built with `-pg` leaves a histogram of addresses and counts of calls.

mod file;
mod fit;
mod profile;

pub use file::{Gmon, SIGNATURE};
pub use profile::Program;
