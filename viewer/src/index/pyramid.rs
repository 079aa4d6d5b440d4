//! A rank's levels of detail: a tree of pages, each a folded picture of the pages below it.
//!
//! A leaf covers a fixed number of events and not a fixed time, so a burst in a quiet run gets as many
//! levels as it needs. A view takes the highest pages that are fine enough, and the events themselves
//! where even a leaf is too coarse. Either way it reads a bounded amount.

use anyhow::Result;
use rankscope_trace::RunTime;
use rankscope_trace::index_file::IndexFile;
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use super::Key;
use super::fold::Folder;
use super::slice::{COLUMNS, Slice};
use super::source::Source;

/// The slices below a leaf.
const LEAF_SLICES: usize = 4096;
/// The pages below any other page.
const CHILDREN: usize = 4;
/// A page's resolution is its length divided by this.
const BUCKETS: i64 = 128;

/// A page holds the slices that start from `first` to `last_start`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Page {
    /// `None` for a rank with so little that it is always read whole.
    number: Option<u32>,
    first: i64,
    last_start: i64,
    last_end: i64,
    children: Vec<Page>,
}

impl Page {
    fn resolution(&self) -> i64 {
        (self.last_start - self.first) / BUCKETS
    }
}

/// Builds a rank's pages from its slices, which come in order of start.
pub struct Builder<'a> {
    rank: &'a Rank,
    file: &'a IndexFile,
    leaf: Vec<Slice>,
    /// For each level, the pages that have no parent yet, with their slices.
    orphans: Vec<Vec<(Page, Vec<Slice>)>>,
    pages: u32,
}

impl<'a> Builder<'a> {
    pub fn new(rank: &'a Rank, file: &'a IndexFile) -> Builder<'a> {
        Builder { rank, file, leaf: Vec::new(), orphans: Vec::new(), pages: 0 }
    }

    #[inline]
    pub fn add(&mut self, slice: &Slice) -> Result<()> {
        // Slices that start together stay together, since a leaf is told from the next by time alone.
        if self.leaf.len() >= LEAF_SLICES && self.leaf.last().is_some_and(|last| last.start < slice.start) {
            self.close_leaf(true)?;
        }
        self.leaf.push(*slice);
        Ok(())
    }

    /// Stores the tree, whose roots are the pages with no parent, in order of time.
    pub fn finish(mut self) -> Result<()> {
        self.close_leaf(self.pages > 0)?;
        let roots: Vec<Page> = self.orphans.into_iter().rev().flatten().map(|(page, _)| page).collect();
        self.file.put(Key::Pages.of(self.rank), &serde_json::to_vec(&roots)?)
    }

    fn close_leaf(&mut self, is_stored: bool) -> Result<()> {
        let mut leaf = std::mem::take(&mut self.leaf);
        let (Some(first), Some(last)) = (leaf.first(), leaf.last()) else { return Ok(()) };
        let last_end = leaf.iter().map(|it| it.end).fold(last.end, i64::max);
        let page =
            Page { number: None, first: first.start, last_start: last.start, last_end, children: Vec::new() };
        if is_stored {
            self.store(0, page, leaf.iter())?;
        } else {
            self.orphans.push(vec![(page, Vec::new())]);
        }
        leaf.clear();
        self.leaf = leaf;
        Ok(())
    }

    fn store(&mut self, level: usize, mut page: Page, below: std::slice::Iter<Slice>) -> Result<()> {
        let mut folder = Folder::new(page.resolution());
        below.for_each(|slice| folder.add(slice));
        let slices = folder.finish();
        let mut rows: Vec<_> = slices.iter().map(|it| it.to_row()).collect();
        self.file.add(Key::Page(self.pages).of(self.rank), &mut rows)?;
        page.number = Some(self.pages);
        self.pages += 1;

        if level == self.orphans.len() {
            self.orphans.push(Vec::new());
        }
        self.orphans[level].push((page, slices));
        if self.orphans[level].len() < CHILDREN {
            return Ok(());
        }
        let (children, slices): (Vec<Page>, Vec<Vec<Slice>>) = self.orphans[level].drain(..).unzip();
        let parent = Page {
            number: None,
            first: children[0].first,
            last_start: children[CHILDREN - 1].last_start,
            last_end: children.iter().map(|it| it.last_end).fold(i64::MIN, i64::max),
            children,
        };
        self.store(level + 1, parent, slices.concat().iter())
    }
}

/// The slices that touch the time from `from` to `to`, folded at `resolution`. The pages are in `file`.
pub fn read(source: Source, file: &IndexFile, from: i64, to: i64, resolution: i64) -> Result<Vec<Slice>> {
    let pages: Vec<Page> = serde_json::from_slice(&file.get(Key::Pages.of(source.rank))?)?;
    let mut parts = Vec::new();
    plan(&pages, from, to, resolution, &mut parts);
    let mut folder = Folder::new(resolution);
    for part in parts {
        match part {
            Part::Page(number) => {
                let key = Key::Page(number).of(source.rank);
                for row in file.rows::<COLUMNS>(key, RunTime(from), RunTime(to))? {
                    let slice = Slice::from_row(row?);
                    if source.shows(slice.lane) {
                        folder.add(&slice);
                    }
                }
            }
            Part::Events { first, last_start } => {
                source.read(first.max(from), last_start.min(to).max(from), |slice| {
                    if (first..=last_start).contains(&slice.start) {
                        folder.add(slice);
                    }
                    Ok(true)
                })?;
            }
        }
    }
    Ok(folder.finish())
}

enum Part {
    Page(u32),
    /// Those that start in this time.
    Events {
        first: i64,
        last_start: i64,
    },
}

fn plan(pages: &[Page], from: i64, to: i64, resolution: i64, parts: &mut Vec<Part>) {
    for page in pages.iter().filter(|page| page.first <= to && page.last_end >= from) {
        match (page.number.filter(|_| page.resolution() <= resolution), parts.last_mut()) {
            (Some(number), _) => parts.push(Part::Page(number)),
            _ if !page.children.is_empty() => plan(&page.children, from, to, resolution, parts),
            (_, Some(Part::Events { last_start, .. })) => *last_start = page.last_start,
            _ => parts.push(Part::Events { first: page.first, last_start: page.last_start }),
        }
    }
}
