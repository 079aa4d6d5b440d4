//! A group of ranks that takes little room at any size, as long as it is regular.

use serde::{Deserialize, Serialize};

type Runs = Vec<(i32, i32, u32)>;

/// The world ranks of a group in the group's order, as runs of (first, stride, count). A negative
/// rank is a process of another launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Runs", into = "Runs")]
pub struct Members {
    runs: Runs,
    /// How many members there are up to the end of each run.
    ends: Vec<usize>,
}

impl Members {
    /// The most ranks in a step or a group.
    pub const LIMIT: usize = 1 << 24;

    /// The ranks `first..first + count`.
    pub fn range(first: u32, count: u32) -> Members {
        vec![(first as i32, 1, count)].into()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The world rank of a member.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u32> {
        let run = self.ends.partition_point(|&end| end <= index);
        let &(first, stride, count) = self.runs.get(run)?;
        let within = index + count as usize - self.ends[run];
        u32::try_from(i64::from(first) + i64::from(stride) * within as i64).ok()
    }

    /// The world ranks of the members that belong to this launch.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

impl From<Runs> for Members {
    fn from(mut runs: Runs) -> Members {
        let totals = runs.iter().scan(0, |total, &(_, _, count)| {
            *total += count as usize;
            (*total <= Members::LIMIT).then_some(*total)
        });
        let ends: Vec<usize> = totals.collect();
        runs.truncate(ends.len());
        Members { runs, ends }
    }
}

/// `None` is a member whose world rank is not known.
impl FromIterator<Option<u32>> for Members {
    fn from_iter<Ranks: IntoIterator<Item = Option<u32>>>(ranks: Ranks) -> Members {
        let mut runs = Runs::new();
        for rank in ranks.into_iter().map(|rank| rank.and_then(|it| it.try_into().ok()).unwrap_or(-1)) {
            match runs.last_mut() {
                Some((first, stride, count @ 1)) => {
                    (*stride, *count) = (i32::saturating_sub(rank, *first), 2)
                }
                Some((first, stride, count))
                    if i64::from(*first) + i64::from(*stride) * i64::from(*count) == i64::from(rank) =>
                {
                    *count += 1
                }
                _ => runs.push((rank, 1, 1)),
            }
        }
        runs.into()
    }
}

impl From<Members> for Runs {
    fn from(members: Members) -> Runs {
        members.runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_across_runs_and_strangers_have_no_rank() {
        let members = Members::from(vec![(7, -2, 3), (-1, 0, 2), (9, 1, 1)]);
        let ranks: Vec<_> = (0..7).map(|index| members.get(index)).collect();
        assert_eq!(ranks, [Some(7), Some(5), Some(3), None, None, Some(9), None]);
        let collected: Members = ranks.iter().copied().collect();
        assert!((0..7).map(|index| collected.get(index)).eq(ranks));
        assert_eq!((4..9).map(Some).collect::<Members>(), Members::range(4, 5));
    }
}
