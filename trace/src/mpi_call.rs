//! Tells from its name what a call to MPI or gloo does.

use crate::Role;

/// What the names of gloo's calls begin with.
pub const GLOO: &str = "gloo:";
/// Marks the end of an operation that nobody was waiting for.
pub const GLOO_DONE: &str = "gloo:done";
/// The name of [`MpiCall::Finalize`], to look it up by.
pub const FINALIZE: &str = "MPI_Finalize";
/// That of [`MpiCall::Abort`].
pub const ABORT: &str = "MPI_Abort";
/// The calls that return at once whether or not they find anything.
pub const POLLS: [&str; 8] = [
    "MPI_Test",
    "MPI_Testall",
    "MPI_Testany",
    "MPI_Testsome",
    "MPI_Iprobe",
    "MPI_Improbe",
    "MPI_Request_get_status",
    "MPI_Win_test",
];

/// The calls of a loop that watches a value in a window.
pub const WINDOW_POLLS: [&str; 11] = [
    "MPI_Get",
    "MPI_Get_accumulate",
    "MPI_Fetch_and_op",
    "MPI_Compare_and_swap",
    "MPI_Win_flush",
    "MPI_Win_flush_all",
    "MPI_Win_flush_local",
    "MPI_Win_flush_local_all",
    "MPI_Win_sync",
    "MPI_Win_lock",
    "MPI_Win_unlock",
];

/// What an MPI call does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MpiCall {
    /// Starts MPI.
    Init,
    /// Ends it.
    Finalize,
    /// Ends the job.
    Abort,
    /// One send, receive or collective, from beginning to end.
    Blocking(Role),
    /// Begins one, and returns a request.
    Immediate(Role),
    /// Makes a persistent request for one.
    Persistent(Role),
    /// Receives while it sends, or receives a message that a probe has matched.
    OtherReceive,
    /// Starts persistent requests.
    Start,
    /// Waits for every request that it is given.
    WaitAll,
    /// Waits for at least one.
    WaitSome,
    /// Asks whether requests are complete.
    Test,
    /// Looks at a message before it is received.
    Probe,
    /// Works on a file.
    File,
    /// Works on a communicator or a window.
    Communicator,
    /// None of those.
    #[default]
    Other,
}

impl MpiCall {
    /// `None` for a name that is neither MPI's nor gloo's.
    pub fn of(name: &str) -> Option<MpiCall> {
        if let Some(name) = name.strip_prefix(GLOO) {
            return Some(match name {
                "init" => MpiCall::Init,
                "wait" | "done" => MpiCall::WaitAll,
                "send" => MpiCall::Immediate(Role::Send),
                "recv" => MpiCall::Immediate(Role::Receive),
                "all_reduce" | "all_gather" | "barrier" => MpiCall::Immediate(Role::AllToAll),
                _ => MpiCall::Immediate(Role::Collective),
            });
        }
        const OF_COMMUNICATORS: [&str; 6] = ["comm_", "cart_", "graph_", "dist_graph_", "intercomm_", "win_"];
        let name = name.strip_prefix("MPI_")?.trim_end_matches("_c").to_ascii_lowercase();
        let immediate = || name.strip_prefix('i').and_then(role).map(MpiCall::Immediate);
        let persistent = || name.strip_suffix("_init").and_then(role).map(MpiCall::Persistent);
        let transfer = role(&name).map(MpiCall::Blocking).or_else(immediate).or_else(persistent);
        Some(transfer.unwrap_or(match name.as_str() {
            "init" | "init_thread" => MpiCall::Init,
            "finalize" => MpiCall::Finalize,
            "abort" => MpiCall::Abort,
            "start" | "startall" => MpiCall::Start,
            "wait" | "waitall" => MpiCall::WaitAll,
            "waitany" | "waitsome" => MpiCall::WaitSome,
            "test" | "testall" | "testany" | "testsome" => MpiCall::Test,
            "probe" | "iprobe" | "mprobe" | "improbe" => MpiCall::Probe,
            _ if name.contains("recv") => MpiCall::OtherReceive,
            _ if name.starts_with("file_") => MpiCall::File,
            _ if OF_COMMUNICATORS.iter().any(|start| name.starts_with(start)) => MpiCall::Communicator,
            _ => MpiCall::Other,
        }))
    }

    /// Whether it waits for requests or tests them.
    pub fn completes_requests(self) -> bool {
        matches!(self, MpiCall::WaitAll | MpiCall::WaitSome | MpiCall::Test)
    }
}

fn role(operation: &str) -> Option<Role> {
    match operation {
        "send" | "ssend" | "bsend" | "rsend" => Some(Role::Send),
        "recv" => Some(Role::Receive),
        "barrier" | "allreduce" | "allgather" | "alltoall" | "reduce_scatter_block" => Some(Role::AllToAll),
        "bcast" | "scatter" => Some(Role::OneToAll),
        "reduce" | "gather" => Some(Role::AllToOne),
        "allgatherv" | "alltoallv" | "alltoallw" | "gatherv" | "scatterv" | "reduce_scatter" | "scan"
        | "exscan" => Some(Role::Collective),
        _ => operation.starts_with("neighbor_").then_some(Role::Collective),
    }
}

/// The MPI call that a function on a stack is, under its own name or that of the profiling interface.
pub fn of_function(function: &str) -> Option<&str> {
    Some(function.trim_start_matches('P')).filter(|name| name.starts_with("MPI_"))
}

/// Whether a collective synchronises although it moves nothing.
pub fn is_barrier(name: &str) -> bool {
    matches!(name, "MPI_Barrier" | "MPI_Ibarrier" | "gloo:barrier")
}

/// Whether a call gives up a lock on a window.
pub fn is_unlock(name: &str) -> bool {
    matches!(name, "MPI_Win_unlock" | "MPI_Win_unlock_all")
}

/// Whether it can change what another rank reads from a window.
pub fn may_write_window(name: &str) -> bool {
    let name = name.to_lowercase();
    ["mpi_win_", "put", "accumulate", "fetch_and_op", "compare_and_swap"]
        .iter()
        .any(|word| name.contains(word))
}

/// Whether a collective has a root. NCCL names its calls alike.
pub fn has_root(name: &str) -> bool {
    let name = name.to_lowercase();
    ["bcast", "scatter", "gather", "reduce"].iter().any(|word| name.contains(word))
        && !name.contains("all")
        && !name.contains("reduce_scatter")
}

/// Whether the root of such a collective hands out parts.
pub fn is_scatter(name: &str) -> bool {
    name.to_lowercase().contains("scatter")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_call_is_told_apart() {
        for (name, call) in [
            ("MPI_Send_c", MpiCall::Blocking(Role::Send)),
            ("MPI_Iallreduce", MpiCall::Immediate(Role::AllToAll)),
            ("MPI_Recv_init", MpiCall::Persistent(Role::Receive)),
            ("MPI_Sendrecv", MpiCall::OtherReceive),
            ("MPI_Init_thread", MpiCall::Init),
            ("MPI_Improbe", MpiCall::Probe),
            ("MPI_File_iread", MpiCall::File),
            ("MPI_Win_test", MpiCall::Communicator),
            (FINALIZE, MpiCall::Finalize),
            (ABORT, MpiCall::Abort),
        ] {
            assert_eq!(MpiCall::of(name), Some(call), "{name}");
        }
        assert_eq!(MpiCall::of("ncclSend"), None);
    }
}
