//! Turns NVTX records into events. A range is written when it closes, or when the data ends.

mod names;

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_spool::nvtx::{Action, Record};
use rankscope_trace::details::RangeForm;
use rankscope_trace::{Event, Kind, NodeTime, ProcessInfo, RankWriter, Track};
use rustc_hash::FxHashMap;

use self::names::{Names, Title};

/// Beyond this many start/end ranges at once, the oldest is taken to have been abandoned.
const MAX_STARTED: usize = 1 << 16;
const MAX_THREAD_NAMES: usize = 4096;

#[derive(Clone, Default)]
pub struct NvtxEvents {
    names: Names,
    /// By thread, innermost last.
    pushed: FxHashMap<u32, Vec<Open>>,
    /// By start.
    started: BTreeMap<NodeTime, Open>,
    thread_names: BTreeMap<u32, String>,
    /// When records were last lost. A range from before then may have closed unseen.
    last_loss: Option<NodeTime>,
}

#[derive(Clone)]
struct Open {
    thread: u32,
    title: Title,
    start: NodeTime,
    depth: u64,
}

impl NvtxEvents {
    pub fn add(&mut self, writer: &mut RankWriter, thread: u32, record: &[u64]) -> Result<()> {
        let Some(record) = Record::read(record) else { return Ok(()) };
        let (start, end) = (NodeTime::from_ns(record.start_ns), NodeTime::from_ns(record.end_ns));
        let mut open =
            || Open { thread, title: self.names.title(writer, &record), start, depth: record.number };
        let (closed, form) = match record.action {
            Action::Push => {
                let (open, stack) = (open(), self.pushed.entry(thread).or_default());
                if self.last_loss.is_some() {
                    stack.retain(|it| it.title.domain != open.title.domain || it.depth < open.depth);
                }
                stack.push(open);
                return Ok(());
            }
            Action::Pop if record.number == 0 => (self.pop(thread, start), RangeForm::Nested),
            Action::Pop => (self.pop(thread, start), RangeForm::Async),
            Action::Start => {
                let open = open();
                self.started.insert(start, open);
                let Some((_, oldest)) =
                    (self.started.len() > MAX_STARTED).then(|| self.started.pop_first()).flatten()
                else {
                    return Ok(());
                };
                return self.write(writer, &oldest, end, RangeForm::Async, true);
            }
            Action::End => (self.started.remove(&start), RangeForm::Async),
            Action::Mark => (Some(open()), RangeForm::Mark),
        };
        closed.map_or(Ok(()), |open| self.write(writer, &open, end, form, false))
    }

    pub fn name_thread(&mut self, thread: u32, name: String) {
        if self.thread_names.len() < MAX_THREAD_NAMES {
            self.thread_names.insert(thread, name);
        }
    }

    pub fn note_loss(&mut self, end: NodeTime) {
        self.last_loss = self.last_loss.max(Some(end));
    }

    /// Writes the ranges that are still open, unless their ends may have gone unrecorded.
    pub fn finish(mut self, writer: &mut RankWriter, info: &mut ProcessInfo) -> Result<()> {
        let pushed =
            std::mem::take(&mut self.pushed).into_values().flatten().map(|open| (open, RangeForm::Nested));
        let started = std::mem::take(&mut self.started).into_values().map(|open| (open, RangeForm::Async));
        for (open, form) in pushed.chain(started) {
            if info.detail_end.is_none() && self.last_loss < Some(open.start) {
                self.write(writer, &open, info.end, form, true)?;
            }
        }
        info.warnings.extend(self.names.warning());
        info.thread_names = self.thread_names;
        Ok(())
    }

    /// `None` if its push was lost.
    fn pop(&mut self, thread: u32, start: NodeTime) -> Option<Open> {
        let stack = self.pushed.get_mut(&thread)?;
        let open = stack.remove(stack.iter().rposition(|open| open.start == start)?);
        // Most threads that end have closed everything, and are then forgotten.
        if stack.is_empty() && self.pushed.len() > MAX_THREAD_NAMES {
            self.pushed.remove(&thread);
        }
        Some(open)
    }

    fn write(
        &mut self,
        writer: &mut RankWriter,
        open: &Open,
        end: NodeTime,
        form: RangeForm,
        unfinished: bool,
    ) -> Result<()> {
        let details = self.names.details(writer, open.title, form);
        let event =
            Event { name: open.title.name, start: open.start, end, details, unfinished, ..Event::default() };
        writer.add(Track::on_thread(Kind::Range, open.thread), event)
    }
}
