//! Work that splits into shares, for this process's threads or for processes on other nodes.
//!
//! Either way the same function works out each share and the results are taken in order, so who helps changes no figure.

use std::ops::{Deref, Range};
use std::path::Path;

use anyhow::{Context as _, Result};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::pipeline;
use crate::spill_file::Place;

/// All that a share needs to know beyond the database.
pub trait Work: Serialize + Sync {
    /// Tells a helper which work it has been given.
    const NAME: &'static str;
    /// What a helper opens for itself.
    type Database: Sync;
    /// What a share comes to.
    type Output: Serialize + DeserializeOwned + Send;

    /// How it splits.
    fn split(&self) -> Split;

    /// Works out one share. A spill file that is part of the result goes to `place`.
    fn work_out(&self, database: &Self::Database, share: usize, place: Place) -> Result<Self::Output>;
}

/// How some [`Work`] splits.
#[derive(Clone, Copy)]
pub struct Split {
    /// How many shares it has.
    pub shares: usize,
    /// How many of them a process may have under way.
    pub at_once: usize,
    /// How many of what there are in all, for the user to read.
    pub items: (usize, &'static str),
}

impl Split {
    /// Runs of ranks, each of which keeps all threads busy.
    pub fn by_rank(ranks: usize, shares: usize) -> Split {
        Split { shares: shares.min(ranks), at_once: 1, items: (ranks, "rank") }
    }

    /// The segments of a step. Each holds some state for every rank, so of a wide step fewer are under way.
    pub fn by_segment(segments: usize, ranks: usize) -> Split {
        let at_once = rayon::current_num_threads().min(4096 / ranks.max(1)).clamp(1, 8);
        Split { shares: segments, at_once, items: (segments, "segment") }
    }

    /// A share's items. The shares are as even as can be, and in order.
    pub fn part(&self, share: usize) -> Range<usize> {
        share * self.items.0 / self.shares..(share + 1) * self.items.0 / self.shares
    }
}

/// Other processes, which see the same files.
pub trait Helpers {
    /// How many there are.
    fn count(&self) -> usize;

    /// Has a [`Task`] serve each share, and gives `take` what they deliver, in order.
    fn spread(&self, order: Order, split: Split, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// Some [`Work`] on its way to a helper, which must be the same build of rankscope.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order<'a> {
    /// As in [`Work::NAME`].
    pub name: &'a str,
    /// What to open.
    #[serde(borrow)]
    pub database: &'a Path,
    work: &'a [u8],
}

/// Who works on a database. The default is this process alone.
#[derive(Clone, Copy, Default)]
pub struct Crew<'a>(Option<(&'a dyn Helpers, &'a Path)>);

impl<'a> Crew<'a> {
    /// The helpers, if there are any.
    pub fn of(helpers: Option<&'a dyn Helpers>, database: &'a Path) -> Crew<'a> {
        Crew(helpers.map(|helpers| (helpers, database)))
    }

    /// This crew if there is more than one segment, and else this process alone.
    pub fn for_segments(self, count: usize) -> Crew<'a> {
        Crew(self.0.filter(|_| count > 1))
    }

    /// How many processes share the work.
    pub fn size(self) -> usize {
        self.0.map_or(1, |(helpers, _)| helpers.count())
    }

    /// Gives `take` the result of each share, in order.
    pub fn run<W: Work>(
        self,
        work: &W,
        database: &W::Database,
        mut take: impl FnMut(W::Output) -> Result<()>,
    ) -> Result<()> {
        let split = work.split();
        let Some((helpers, path)) = self.0 else {
            return run(work, database, &Vec::from_iter(0..split.shares), Place::Private, |_, output| {
                take(output)
            });
        };
        let order = Order { name: W::NAME, database: path, work: &postcard::to_stdvec(work)? };
        helpers.spread(order, split, &mut |result| {
            take(postcard::from_bytes(result).context("a task's result is damaged")?)
        })
    }
}

/// One helper's part of an [`Order`].
pub struct Task<'a> {
    /// What is to be done.
    pub order: Order<'a>,
    /// Which shares of it.
    pub shares: &'a [usize],
    /// Where to leave spill files for others to read.
    pub folder: &'a Path,
    /// Takes each share's result.
    pub deliver: &'a dyn Fn(usize, &[u8]) -> Result<()>,
}

impl Task<'_> {
    /// Does it.
    pub fn serve<W: Work + DeserializeOwned>(&self, database: &W::Database) -> Result<()> {
        let work: W = postcard::from_bytes(self.order.work).context("the work order is damaged")?;
        run(&work, database, self.shares, Place::Shared(self.folder), |share, output| {
            let result = postcard::to_stdvec(&output)?;
            // Other nodes are sure to see all of a spill file only once it is closed.
            drop(output);
            (self.deliver)(share, &result)
        })
    }
}

fn run<W: Work>(
    work: &W,
    database: &W::Database,
    shares: &[usize],
    place: Place,
    mut take: impl FnMut(usize, W::Output) -> Result<()>,
) -> Result<()> {
    for some in shares.chunks(work.split().at_once) {
        let outputs = some
            .par_iter()
            .map(|&share| pipeline::among(some.len() - 1, || work.work_out(database, share, place)));
        for (&share, output) in some.iter().zip(outputs.collect::<Result<Vec<_>>>()?) {
            take(share, output)?;
        }
        give_back_memory();
    }
    Ok(())
}

/// glibc keeps what a thread has freed for that thread alone, and what comes next may run on others.
pub fn give_back_memory() {
    // SAFETY: it only gives free pages back.
    unsafe { libc::malloc_trim(0) };
}

/// A part of some [`Work`] that is only borrowed where the work is made.
pub enum Lent<'a, T: ?Sized> {
    /// There.
    Here(&'a T),
    /// In a helper.
    Sent(Box<T>),
}

impl<T: ?Sized> Deref for Lent<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Lent::Here(value) => value,
            Lent::Sent(value) => value,
        }
    }
}

impl<T: ?Sized + Serialize> Serialize for Lent<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}

impl<'de, T: ?Sized> Deserialize<'de> for Lent<'_, T>
where
    Box<T>: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Lent::Sent)
    }
}
