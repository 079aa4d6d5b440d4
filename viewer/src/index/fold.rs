//! Folds slices that are shorter than a resolution, so that their number depends on the screen's width
//! and not on the run's size. No time is lost or added: a fold knows how much of it is busy.

use super::slice::Slice;

/// Takes slices that come in order of start within each lane. What it gives can be folded again.
pub struct Folder {
    resolution: i64,
    /// By lane: the fold that may still grow, and by how much its name leads the others.
    growing: Vec<Option<(Slice, i64)>>,
    done: Vec<Slice>,
}

impl Folder {
    /// At a resolution of zero nothing is folded.
    pub fn new(resolution: i64) -> Folder {
        Folder { resolution, growing: Vec::new(), done: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, slice: &Slice) {
        let lane = slice.lane.0 as usize;
        if lane >= self.growing.len() {
            self.growing.resize(lane + 1, None);
        }
        let is_short = slice.end - slice.start < self.resolution;
        match &mut self.growing[lane] {
            Some((fold, lead)) if is_short && slice.start - fold.start < self.resolution => {
                // A weighted majority vote, which needs no table of names.
                *lead += if slice.name == fold.name { slice.busy } else { -slice.busy };
                if *lead < 0 {
                    (fold.name, *lead) = (slice.name, -*lead);
                }
                fold.end = fold.end.max(slice.end);
                fold.busy += slice.busy;
                fold.folded += slice.folded + 1;
            }
            growing => {
                self.done.extend(growing.take().map(|(fold, _)| finished(fold)));
                if is_short { *growing = Some((*slice, slice.busy)) } else { self.done.push(*slice) }
            }
        }
    }

    /// In order of start within each lane.
    pub fn finish(mut self) -> Vec<Slice> {
        self.done.extend(self.growing.into_iter().flatten().map(|(fold, _)| finished(fold)));
        self.done
    }
}

/// A fold does not keep what only its first event had.
fn finished(fold: Slice) -> Slice {
    if fold.folded == 0 {
        return fold;
    }
    Slice { folded: fold.folded, busy: fold.busy, ..Slice::plain(fold.lane, fold.name, fold.start, fold.end) }
}

#[cfg(test)]
mod tests {
    use super::super::slice::Lane;
    use super::*;

    #[test]
    fn short_slices_fold_under_the_name_that_takes_most_time_and_long_ones_stay() {
        let mut folder = Folder::new(10);
        for (name, start, end) in [(1, 0, 1), (2, 2, 7), (1, 8, 9), (3, 10, 11), (4, 12, 40), (5, 40, 41)] {
            folder.add(&Slice { tag: Some(7), ..Slice::plain(Lane(4), name, start, end) });
        }
        let found =
            folder.finish().into_iter().map(|it| (it.name, it.start, it.end, it.folded, it.busy, it.tag));
        let whole = |name, start, end| (name, start, end, 0, end - start, Some(7));
        assert_eq!(
            found.collect::<Vec<_>>(),
            [(2, 0, 9, 2, 7, None), whole(3, 10, 11), whole(4, 12, 40), whole(5, 40, 41)]
        );
    }
}
