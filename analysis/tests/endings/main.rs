//! How a run ended, and whether it hung, on runs that are drawn to have one right answer.

mod failures;
mod progress;
