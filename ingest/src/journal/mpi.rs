//! Turns the records of MPI and gloo into events.

use anyhow::Result;
use rankscope_spool::gloo;
use rankscope_spool::mpi::Part;
use rankscope_spool::record::{Header, Kind};
use rankscope_spool::{Module, dropped};
use rankscope_trace::mpi_call::FINALIZE;
use rankscope_trace::{Event, NodeTime, RankWriter, Skipped, StringId, Track};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{self, Builds};
use super::handles::Handles;

/// How long Python may take to print an exception and exit.
const FAILING_NS: i64 = 5_000_000_000;

#[derive(Clone, Default)]
pub struct MpiEvents {
    pub handles: Handles,
    /// Each name, and its number once an event has used it.
    functions: Vec<(String, Option<StringId>)>,
    sites: FxHashMap<u64, StringId>,
    /// The function, file and line of those that are not addresses.
    pub python_sites: FxHashMap<u64, (String, String, u32)>,
    /// A wait that ended in an error, with its thread and record, until it is known whether the rank went on.
    failed: Option<(u32, Vec<u64>)>,
    /// `MPI_Finalize`, which is held back so that no slice has it. It tells how the rank ended.
    finalize: Option<(Track, Event<NodeTime>)>,
    /// The sites whose names are final.
    named: FxHashSet<u64>,
    first_thread: Option<u32>,
    /// By thread, the parts that came ahead of their call.
    early_parts: FxHashMap<u32, Vec<u64>>,
    /// By thread, what is known so far of the calls in its gap.
    dropped: FxHashMap<u32, Vec<dropped::Entry>>,
}

impl MpiEvents {
    pub fn set_functions(&mut self, names: Vec<String>) {
        self.functions = names.into_iter().map(|name| (name, None)).collect();
    }

    pub fn function(&self, number: usize) -> (rankscope_trace::Kind, String) {
        let mpi = || {
            self.functions
                .get(number)
                .map_or_else(|| format!("MPI function {number}"), |(name, _)| name.clone())
        };
        (kind_of(number), gloo::Function::of(number).map_or_else(mpi, |it| it.name().into()))
    }

    pub fn add_dropped(&mut self, thread: u32, record: &[u64]) {
        self.dropped.entry(thread).or_default().extend(dropped::Entry::read(record));
    }

    /// Ends a thread's gap, which began at `start`. Returns what the calls in it did, if that is known.
    pub fn end_gap(&mut self, thread: u32, start: NodeTime, is_counted: bool) -> Option<Vec<Skipped>> {
        // Its first call may have lost only its last parts.
        let early = self.early_parts.remove(&thread).unwrap_or_default();
        let early = early.chunks(Part::WORDS).filter_map(Part::from_words);
        let early =
            early.map(|part| dropped::Entry { time_ns: start.0 as u64, part, count: 0, last_tag: part.tag });
        let entries = early.chain(self.dropped.remove(&thread).unwrap_or_default());
        let skipped = is_counted.then(|| self.handles.skip(entries)).flatten();
        if skipped.is_none() {
            // A handle may have been completed and used again unseen.
            self.handles.requests.forget_all();
        }
        skipped
    }

    pub fn add_call(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        record: &[u64],
        unfinished: bool,
    ) -> Result<()> {
        let &[header, _, _, _, ref parts @ ..] = record else { return Ok(()) };
        if Header(header).kind() == Some(Kind::MpiParts) {
            self.early_parts.entry(thread).or_default().extend(parts);
            return Ok(());
        }
        let has_failed = Header(header).detail() == gloo::Function::FailedWait.number();
        if self.failed.as_ref().is_some_and(|(own, _)| *own == thread || has_failed) {
            self.end_failure(writer, None)?;
        }
        if has_failed {
            self.failed = Some((thread, record.into()));
            return Ok(());
        }
        self.write_call(writer, thread, record, unfinished)
    }

    /// Writes what is held back.
    pub fn finish(&mut self, writer: &mut RankWriter, rank_end: NodeTime) -> Result<()> {
        self.finalize.take().map_or(Ok(()), |(track, event)| writer.add(track, event))?;
        self.end_failure(writer, Some(rank_end))
    }

    /// A rank that ends soon after a wait has failed, as at gloo's timeout, is taken to have ended in that wait.
    fn end_failure(&mut self, writer: &mut RankWriter, rank_end: Option<NodeTime>) -> Result<()> {
        let Some((thread, record)) = self.failed.take() else { return Ok(()) };
        let is_last = rank_end.is_some_and(|end| end - NodeTime::from_ns(record[2]) < FAILING_NS);
        self.write_call(writer, thread, if is_last { &record } else { &record[..4] }, is_last)
    }

    fn write_call(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        record: &[u64],
        unfinished: bool,
    ) -> Result<()> {
        let &[header, start, end, site, ref parts @ ..] = record else { return Ok(()) };
        let is_done = Header(header).detail() == gloo::Function::Done.number();
        let (owner, site) = if is_done { (site as u32, 0) } else { (thread, site) };
        self.handles.requests.is_threaded |= *self.first_thread.get_or_insert(thread) != thread;
        let (start, end) = (NodeTime::from_ns(start), NodeTime::from_ns(end));
        let mut event =
            Event { start, end, unfinished, ..self.event(writer, Header(header).detail().into(), site) };
        let early = if self.early_parts.is_empty() { None } else { self.early_parts.remove(&thread) };
        for words in early.unwrap_or_default().chunks(Part::WORDS).chain(parts.chunks(Part::WORDS)) {
            if let Some(part) = Part::from_words(words) {
                self.handles.apply(part, &mut event);
            }
        }
        let track = Track::on_thread(kind_of(Header(header).detail().into()), owner);
        if event.operations.is_empty() && self.finalize.is_none() && writer.string(event.name) == FINALIZE {
            self.finalize = Some((track, event));
            return Ok(());
        }
        writer.add(track, event)
    }

    /// A run that mixes functions becomes one event for each, which share its time by their counts.
    pub fn add_polls(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        body: &[u64],
        unfinished: bool,
    ) -> Result<()> {
        let &[start, end, site, ref counts @ ..] = body else { return Ok(()) };
        let (first, last) = (NodeTime::from_ns(start), NodeTime::from_ns(end));
        let total: i128 = counts.iter().map(|&count| i128::from(count)).sum();
        let after = |calls: i128| {
            NodeTime(first.0 + (i128::from((last - first).max(0)).saturating_mul(calls) / total) as i64)
        };
        let mut done = 0;
        for (function, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
            let start = after(done);
            done += i128::from(count);
            let (end, unfinished) = (after(done), unfinished && done == total);
            let event =
                Event { start, end, repeats: count - 1, unfinished, ..self.event(writer, function, site) };
            writer.add(Track::on_thread(rankscope_trace::Kind::Mpi, thread), event)?;
        }
        Ok(())
    }

    fn event(&mut self, writer: &mut RankWriter, function: usize, site: u64) -> Event<NodeTime> {
        let name = match self.functions.get_mut(function) {
            Some((name, id)) => *id.get_or_insert_with(|| writer.intern(name)),
            None => writer.intern(&self.function(function).1),
        };
        Event { name, site: self.site(writer, site), ..Event::default() }
    }

    /// The string that will name a return address.
    pub fn site(&mut self, writer: &mut RankWriter, address: u64) -> StringId {
        if address == 0 {
            StringId(0)
        } else {
            *self.sites.entry(address).or_insert_with(|| writer.reserve_string())
        }
    }

    /// Names those that are new, or whose library was not known the last time.
    pub fn name_sites(&mut self, writer: &mut RankWriter, modules: &[Module], builds: &Builds) {
        for (&address, &id) in &self.sites {
            let python = self.python_sites.get(&address);
            let is_known = python.is_some() || modules.iter().any(|it| (it.start..it.end).contains(&address));
            match python {
                _ if is_known && !self.named.insert(address) => {}
                Some((function, file, line)) => frames::name_python_site(writer, id, function, file, *line),
                None => frames::name_site(writer, id, address, modules, builds),
            }
        }
    }
}

fn kind_of(function: usize) -> rankscope_trace::Kind {
    if gloo::Function::of(function).is_some() {
        rankscope_trace::Kind::Gloo
    } else {
        rankscope_trace::Kind::Mpi
    }
}
