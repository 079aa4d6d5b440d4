//! Files the analysis's spans by rank as they come, on a thread beside it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::Result;
use rankscope_analysis::{Span, SpanKind};
use rankscope_trace::index_file::{IndexFile, Sorter};
use rankscope_trace::timeline::Rank;

use super::Key;
use super::build::place;
use super::slice::Lane;
use super::source::SpanRow;

const SPANS_AT_ONCE: usize = 1 << 15;

/// Takes a step's waits and critical path, in any order.
pub struct Spans {
    batch: Vec<Span>,
    sender: SyncSender<Vec<Span>>,
    /// Dropped after `sender`, which ends its thread.
    filing: Filing,
}

/// The file, and the kinds of span in it.
type Filed = (IndexFile, Vec<SpanKind>);

struct Filing(Option<JoinHandle<Result<Filed>>>);

impl Drop for Filing {
    /// After a failed analysis the process exits at once, and the thread must first remove its file.
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Spans {
    pub(super) fn new(file: IndexFile, ranks: Vec<Rank>) -> Result<Spans> {
        let (sender, batches) = sync_channel(4);
        let filing = std::thread::Builder::new()
            .spawn(move || file_spans(&file, &ranks, batches).map(|kinds| (file, kinds)))?;
        Ok(Spans { batch: Vec::new(), sender, filing: Filing(Some(filing)) })
    }

    /// Adds one.
    #[inline]
    pub fn add(&mut self, span: Span) {
        self.batch.push(span);
        if self.batch.len() == SPANS_AT_ONCE {
            // If nobody listens, the filing has failed and will say why.
            let _ = self.sender.send(std::mem::take(&mut self.batch));
        }
    }

    /// A span's name is its place in the list of kinds.
    pub(super) fn finish(mut self) -> Result<Filed> {
        let _ = self.sender.send(self.batch);
        drop(self.sender);
        let filing = self.filing.0.take().expect("only this and `drop` take it");
        filing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn file_spans(file: &IndexFile, ranks: &[Rank], batches: Receiver<Vec<Span>>) -> Result<Vec<SpanKind>> {
    let (mut sorter, mut kinds) = (Sorter::new(file), Vec::new());
    for span in batches.iter().flatten().filter(|span| span.end > span.start) {
        let Some(own) = place(ranks, span.rank) else { continue };
        let kind = kinds.iter().position(|&kind| kind == span.kind).unwrap_or_else(|| {
            kinds.push(span.kind);
            kinds.len() - 1
        });
        let lane = Lane::of_span(span.kind == SpanKind::CriticalPath, span.on_gpu);
        let row: SpanRow =
            [span.start.0, span.end.0, lane.0.into(), kind as i64, span.cause.map_or(-1, i64::from)];
        sorter.add(Key::Spans.of(&ranks[own]), row)?;
    }
    sorter.flush().map(|()| kinds)
}
