//! The ranges that a thread has pushed. Each domain has a stack of its own.

use rankscope_spool::Producer;
use rankscope_spool::nvtx::{Action, MAX_WORDS, Record};

use super::kept::Handle;
use crate::quick_clock::QuickClock;

/// Ranges within this many others are counted as lost. Only a program that forgets to pop has any.
const MAX_DEPTH: usize = 1024;

pub struct Ranges {
    /// Innermost last.
    open: Vec<Open>,
    too_deep: u64,
    latest_start_ns: u64,
    /// Room for the record that is being written.
    pub words: [u64; MAX_WORDS],
}

#[derive(Clone, Copy)]
pub struct Open {
    domain: Handle,
    pub start_ns: u64,
    /// How many of its domain are open around it.
    pub depth: u64,
    /// Tells the capture window, if that counts this range.
    on_close: Option<fn()>,
}

impl Default for Ranges {
    fn default() -> Ranges {
        Ranges { open: Vec::with_capacity(MAX_DEPTH), too_deep: 0, latest_start_ns: 0, words: [0; _] }
    }
}

impl Ranges {
    #[inline]
    fn innermost(&self, domain: Handle) -> Option<usize> {
        self.open
            .iter()
            .rposition(|open| open.domain.map(std::ptr::from_ref) == domain.map(std::ptr::from_ref))
    }

    /// `None` if it is too deep.
    #[inline(always)]
    pub fn push(&mut self, clock: &mut QuickClock, domain: Handle, on_close: Option<fn()>) -> Option<Open> {
        if self.open.len() == MAX_DEPTH {
            self.too_deep += 1;
            return None;
        }
        let start_ns = clock.now_ns().max(self.latest_start_ns + 1);
        let depth = self.innermost(domain).map_or(0, |index| self.open[index].depth + 1);
        let range = Open { domain, start_ns, depth, on_close };
        self.latest_start_ns = start_ns;
        self.open.push(range);
        Some(range)
    }

    #[inline(always)]
    pub fn pop(&mut self, ring: &mut Producer, clock: &mut QuickClock, domain: Handle) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else if let Some(index) = self.innermost(domain) {
            self.close(ring, clock, index);
        }
    }

    /// For a thread that ends.
    pub fn close_all(&mut self, ring: &mut Producer, clock: &mut QuickClock) {
        self.too_deep = 0;
        (0..self.open.len()).rev().for_each(|index| self.close(ring, clock, index));
    }

    #[inline]
    fn close(&mut self, ring: &mut Producer, clock: &mut QuickClock, index: usize) {
        let end_ns = clock.now_ns().max(self.latest_start_ns);
        let open = self.open.remove(index);
        self.record_closing(ring, Action::Pop, open.start_ns, end_ns, (index < self.open.len()).into());
        if let Some(on_close) = open.on_close {
            on_close();
        }
    }

    #[inline(always)]
    pub fn record_closing(
        &mut self,
        ring: &mut Producer,
        action: Action,
        start_ns: u64,
        end_ns: u64,
        number: u64,
    ) {
        let record =
            Record { action, start_ns, end_ns: end_ns.max(start_ns), number, name: &[], domain: &[] };
        if !ring.try_push(record.write(&mut self.words)) {
            // The range may span the whole run, and only its end is lost.
            let end = Record { start_ns: record.end_ns, ..record };
            ring.count_lost(end.write(&mut self.words), 1);
        }
    }
}
