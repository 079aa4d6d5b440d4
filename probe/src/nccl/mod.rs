//! NCCL, by standing in for its functions.
//!
//! [`export`] has the symbols, and all of them lead to [`intercept`]. Which kernel a call launched is
//! worked out when the database is built, from the CUDA calls that CUPTI saw within it.

mod binding;
mod communicators;
mod export;
mod graph;
mod intercept;
