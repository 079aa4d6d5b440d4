//! What only `rankscope view` needs: the ranks that the index left unread, and the messages by rank.
//!
//! A rank is read when it is first shown, or else when its turn comes in the background. All of it goes
//! to a temporary file with no name, so a server that is stopped leaves nothing behind.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use rankscope_trace::RunTime;
use rankscope_trace::index_file::IndexFile;
use rustc_hash::FxHashMap;

use super::messages::MessageRow;
use super::outline::{self, Layout, RankOutline};
use super::slice::Lane;
use super::stacks::{Stacks, Threads};
use super::totals::{MAX_NAMES, NameTotal, Totals};
use super::{Index, Key, Overview, Request};

/// A login node is shared, and requests need cores too.
const MAX_THREADS: usize = 4;

/// Work that is done once. A failure is kept, since a second try would file the same rows again.
type Once<T> = OnceLock<Result<T, String>>;

pub struct Rest {
    file: Once<IndexFile>,
    /// By place.
    outlines: Vec<Once<RankOutline>>,
    /// Likewise. A search needs these of every rank, and they cost far less.
    stacks: Vec<Once<Threads>>,
    /// Over all ranks that have been read, with their number.
    totals: Mutex<(Totals, usize)>,
    has_messages: AtomicBool,
}

impl Rest {
    pub fn new(overview: &Overview) -> Rest {
        let mut totals = Totals::default();
        overview.names.iter().for_each(|name| totals.join(name.clone()));
        Rest {
            file: Once::new(),
            outlines: overview.ranks.iter().map(|_| Once::new()).collect(),
            stacks: overview.ranks.iter().map(|_| Once::new()).collect(),
            totals: Mutex::new((totals, overview.ranks.iter().flatten().count())),
            has_messages: AtomicBool::new(false),
        }
    }

    fn file(&self) -> Result<&IndexFile> {
        once(&self.file, || {
            let mut file = IndexFile::temporary()?;
            file.forget_name();
            Ok(file)
        })
    }

    fn totals(&self) -> MutexGuard<'_, (Totals, usize)> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn once<T>(cell: &Once<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    let made = cell.get_or_init(|| make().map_err(|error| format!("{error:#}")));
    made.as_ref().map_err(|error| anyhow!("cannot index the run in $TMPDIR: {error}"))
}

impl Index {
    /// How many ranks have no levels of detail yet.
    pub fn unread_ranks(&self) -> usize {
        self.ranks().len() - self.rest.totals().1
    }

    /// Files the messages and reads every rank, while requests are answered.
    pub(crate) fn read_the_rest(&self) -> Result<()> {
        let next = AtomicUsize::new(0);
        let read_ranks = || {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            places
                .take_while(|&place| place < self.ranks().len())
                .try_for_each(|it| self.outline(it).map(drop))
        };
        let threads = std::thread::available_parallelism().map_or(1, |it| it.get().div_ceil(2));
        std::thread::scope(|scope| {
            for _ in 1..threads.min(MAX_THREADS) {
                // What a helper fails at, or never starts on, is met again below.
                let _ = std::thread::Builder::new().spawn_scoped(scope, read_ranks);
            }
            self.file_messages(self.rest.file()?)?;
            self.rest.has_messages.store(true, Ordering::Release);
            read_ranks()
        })?;
        (0..self.ranks().len()).try_for_each(|place| self.outline(place).map(drop))
    }

    /// What a rank holds, and where its pages are. It is read now if it has not been.
    pub(super) fn outline(&self, place: usize) -> Result<(&RankOutline, &IndexFile)> {
        if let Some(outline) = &self.overview.ranks[place] {
            return Ok((outline, &self.file));
        }
        let file = self.rest.file()?;
        let read = || {
            let (outline, own) =
                outline::read(self.source(place, false)?, self.stacks(place)?.0.clone(), file, None)?;
            let (totals, ranks) = &mut *self.rest.totals();
            (*totals, *ranks) = (std::mem::take(totals).merged(own), *ranks + 1);
            Ok(outline)
        };
        Ok((once(&self.rest.outlines[place], read)?, file))
    }

    /// A rank's sampled threads, and where their slices are. They are made now if they have not been.
    pub(super) fn stacks(&self, place: usize) -> Result<(&Threads, &IndexFile)> {
        if let Some(outline) = &self.overview.ranks[place] {
            return Ok((&outline.layout.threads, &self.file));
        }
        let (file, Overview { labels, focus, .. }) = (self.rest.file()?, &self.overview);
        let make = || Stacks { timeline: &self.timeline, labels, focus }.file(&self.ranks()[place], file);
        Ok((once(&self.rest.stacks[place], make)?, file))
    }

    /// `None` if there are too many, or they are still being filed.
    pub(super) fn filed_messages(&self, request: Request) -> Result<Option<Vec<MessageRow>>> {
        if !self.rest.has_messages.load(Ordering::Acquire) {
            return Ok(None);
        }
        let key = Key::Messages.of(&self.ranks()[request.place]);
        let rows = self.rest.file()?.rows(key, RunTime(request.from), RunTime(request.to))?;
        let rows: Vec<_> = rows.take(request.most_messages.saturating_add(1)).collect::<Result<_>>()?;
        Ok((rows.len() <= request.most_messages).then_some(rows))
    }

    /// The names that take most time, and over how many ranks that is known so far.
    pub(crate) fn names(&self) -> (Vec<NameTotal>, usize) {
        let (totals, ranks) = self.rest.totals().clone();
        (totals.longest(MAX_NAMES), ranks)
    }

    /// For an unread rank it is a guess, which its first chunk corrects: that of a rank with the same kinds of
    /// track, or else a lane for each track.
    pub(crate) fn layouts(&self, places: &[usize]) -> Vec<Layout> {
        let kinds = |place: usize| -> Vec<_> {
            self.timeline.tracks(&self.ranks()[place]).iter().map(|it| it.kind).collect()
        };
        let read = |place: usize| Some(&self.overview.ranks[place].as_ref()?.layout);
        let mut like = FxHashMap::default();
        for &place in places {
            if let Some(layout) = read(place) {
                like.entry(kinds(place)).or_insert(layout);
            }
        }
        let layout = |&place: &usize| {
            let one_each = || Layout {
                lanes: (0..kinds(place).len()).map(|track| Lane::of_event(track, false, 0).0).collect(),
                ..Layout::default()
            };
            read(place).or_else(|| like.get(&kinds(place)).copied()).cloned().unwrap_or_else(one_each)
        };
        places.iter().map(layout).collect()
    }
}
