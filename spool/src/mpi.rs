//! What an MPI call did, in terms of the library's own handles.
//!
//! The probe keeps no table of requests or communicators, since that would need a lock. Whoever
//! reads the journal replays the handles instead.

/// A peer or tag that is `MPI_ANY_SOURCE` or `MPI_ANY_TAG`.
pub const ANY: i32 = -1;
/// No peer: `MPI_PROC_NULL`, a cancelled request, or a call that has no root.
pub const NOBODY: i32 = -2;
/// A size that the call does not reveal.
pub const UNKNOWN_BYTES: u64 = (1 << 56) - 1;
/// The most parts in one record, so that it fits in the smallest ring.
pub const MAX_PARTS: usize = 64;

/// What one [`Part`] of a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Action {
    /// Sends a message.
    Send,
    /// Receives a message.
    Receive,
    /// Looks at a message without receiving it.
    Probe,
    /// Makes a persistent request for a send.
    PrepareSend,
    /// Makes a persistent request for a receive.
    PrepareReceive,
    /// Starts a persistent request.
    Start,
    /// Completes a request. Peer, tag and bytes are those of its status.
    Complete,
    /// Frees a request.
    Free,
    /// Hands the message in `object` over to a request, as `MPI_Imrecv` does.
    Adopt,
    /// A collective that nobody leaves before everybody has entered.
    AllToAll,
    /// A collective that nobody leaves before the root has entered.
    OneToAll,
    /// A collective that the root does not leave before everybody has entered.
    AllToOne,
    /// A collective that promises no such order.
    Collective,
    /// Reaches into a peer's window, which is `object`.
    Remote,
    /// Moves bytes with no peer, as file calls do.
    Transfer,
    /// Makes a persistent request for an [`Action::AllToAll`].
    PrepareAllToAll,
    /// The same for an [`Action::OneToAll`].
    PrepareOneToAll,
    /// The same for an [`Action::AllToOne`].
    PrepareAllToOne,
    /// The same for an [`Action::Collective`].
    PrepareCollective,
}

impl Action {
    /// The action that makes a persistent request for this one.
    #[inline]
    pub const fn prepared(self) -> Action {
        match self {
            Action::Send => Action::PrepareSend,
            Action::Receive => Action::PrepareReceive,
            Action::AllToAll => Action::PrepareAllToAll,
            Action::OneToAll => Action::PrepareOneToAll,
            Action::AllToOne => Action::PrepareAllToOne,
            Action::Collective => Action::PrepareCollective,
            other => other,
        }
    }

    /// The reverse: what each start of the request does.
    pub const fn started(self) -> Action {
        match self {
            Action::PrepareSend => Action::Send,
            Action::PrepareReceive => Action::Receive,
            Action::PrepareAllToAll => Action::AllToAll,
            Action::PrepareOneToAll => Action::OneToAll,
            Action::PrepareAllToOne => Action::AllToOne,
            Action::PrepareCollective => Action::Collective,
            other => other,
        }
    }

    /// Whether it makes a persistent request.
    pub fn prepares(self) -> bool {
        self.started() != self
    }
}

/// One thing that a call did. `MPI_Sendrecv` has two, and `MPI_Waitall` one for each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// What it does.
    pub action: Action,
    /// The handle of a communicator or of a [`Dependent`](crate::Dependent), unless the action says otherwise.
    pub object: u64,
    /// A rank in that communicator, [`ANY`] or [`NOBODY`].
    pub peer: i32,
    /// The tag, or [`ANY`].
    pub tag: i32,
    /// The size, or [`UNKNOWN_BYTES`].
    pub bytes: u64,
    /// The request's handle; zero in a blocking call.
    pub request: u64,
}

impl Part {
    /// Words in a part.
    pub const WORDS: usize = 4;

    /// A part with nothing but an action and an object.
    #[inline]
    pub const fn new(action: Action, object: u64) -> Part {
        Part { action, object, peer: NOBODY, tag: ANY, bytes: UNKNOWN_BYTES, request: 0 }
    }

    /// The part as it lies in a record.
    #[inline]
    pub fn to_words(self) -> [u64; Part::WORDS] {
        [
            self.bytes.min(UNKNOWN_BYTES) << 8 | self.action as u64,
            self.object,
            (self.tag as u32 as u64) << 32 | self.peer as u32 as u64,
            self.request,
        ]
    }

    /// `None` if the words hold no part.
    pub fn from_words(words: &[u64]) -> Option<Part> {
        use Action::*;
        #[rustfmt::skip]
        const ALL: [Action; 19] = [
            Send, Receive, Probe, PrepareSend, PrepareReceive, Start, Complete, Free, Adopt,
            AllToAll, OneToAll, AllToOne, Collective, Remote, Transfer,
            PrepareAllToAll, PrepareOneToAll, PrepareAllToOne, PrepareCollective,
        ];
        let &[what, object, envelope, request] = words else { return None };
        Some(Part {
            action: *ALL.get(what as usize & 0xff)?,
            object,
            peer: envelope as i32,
            tag: (envelope >> 32) as i32,
            bytes: what >> 8,
            request,
        })
    }
}
