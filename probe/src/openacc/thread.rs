//! Pairs each thread's starts and ends into records.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rankscope_spool::openacc::{Action, Place, Record};
use rankscope_spool::{Definition, clock};

use super::interface::{Event, Source};
use super::site;
use crate::recorder::Recorder;

/// A runtime nests three deep. More means that it does not end what it starts.
const MAX_OPEN: usize = 16;
/// The most data constructs around each other, as in a recursion, whose sites are remembered.
const MAX_DATA_DEPTH: usize = 1024;
/// A thread's later places go unnamed.
const MAX_PLACES: usize = 1 << 16;
/// A longer name is cut, so that its definition always fits in the ring for definitions.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Default)]
struct Thread {
    /// The address of the recorder that knows `places`. A forked child has another.
    recorder: usize,
    /// Each with the number of the event that started it, the innermost last.
    open: Vec<(c_int, Record)>,
    data_sites: Vec<u64>,
    /// By a hash of their content, since a runtime may build a name in the same buffer again.
    places: HashMap<u64, u32>,
    hasher: RandomState,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

/// The record that the event completes, if any.
pub fn observe(recorder: &'static Recorder, event: &Event) -> Option<Record> {
    let with_thread = |thread: &RefCell<Thread>| {
        let mut thread = thread.try_borrow_mut().ok()?;
        let address = std::ptr::from_ref(recorder).addr();
        if thread.recorder != address {
            thread.recorder = address;
            thread.places.clear();
            thread.open.clear();
            recorder.define_new_modules();
        }
        if event.is_end {
            return thread.end(event);
        }
        thread.start(recorder, event);
        None
    };
    THREAD.try_with(with_thread).ok()?
}

impl Thread {
    fn start(&mut self, recorder: &Recorder, event: &Event) {
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
            recorder.spool.count_unrecorded(1);
        }
        let has_line = event.source.file.is_some() && event.source.line.is_some();
        let site = if has_line { 0 } else { self.site(event.action) };
        let Event { number, action, is_implicit, bytes, queue, .. } = *event;
        let place = self.place(recorder, event.source);
        // Last, so that finding the site is not part of the region.
        let start_ns = clock::now_ns();
        let record = Record { action, start_ns, end_ns: start_ns, site, place, is_implicit, bytes, queue };
        self.open.push((number, record));
    }

    fn end(&mut self, event: &Event) -> Option<Record> {
        let end_ns = clock::now_ns();
        let index = self.open.iter().rposition(|&(number, _)| number == event.number)?;
        let (_, record) = self.open.remove(index);
        // GCC reads a compute construct's `async` clause only after it has announced the start.
        Some(Record { end_ns, queue: record.queue.or(event.queue), ..record })
    }

    fn site(&mut self, action: Action) -> u64 {
        let outer = self.open.last().map(|(_, record)| record.site).filter(|&site| site != 0);
        // GCC gives the call that ends a data construct the line of whatever came before it.
        let opening = if action == Action::EndData { self.data_sites.pop() } else { None };
        let site = outer.or(opening).unwrap_or_else(site::outside_runtime);
        if action == Action::Data && self.data_sites.len() < MAX_DATA_DEPTH {
            self.data_sites.push(site);
        }
        site
    }

    fn place(&mut self, recorder: &Recorder, source: Source) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        if source == Source::default() {
            return 0;
        }
        let hash = self.hasher.hash_one(source);
        let known = self.places.get(&hash).copied().or((self.places.len() == MAX_PLACES).then_some(0));
        known.unwrap_or_else(|| {
            let text = |name: &CStr| {
                String::from_utf8_lossy(&name.to_bytes()[..name.count_bytes().min(MAX_NAME_BYTES)]).into()
            };
            let [file, function, subject] =
                [source.file, source.function, source.subject].map(|it| it.map(text));
            let id = NEXT.fetch_add(1, Relaxed);
            recorder.define(&Definition::OpenaccPlace(Place {
                id,
                file,
                line: source.line,
                function,
                subject,
            }));
            self.places.insert(hash, id);
            id
        })
    }
}
