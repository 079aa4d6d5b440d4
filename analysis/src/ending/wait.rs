//! What a rank that is held up waits in, and for whom.

use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Wait {
    /// Empty if it is not known.
    pub call: String,
    /// The ranks that have not done their part.
    pub awaited: Vec<u32>,
    /// Whether it may wait for others too, which lost data hides.
    pub is_partly_known: bool,
    /// Whether any one of them would do.
    pub needs_only_one: bool,
    pub is_collective: bool,
    pub site: Site,
    /// How many more pieces of work it may have been getting through unseen.
    pub other_pieces: i64,
    /// Whether the program itself gave it up, as PyTorch does at its timeout.
    pub is_aborted: bool,
}

/// What sort of thing a rank is in.
#[derive(Clone, Debug, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Site {
    /// An MPI call.
    #[default]
    Mpi,
    /// An NCCL call.
    NcclCall,
    /// A kernel that communicates.
    NcclKernel,
    /// GPU work of its own, which waits for nobody.
    GpuWork,
    /// Either of the last two.
    GpuQueue,
    /// An operation in a Flight Recorder dump.
    Dump,
}
