//! MPI calls, with their messages and collectives where the export says enough to match them.

use std::collections::hash_map::Entry;

use anyhow::Result;
use rankscope_trace::{Event, Kind, NodeTime, Operation, Peer, Phase, Role, Track};
use rustc_hash::FxHashMap;

use super::communicators::Communicators;
use super::{Tables, pid_and_thread};
use crate::import::assign::World;
use crate::import::name_cache::NameCache;
use crate::import::recording::Recording;

pub const MESSAGES: &str = "MPI_P2P_EVENTS";
pub const COLLECTIVES: &str = "MPI_COLLECTIVES_EVENTS";
pub const TABLES: [&str; 4] = [MESSAGES, COLLECTIVES, "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS"];

/// Requests that only `MPI_Test` completes are never seen to, and their handles may all differ.
const MAX_OPEN: usize = 1 << 20;
const UNMATCHED: &str = "some MPI calls are not matched, since the export lacks their communicator, their source or \
                         their direction. Nobody is blamed for the time in them";

/// What a function does with the rest of its row.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Begin(Role, Phase),
    /// Makes a persistent request.
    Prepare(Role),
    Start,
    Complete,
    /// It communicates, but the row does not say how.
    Unknown,
    Nothing,
}

fn action(function: &str) -> Action {
    let name = function.trim_start_matches("MPI_").trim_end_matches("_c").to_ascii_lowercase();
    let role = |name: &str| match name {
        "send" | "ssend" | "bsend" | "rsend" => Some(Role::Send),
        "recv" => Some(Role::Receive),
        "barrier" | "allreduce" | "allgather" | "alltoall" | "reduce_scatter_block" => Some(Role::AllToAll),
        "bcast" | "scatter" => Some(Role::OneToAll),
        "reduce" | "gather" => Some(Role::AllToOne),
        "allgatherv" | "alltoallv" | "alltoallw" | "gatherv" | "scatterv" | "reduce_scatter" | "scan"
        | "exscan" => Some(Role::Collective),
        _ => name.starts_with("neighbor_").then_some(Role::Collective),
    };
    let whole = role(&name).map(|role| Action::Begin(role, Phase::Whole));
    let posted = || Some(Action::Begin(role(name.strip_prefix('i')?)?, Phase::Post));
    let prepared = || Some(Action::Prepare(role(name.strip_suffix("_init")?)?));
    whole.or_else(posted).or_else(prepared).unwrap_or(match () {
        _ if name.starts_with("start") => Action::Start,
        // The rows of the other waits need not be of requests that did complete.
        _ if name == "wait" || name == "waitall" => Action::Complete,
        _ if name.contains("recv") || name.starts_with("wait") => Action::Unknown,
        _ => Action::Nothing,
    })
}

#[derive(Default)]
struct Requests {
    count: u64,
    open: FxHashMap<i64, Operation>,
    persistent: FxHashMap<i64, Operation>,
}

impl Requests {
    fn post(&mut self, handle: i64, operation: Operation) -> Operation {
        self.count += 1;
        let operation = Operation { phase: Phase::Post, request: self.count, ..operation };
        if self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        self.open.insert(handle, operation);
        operation
    }

    /// What an event gets of a row. `operation` is the row's own, if it has one.
    fn apply(&mut self, action: Action, handle: i64, operation: Option<Operation>) -> Option<Operation> {
        match (action, operation) {
            (Action::Begin(_, Phase::Whole), _) => operation,
            (Action::Begin(..), Some(operation)) => Some(self.post(handle, operation)),
            (Action::Prepare(_), Some(operation)) if self.persistent.len() < MAX_OPEN => {
                self.persistent.insert(handle, operation);
                None
            }
            // The handle no longer stands for what it did.
            (Action::Begin(..) | Action::Prepare(_), _) => {
                self.open.remove(&handle);
                self.persistent.remove(&handle);
                None
            }
            (Action::Start, _) => Some(self.post(handle, *self.persistent.get(&handle)?)),
            (Action::Complete, _) => Some(Operation { phase: Phase::Complete, ..self.open.remove(&handle)? }),
            (Action::Unknown | Action::Nothing, _) => None,
        }
    }
}

/// `last` is where a call ends that never returned.
pub fn read(tables: &Tables, world: &World, last: NodeTime, out: &mut Recording) -> Result<()> {
    let communicators = Communicators::read(tables, world, out)?;
    let columns = "start end textId requestHandle commHandle remoteRank rootRank tag size recvSize";
    let query = TABLES.map(|table| tables.select(table, "globalTid", columns)).join(" UNION ALL ");
    let (mut names, mut requests) = (NameCache::default(), Requests::default());
    // Only a thread's last call can be one that never returned.
    let mut last_starts: FxHashMap<i64, Option<NodeTime>> = FxHashMap::default();
    let mut last_start = |thread: i64| match last_starts.entry(thread) {
        Entry::Occupied(known) => anyhow::Ok(*known.get()),
        Entry::Vacant(new) => {
            let select = format!("SELECT max(start) FROM ({query}) WHERE globalTid = {thread}");
            Ok(*new.insert(tables.database.first(&select, |row| tables.time(row))?))
        }
    };
    // A call with several requests has a row for each.
    let mut held: Option<(Track, Event<NodeTime>)> = None;
    let in_order = format!("SELECT * FROM ({query}) ORDER BY coalesce(start, end), globalTid");
    tables.database.each(&in_order, |row| {
        let (start, mut end, id) = (tables.time(row), tables.time(row), row.number());
        // A call that lacks one of its times keeps its place by the other. An end of zero has it set aside.
        let start = start.or_else(|| end.replace(NodeTime(0))).unwrap_or_default();
        let (request, communicator) = (row.number().unwrap_or(0), communicators.at(row.number(), start));
        let (remote, root, tag) = (row.number(), row.number(), row.number());
        let bytes = row.number::<u64>().max(row.number());
        let thread = row.number().unwrap_or(0);
        let track = Track::on_thread(Kind::Mpi, pid_and_thread(thread).1);
        if end.is_none() && last_start(thread)? > Some(start) {
            end = Some(NodeTime(0));
        }
        let (name, action, is_barrier) = names.get(id, out, |out| {
            let function = tables.strings.get(id);
            (out.name(&function), action(&function), function.ends_with("arrier"))
        });

        let mut operation = None;
        if let Action::Begin(role, _) | Action::Prepare(role) = action {
            operation = communicator.and_then(|communicator| {
                let peer = match role {
                    Role::Send | Role::Receive => communicator.peer(remote),
                    Role::OneToAll | Role::AllToOne => communicator.peer(root),
                    _ => Peer::Nobody,
                };
                // Libraries differ in which negative number is MPI_ANY_SOURCE and which MPI_PROC_NULL.
                (role != Role::Receive || remote >= Some(0) && tag.is_some()).then_some(())?;
                // With nothing to move, a library may leave at once.
                let role = if role.is_collective() && bytes.unwrap_or(0) == 0 && !is_barrier {
                    Role::Collective
                } else {
                    role
                };
                Some(Operation {
                    role,
                    phase: Phase::Whole,
                    communicator: communicator.id,
                    peer,
                    tag,
                    bytes,
                    request: 0,
                })
            });
        }
        if action == Action::Unknown || matches!(action, Action::Begin(..)) && operation.is_none() {
            out.warn(UNMATCHED);
        }
        // A call that never returned has begun its operation, and not completed it.
        let action = match (action, end) {
            (Action::Begin(role, _), None) => Action::Begin(role, Phase::Post),
            _ => action,
        };
        let operation = requests.apply(action, request, operation);

        let is_same_call = |(own, event): &mut (Track, Event<NodeTime>)| {
            (*own, event.start, event.name) == (track, start, name)
        };
        if let Some((track, event)) = held.take_if(|it| !is_same_call(it)) {
            out.add(track, event)?;
        }
        let new = || {
            (
                track,
                Event {
                    name,
                    start,
                    end: end.unwrap_or(last),
                    unfinished: end.is_none(),
                    ..Event::default()
                },
            )
        };
        let (_, event) = held.get_or_insert_with(new);
        if operation.is_none() && matches!(action, Action::Begin(..) | Action::Unknown) {
            event.bytes = event.bytes.into_iter().chain(bytes).reduce(u64::saturating_add);
        }
        event.operations.extend(operation.filter(|_| event.operations.len() < MAX_OPEN));
        Ok(())
    })?;
    held.map_or(Ok(()), |(track, event)| out.add(track, event))
}
