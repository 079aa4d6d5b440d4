//! The event model, rank and timeline databases, clock models and merge.
