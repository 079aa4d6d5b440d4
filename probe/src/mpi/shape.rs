//! The language in which [`table`](super::table) says where a function keeps its arguments.
//! Every number is an argument's position, counted from zero.

use rankscope_spool::mpi::Action;

/// The most arguments that an MPI function has.
pub const MAX_ARGUMENTS: usize = 13;

/// A call's arguments. All are integers or pointers, so each arrives in a word of its own on every
/// 64-bit Linux. Words past the function's last argument hold junk, as does the top of an `int`.
pub struct Arguments {
    pub words: [usize; MAX_ARGUMENTS],
    /// Whether this is a `_c` function, whose counts have 64 bits.
    pub large: bool,
}

impl Arguments {
    #[inline]
    pub fn int(&self, at: usize) -> i32 {
        self.words[at] as i32
    }

    #[inline]
    pub fn count(&self, at: usize) -> i64 {
        if self.large { self.words[at] as i64 } else { self.int(at).into() }
    }

    /// Element `index` of the array, or the one value, that an argument points to.
    ///
    /// # Safety
    /// The argument must point to more than `index` values of type `T`.
    #[inline]
    pub unsafe fn read<T>(&self, at: usize, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { (self.words[at] as *const T).add(index).read_unaligned() }
    }
}

/// How a send, a receive or a collective ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Blocking,
    Immediate,
    Persistent,
}

/// Which of its requests a wait or test completes.
#[derive(Clone, Copy)]
pub enum Which {
    /// The only one, which is the first argument.
    One,
    All,
    /// The one whose index is returned in argument 2.
    Any,
    /// Those whose number and indices are returned in arguments 2 and 3.
    Some,
}

/// How many bytes a call moves. Each names a count or an array of counts, then a datatype.
#[derive(Clone, Copy)]
pub enum Amount {
    Unknown,
    Count(usize, usize),
    /// One element; only the datatype is named.
    Single(usize),
    /// That much for each rank.
    CountEach(usize, usize),
    /// This rank's entry of the array.
    OwnEntry(usize, usize),
    Sum(usize, usize),
    /// The datatypes are an array too.
    SumTyped(usize, usize),
    /// The first amount, or the second if the buffer at that position is `MPI_IN_PLACE`.
    InPlace(usize, &'static Amount, &'static Amount),
}

/// A collective.
#[derive(Clone, Copy)]
pub struct Collective {
    /// The order that it guarantees if it moves any data.
    pub action: Action,
    pub amount: Amount,
    pub root: Option<usize>,
    pub communicator: usize,
}

impl Collective {
    /// Where a form that does not block returns its request. The persistent one has an info before it.
    #[inline]
    pub fn request(&self, mode: Mode) -> usize {
        self.communicator + if mode == Mode::Persistent { 2 } else { 1 }
    }
}

/// Who takes part in making a communicator.
#[derive(Clone, Copy)]
pub enum Makers {
    /// All of the parent, which is argument 0.
    Parent,
    /// The same, without blocking. The request follows the new communicator.
    ParentLater,
    /// Only its members, with the tag at this position.
    Group(usize),
    /// Two groups with different parents, with the tag at this position.
    TwoGroups(usize),
    /// Its members, in one group or two and with no parent. The string at this position is their tag.
    Named(usize),
    /// Processes of another launch.
    Strangers,
}

/// What a function does.
#[derive(Clone, Copy)]
pub enum Shape {
    /// Only its time is recorded.
    Plain,
    Init,
    /// The process may not get another chance to save its records.
    Finalize,
    Abort,
    Send(Mode),
    Receive(Mode),
    /// A send and a receive. `replace` is the form with one buffer.
    Exchange {
        mode: Mode,
        replace: bool,
    },
    /// `matched` takes the message, and `poll` returns a flag.
    Probe {
        matched: bool,
        poll: bool,
    },
    ReceiveMatched(Mode),
    Start,
    StartAll,
    FreeRequest,
    Complete {
        which: Which,
        flag: Option<usize>,
        status: usize,
    },
    Collective(Collective, Mode),
    /// Makes the communicator at this position.
    NewCommunicator(usize, Makers),
    /// Makes a window over a communicator.
    NewWindow {
        communicator: usize,
        window: usize,
    },
    /// Frees the communicator or the window that argument 0 points to.
    Free {
        /// Whether a library may wait there for the other ranks.
        is_collective: bool,
    },
    /// A collective on the window at this position.
    Fence(usize),
    /// With no `rank`, it may concern any of the window's.
    Remote {
        amount: Amount,
        rank: Option<usize>,
        window: usize,
    },
    OpenFile,
    CloseFile,
    /// A rank reads or writes by itself.
    Transfer(Amount),
    /// A collective on the file in argument 0.
    FileCollective {
        amount: Amount,
        request: Option<usize>,
    },
}

/// An argument that is wider in a function's `_c` form.
#[derive(Clone, Copy)]
pub enum Wide {
    Count(usize),
    Array(usize, Length),
}

/// How long an array argument is.
#[derive(Clone, Copy)]
pub enum Length {
    /// An entry for each rank.
    Peers,
    /// The same, unless the first argument is `MPI_IN_PLACE`.
    PeersUnlessInPlace,
    /// The same, at the root alone.
    PeersAtRoot,
    /// An entry for each rank of this side of an intercommunicator.
    OwnGroup,
    Sources,
    Destinations,
}

/// A row of the table.
pub struct Function {
    pub name: &'static str,
    pub shape: Shape,
    pub wide: &'static [Wide],
}
