//! How much of a graph is in memory at once. The more ranks, the less of each. `docs/root-cause.md` says what that costs.

/// How many nodes of each lane a pass remembers. A power of two.
pub fn depth(rank_count: usize) -> usize {
    match rank_count {
        ..=32_768 => ((1 << 20) / rank_count.max(1)).clamp(1 << 8, 1 << 14).next_power_of_two(),
        32_769..=65_536 => 1 << 7,
        _ => 1 << 6,
    }
}

/// The most nodes of a lane that are put in order at a time, so that what they need is still remembered.
pub fn slice(rank_count: usize) -> usize {
    (depth(rank_count) / 4).min(((1 << 20) / rank_count.max(1)).clamp(8, 256))
}

/// The fewest nodes that are read beyond those that go into a batch, where so many ranks have any. A match that is only
/// known later is missed.
pub fn lookahead(rank_count: usize, readers: usize) -> usize {
    ((depth(rank_count) / 2).min(128) * readers).max(1 << 17)
}

/// Nodes are handed on so many times while those are read, and between two times each rank has a turn. Past 64 ranks, it
/// is these turns that set how far ahead the reading is.
pub fn strides(rank_count: usize) -> usize {
    if rank_count > 65_536 { 3 } else { 4 }
}
