//! Puts every node's clock on the reference node's, with a bound on the error.
//!
//! A ping and an MPI message say the same thing: one node's reading came before another's. That is
//! [`Evidence`]. [`fit`] finds, at regular knots, the earliest and the latest reading that each
//! clock can have had, takes the middle, and then moves the knots until no evidence runs backward.
//! Without pings that range is wide, and [`Placing`] chooses within it.
//!
//! Bounds are hard, given two assumptions about crystals: [`MAX_DRIFT`] and [`MAX_WANDER`].

mod coincidence;
mod evidence;
mod fit;
mod link;
mod model;
mod place;
mod polish;
#[cfg(test)]
mod simulation;
mod standing;

pub use coincidence::Coincidences;
pub use evidence::Evidence;
pub use fit::{NodeSpan, fit};
pub use link::Contradiction;
pub use model::{ClockModel, Knot, Line};
pub use place::Placing;

/// Two clocks' rates differ by no more than this: 500 ppm, the most that NTP will correct.
pub const MAX_DRIFT: f64 = 500e-6;

/// That difference changes by no more than this in a second: 0.1 ppm, which is a node heating up
/// by tens of degrees a minute.
pub const MAX_WANDER: f64 = 0.1e-6;

/// Evidence is thinned, so a fit that bends sharply can break an observation that was left out. Those
/// are put back and the clocks fitted again, at most this often.
pub const MAX_REFITS: usize = 5;

/// Agents form a tree by their numbers, with 32 children to a parent, and each pings its parent.
pub fn ping_parent(agent: u32) -> Option<u32> {
    Some(agent.checked_sub(1)? / 32)
}

/// How far an offset can stray from a straight line over `ns`.
fn wander_ns(ns: f64) -> f64 {
    0.5 * MAX_WANDER * 1e-9 * ns * ns
}
