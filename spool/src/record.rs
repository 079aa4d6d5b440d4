//! A ring holds records of 64-bit words. The first word is a [`Header`]. In a record that has
//! times, the next two are its start and end in raw nanoseconds.

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A [`Definition`](crate::Definition) as JSON, padded with spaces.
    Definition = 1,
    /// The ring's later records come from this thread: the kernel's thread id.
    Thread,
    /// Records were dropped: start of the first, end of the last, and their number. The detail has the
    /// flags of [`dropped`](crate::dropped).
    Lost,
    /// Start, end, call site, then [`Part`](crate::mpi::Part)s. The detail is the function.
    MpiCall,
    /// The same layout, for parts that did not fit in the [`Kind::MpiCall`] that follows.
    MpiParts,
    /// Unsuccessful polls: start, end, call site, and a count for each polling function.
    MpiPolls,
    /// A kernel, copy or memset; see [`gpu`](crate::gpu).
    GpuWork,
    /// A CUDA runtime or driver call; see [`gpu`](crate::gpu).
    GpuCall,
    /// When detail ends, a zero, then a count and a time for each slot of the [`budget`](crate::budget).
    Totals,
    /// The entry to an NCCL call, or its return; see [`nccl`](crate::nccl).
    Nccl,
    /// An NVTX call; see [`nvtx`](crate::nvtx).
    Nvtx,
    /// Something that an OpenACC runtime did; see [`openacc`](crate::openacc).
    Openacc,
    /// What the MPI calls of the [`Kind::Lost`] that follows did; see [`dropped`](crate::dropped).
    DroppedParts,
}

/// A record's first word: 4 bits of kind, 10 of detail, and the length above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    /// The header of a record of `words` words, itself included. `detail` is below 1,024.
    #[inline]
    pub const fn new(kind: Kind, detail: u16, words: usize) -> Header {
        Header(kind as u64 | (detail as u64 & 0x3ff) << 4 | (words as u64) << 14)
    }

    /// `None` for a kind that this version does not know.
    pub fn kind(self) -> Option<Kind> {
        use Kind::*;
        const ALL: [Kind; 13] = [
            Definition,
            Thread,
            Lost,
            MpiCall,
            MpiParts,
            MpiPolls,
            GpuWork,
            GpuCall,
            Totals,
            Nccl,
            Nvtx,
            Openacc,
            DroppedParts,
        ];
        ALL.get((self.0 as usize & 0xf).checked_sub(1)?).copied()
    }

    /// A small number whose meaning depends on the kind.
    pub fn detail(self) -> u16 {
        (self.0 >> 4) as u16 & 0x3ff
    }

    /// The record's length in words.
    pub fn words(self) -> usize {
        (self.0 >> 14) as usize
    }
}

/// The whole records at the front of `words`, up to the first that is damaged.
pub fn split(mut words: &[u64]) -> impl Iterator<Item = &[u64]> {
    std::iter::from_fn(move || {
        let length = Header(*words.first()?).words();
        let (record, rest) = words.split_at_checked(length).filter(|_| length > 0)?;
        words = rest;
        Some(record)
    })
}
