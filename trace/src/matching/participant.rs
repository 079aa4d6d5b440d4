//! What the matching must know about a rank before it reads its events.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Library;
use crate::{Kind, Loss, Skip, Track};

/// A captured rank. Times are on the clock of its [`Moment`](super::Moment)s.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Participant {
    /// Its world rank.
    pub rank: u32,
    has_mpi: bool,
    /// How many GPUs run its kernels.
    pub(super) gpus: usize,
    /// The GPU of each of its tracks.
    pub(super) devices: Vec<Option<u32>>,
    /// By library. Operations match by their order, which is unknown after a gap that has no count.
    trusted_until: [Option<i64>; 2],
    /// The counts of the other gaps, with the next one last.
    pub(super) skips: Vec<Skip<i64>>,
    /// Whether its GPU work was recorded only from some moment on.
    joins_late: bool,
    /// NCCL kernels that start before this are left out.
    nccl_from: Option<i64>,
    /// What starts before the first or after the second is another segment's to match.
    segment: (Option<i64>, Option<i64>),
}

impl Participant {
    /// `gaps` has the start and the cause of each, and `detail_end` is when the size budget was spent.
    pub fn new(
        rank: u32,
        has_mpi: bool,
        tracks: &[Track],
        (gaps, mut skips): (impl Iterator<Item = (i64, Loss)> + Clone, Vec<Skip<i64>>),
        detail_end: Option<i64>,
    ) -> Participant {
        skips.sort_by_key(|skip| std::cmp::Reverse(skip.start));
        let first = |library: Library, counts: fn(Loss) -> bool| {
            let is_counted = |start: i64| {
                let skip = skips.binary_search_by(|skip| start.cmp(&skip.start)).map(|place| &skips[place]);
                skip.is_ok_and(|skip| library == Library::Mpi || skip.spares_gpus)
            };
            let breaks_order = |&(start, cause): &(i64, Loss)| {
                counts(cause) && cause != Loss::Thinned && !(cause == Loss::Overflow && is_counted(start))
            };
            gaps.clone().filter(breaks_order).map(|(start, _)| start).chain(detail_end).min()
        };
        let gpus: BTreeSet<_> =
            tracks.iter().filter(|it| it.kind == Kind::Kernel).map(|it| it.device).collect();
        Participant {
            rank,
            has_mpi: has_mpi || tracks.iter().any(|track| track.kind == Kind::Gloo),
            gpus: gpus.len(),
            devices: tracks.iter().map(|track| track.device).collect(),
            trusted_until: [
                first(Library::Mpi, |cause| !cause.is_of_gpu() && !cause.keeps_order()),
                first(Library::Nccl, |cause| !cause.is_pause() && !cause.keeps_order()),
            ],
            joins_late: gaps.clone().any(|(_, cause)| cause == Loss::Uncaptured),
            nccl_from: None,
            segment: (None, None),
            skips,
        }
    }

    /// The same for only the calls and kernels that start from one moment to another.
    pub fn within(&self, first: Option<i64>, last: Option<i64>) -> Participant {
        let whole = Participant { segment: (first, last), ..self.clone() };
        // No cut comes after a gap, so what is lost is the last segment's.
        if last.is_some() {
            Participant { trusted_until: [None; 2], skips: Vec::new(), ..whole }
        } else {
            whole
        }
    }

    /// Whether it may have operations of a library.
    pub fn uses(&self, library: Library) -> bool {
        if library == Library::Mpi { self.has_mpi } else { self.gpus > 0 }
    }

    #[inline]
    pub(super) fn has_lost_count(&self, library: Library, ns: i64) -> bool {
        self.trusted_until[library as usize].is_some_and(|until| ns >= until)
    }

    #[inline]
    pub(super) fn is_matched(&self, library: Library, ns: i64) -> bool {
        let (first, last) = self.segment;
        (library == Library::Mpi || self.nccl_from.is_none_or(|from| ns >= from))
            && first.is_none_or(|first| ns >= first)
            && last.is_none_or(|last| ns <= last)
    }
}

/// Ranks that open a capture window by the clock catch different collectives first. This makes them
/// all begin with the first that every one has, which it knows by its ending at the same time on all.
///
/// `kernels` gives, for a place in `participants`, the kernels that nobody leaves before everybody has
/// entered: each one's start on the participant's clock, and its end on the aligned one.
pub fn start_together<Kernels: Iterator<Item = Result<(i64, i64)>>>(
    participants: &mut [Participant],
    kernels: impl Fn(usize) -> Kernels,
) -> Result<()> {
    if !participants.iter().any(|participant| participant.joins_late) {
        return Ok(());
    }
    let mut common_end = None;
    for place in 0..participants.len() {
        common_end = common_end.max(kernels(place).next().transpose()?.map(|(_, end)| end));
    }
    let Some(common_end) = common_end else { return Ok(()) };
    for (place, participant) in participants.iter_mut().enumerate() {
        let mut nearest = i64::MAX;
        for kernel in kernels(place) {
            let (start, end) = kernel?;
            if (end - common_end).abs() < nearest {
                (nearest, participant.nccl_from) = ((end - common_end).abs(), Some(start));
            }
            if end >= common_end {
                break;
            }
        }
    }
    Ok(())
}
