//! What the page, or the file that holds it, asks of the index.

/// What is wanted of a rank.
#[derive(Clone, Copy)]
pub struct Request {
    /// The rank's place in the step.
    pub place: usize,
    pub from: i64,
    pub to: i64,
    /// Shorter slices may be folded.
    pub resolution: i64,
    /// Only what a closed rank shows.
    pub is_summary: bool,
    /// With more messages than this, the chunk has none.
    pub most_messages: usize,
}
