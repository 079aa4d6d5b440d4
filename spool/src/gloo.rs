//! Calls to PyTorch's gloo backend. They are recorded as MPI's are, under numbers that no MPI function has.

const FIRST: usize = crate::budget::GPU_WORK_SLOT - Function::ALL.len();

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal)*) => {
        /// What a record stands for. One without a comment begins the operation of that name, and returns at once.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "named as in torch.distributed")]
        pub enum Function { $($(#[$doc])* $variant),* }

        impl Function {
            const ALL: &[Function] = &[$(Function::$variant),*];

            /// As PyTorch's profiler spells it.
            pub fn name(self) -> &'static str {
                [$(concat!("gloo:", $name)),*][self as usize]
            }
        }
    };
}

// New ones go first, since the numbers in stored journals count back from the end.
functions! {
    AllReduce "all_reduce"
    AllGather "all_gather"
    AllToAll "all_to_all"
    Barrier "barrier"
    Broadcast "broadcast"
    Gather "gather"
    Reduce "reduce"
    ReduceScatter "reduce_scatter"
    Scatter "scatter"
    /// Begins a collective that is none of those.
    Collective "collective"
    Send "send"
    Receive "recv"
    /// Makes a process group.
    Init "init"
    /// Waits for operations.
    Wait "wait"
    /// The same, and ends in an error. Its parts are what it waited for.
    FailedWait "wait"
    /// The moment at which a collective ended that nobody was waiting for. In place of a site it has the thread
    /// that it belongs to.
    Done "done"
}

impl Function {
    /// In a record's header.
    pub fn number(self) -> u16 {
        (FIRST + self as usize) as u16
    }

    /// `None` for the number of an MPI function.
    pub fn of(number: usize) -> Option<Function> {
        Function::ALL.get(number.checked_sub(FIRST)?).copied()
    }
}
