//! MPI calls, with their messages and collectives where the export says enough to match them.

use std::collections::hash_map::Entry;

use anyhow::Result;
use rankscope_trace::mpi_call::{self, MpiCall};
use rankscope_trace::{Event, Kind, NodeTime, Operation, Peer, Role, Track};
use rustc_hash::FxHashMap;

use super::communicators::Communicators;
use super::{Tables, pid_and_thread};
use crate::import::name_cache::NameCache;
use crate::import::recording::Recording;
use crate::import::trace::World;
use crate::mpi_requests::Requests;

pub const MESSAGES: &str = "MPI_P2P_EVENTS";
pub const COLLECTIVES: &str = "MPI_COLLECTIVES_EVENTS";
pub const TABLES: [&str; 4] = [MESSAGES, COLLECTIVES, "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS"];

/// Requests that only `MPI_Test` completes are never seen to, and their handles may all differ.
const MAX_OPEN: usize = 1 << 20;
const UNMATCHED: &str = "some MPI calls are not matched, since the export lacks their communicator, their source or \
                         their direction. Nobody is blamed for the time in them";

/// What an event gets of a row. `own` is the row's own operation, if it has one.
///
/// The export has no completions by `MPI_Test`, and the rows of `MPI_Waitany` and `MPI_Waitsome` need not be of
/// requests that did complete. So a handle stands only for its latest post, whatever the times.
fn apply(requests: &mut Requests, call: MpiCall, handle: u64, own: Option<Operation>) -> Option<Operation> {
    const ANY_TIME: NodeTime = NodeTime(0);
    let posted = match (call, own) {
        (MpiCall::Blocking(_), _) => return own,
        (MpiCall::Immediate(_), Some(operation)) => operation,
        (MpiCall::Start, _) => requests.prepared(handle)?.operation,
        (MpiCall::WaitAll, _) => return Some(requests.complete(handle, ANY_TIME).next()?.operation),
        (MpiCall::Persistent(_), Some(operation)) if requests.prepared_count() < MAX_OPEN => {
            requests.prepare(handle, operation, ANY_TIME);
            return None;
        }
        // The handle no longer stands for what it did.
        (MpiCall::Immediate(_) | MpiCall::Persistent(_), _) => {
            requests.forget(handle);
            requests.unprepare(handle);
            return None;
        }
        _ => return None,
    };
    if requests.open_count() == MAX_OPEN {
        requests.forget_all();
    }
    requests.forget(handle);
    Some(requests.post(handle, posted, ANY_TIME, None))
}

/// `last` is where a call ends that never returned.
pub fn read(tables: &Tables, world: &World, last: NodeTime, out: &mut Recording) -> Result<()> {
    let communicators = Communicators::read(tables, &[MESSAGES, COLLECTIVES], world, out)?;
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
        let (request, communicator) =
            (row.number::<i64>().unwrap_or(0) as u64, communicators.at(row.number(), start));
        let (remote, root, tag) = (row.number(), row.number(), row.number());
        let bytes = row.number::<u64>().max(row.number());
        let thread = row.number().unwrap_or(0);
        let track = Track::on_thread(Kind::Mpi, pid_and_thread(thread).1);
        if end.is_none() && last_start(thread)? > Some(start) {
            end = Some(NodeTime(0));
        }
        let (name, call, is_barrier) = names.get(id, out, |out| {
            let function = tables.strings.get(id);
            let call = MpiCall::of(&function).unwrap_or_default();
            (out.name(&function), call, mpi_call::is_barrier(&function))
        });

        let mut operation = None;
        if let MpiCall::Blocking(role) | MpiCall::Immediate(role) | MpiCall::Persistent(role) = call {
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
                Some(Operation { tag, bytes, ..Operation::new(role, communicator.id, peer) })
            });
        }
        let is_unmatched = operation.is_none()
            && matches!(
                call,
                MpiCall::Blocking(_) | MpiCall::Immediate(_) | MpiCall::OtherReceive | MpiCall::WaitSome
            );
        if is_unmatched {
            out.warn(UNMATCHED);
        }
        // A call that never returned has begun its operation, and not completed it.
        let call = match (call, end) {
            (MpiCall::Blocking(role), None) => MpiCall::Immediate(role),
            _ => call,
        };
        let operation = apply(&mut requests, call, request, operation);

        let is_same_call = |(own, event): &mut (Track, Event<NodeTime>)| {
            (*own, event.start, event.name) == (track, start, name)
        };
        if let Some((track, event)) = held.take_if(|it| !is_same_call(it)) {
            out.add(track, event)?;
        }
        let (end, unfinished) = (end.unwrap_or(last), end.is_none());
        let new = || (track, Event { name, start, end, unfinished, ..Event::default() });
        let (_, event) = held.get_or_insert_with(new);
        if is_unmatched {
            event.bytes = event.bytes.into_iter().chain(bytes).reduce(u64::saturating_add);
        }
        event.operations.extend(operation.filter(|_| event.operations.len() < MAX_OPEN));
        Ok(())
    })?;
    held.map_or(Ok(()), |(track, event)| out.add(track, event))
}
