//! Makes calls of the `gloo:` ranges, which lie on gloo's own threads and do not say when the program waited.
//!
//! A thread is taken to wait for an operation from the last moment at which it began or ended an operator.

use std::path::Path;

use anyhow::Result;
use rankscope_trace::mpi_call::{GLOO, MpiCall};
use rankscope_trace::{CommunicatorId, Event, Kind, Members, NodeTime, Operation, Peer, Phase, Role, Track};

use super::entry::{Entry, Field};
use super::header::Header;
use super::json;
use super::stream::Stream;
use crate::import::recording::Recording;

const MOST_OPERATIONS: usize = 1 << 21;
const SEVERAL_GROUPS: &str = "the trace does not say which of its process groups each gloo call was on, so nobody's waiting in \
                              them is explained. `rankscope run` records that";

/// In the file's own time.
#[derive(Default)]
pub struct GlooCalls {
    ranges: Vec<Range>,
    /// The operators that begin operations: start, end and thread.
    posts: Vec<(i64, i64, u32)>,
}

struct Range {
    name: String,
    start: i64,
    end: i64,
    thread: u32,
    /// From when its thread did nothing else.
    idle_from: i64,
}

impl GlooCalls {
    #[inline]
    pub fn add(&mut self, entry: &Entry) {
        let name = entry[Field::Name];
        let is_range = name.starts_with(GLOO.as_bytes());
        if (is_range || name.starts_with(b"c10d::"))
            && self.ranges.len() + self.posts.len() < MOST_OPERATIONS
            && let Some((start, end)) = entry.times()
        {
            let thread = entry
                .identifier(Field::Pid)
                .filter(|_| is_range)
                .or(entry.identifier(Field::Tid))
                .unwrap_or(0);
            match is_range {
                true => self.ranges.push(Range {
                    name: json::text(name).into(),
                    start,
                    end,
                    thread,
                    idle_from: start,
                }),
                false => self.posts.push((start, end, thread)),
            }
        }
    }

    /// Reads the file again if it has any. `shift` turns its times into the node's.
    pub fn finish(
        mut self,
        (path, header, world_size): (&Path, &Header, u32),
        shift: impl Fn(i64) -> NodeTime,
        out: &mut Recording,
    ) -> Result<()> {
        if self.ranges.is_empty() {
            return Ok(());
        }
        self.posts.sort_unstable();
        self.ranges.sort_by_key(|range| range.start);
        for range in &mut self.ranges {
            if let Some(&(_, end, thread)) =
                self.posts[..self.posts.partition_point(|it| it.0 <= range.start)].last()
            {
                (range.start, range.idle_from, range.thread) =
                    (end.min(range.start), end.min(range.start), thread);
            }
        }
        let mut by_end: Vec<(u64, Range)> = (1..).zip(self.ranges).collect();
        by_end.sort_by_key(|(_, range)| (range.thread, range.end));
        find_idle_times(path, &mut by_end)?;

        let (communicator, members) = group(header, world_size, out)?;
        let other = members.iter().find(|&rank| rank != out.rank()).filter(|_| members.len() == 2);
        let [wait, done] = ["gloo:wait", "gloo:done"].map(|name| out.name(name));
        let mut events = Vec::new();
        let mut names = rustc_hash::FxHashMap::default();
        for (request, Range { name, start, end, thread, idle_from }) in by_end {
            let role =
                if let Some(MpiCall::Immediate(role)) = MpiCall::of(&name) { role } else { Role::Collective };
            let name = *names.entry(name).or_insert_with_key(|name| out.name(name));
            let (peer, tag) = if role.is_collective() {
                (Some(Peer::Nobody), None)
            } else {
                (other.map(Peer::Rank), Some(0))
            };
            let event = |name, start, end, phase| {
                let operation = peer.map(|peer| Operation {
                    phase,
                    request,
                    tag,
                    ..Operation::new(role, communicator, peer)
                });
                let operations = operation.filter(|_| !members.is_empty()).into_iter().collect();
                (
                    request,
                    thread,
                    Event { name, start: shift(start), end: shift(end), operations, ..Event::default() },
                )
            };
            events.push(event(name, start, start, Phase::Post));
            // Of two events that start together, the longer would seem to hold the other.
            let (idle_from, end) = (idle_from.max(start + 1), end.max(start + 1));
            events.push(event(
                if idle_from < end { wait } else { done },
                idle_from.min(end),
                end,
                Phase::Complete,
            ));
        }
        events.sort_by_key(|(request, _, event)| (event.start, event.end, *request));
        events
            .into_iter()
            .try_for_each(|(_, thread, event)| out.add(Track::on_thread(Kind::Gloo, thread), event))
    }
}

/// The ranges are in order of thread and end.
fn find_idle_times(path: &Path, ranges: &mut [(u64, Range)]) -> Result<()> {
    let mut stream = Stream::open(path)?;
    stream.members(|_, _| ())?;
    // What comes after a cut was not read the first time either.
    let _ = stream.events(|entry| {
        let (name, thread) = (entry[Field::Name], entry.identifier(Field::Tid).unwrap_or(0));
        let is_on_host =
            entry.class().is_some_and(|class| !class.is_on_gpu()) && !name.starts_with(GLOO.as_bytes());
        let Some((start, end)) = entry.times().filter(|_| is_on_host) else { return Ok(()) };
        let [first, last] =
            [start, end].map(|time| ranges.partition_point(|(_, it)| (it.thread, it.end) < (thread, time)));
        // Other operators, and the program's own ranges, may hold a wait.
        let busy = if name.starts_with(b"aten::") { first..last } else { 0..0 };
        ranges[busy].iter_mut().for_each(|(_, range)| range.idle_from = range.end);
        for (next, time) in [(first, start), (last, end)] {
            if let Some((_, range)) = ranges.get_mut(next).filter(|(_, it)| it.thread == thread) {
                range.idle_from = range.idle_from.max(time);
            }
        }
        Ok(())
    });
    for next in 1..ranges.len() {
        if ranges[next].1.thread == ranges[next - 1].1.thread {
            ranges[next].1.idle_from = ranges[next].1.idle_from.max(ranges[next - 1].1.end);
        }
    }
    Ok(())
}

/// It has no members if gloo's groups have different ones.
fn group(header: &Header, world_size: u32, out: &mut Recording) -> Result<(CommunicatorId, Members)> {
    let mut groups =
        header.gloo_groups.iter().filter_map(|name| header.groups.get(name)).map(|ranks| match ranks[..] {
            [] => Members::range(0, world_size),
            _ => ranks.iter().map(|&rank| Some(rank).filter(|&it| it < world_size)).collect(),
        });
    let members = groups.next().unwrap_or_else(|| Members::range(0, world_size));
    if groups.any(|other| other != members) {
        out.warn(SEVERAL_GROUPS);
        return Ok(Default::default());
    }
    Ok((out.communicator("gloo process group".into(), members.clone())?, members))
}
