//! All that is read from one rank alone. This part of the analysis can be spread over any number of
//! threads, or of processes.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Event, Kind, Timeline};
use serde::{Deserialize, Serialize};

use crate::measure::gpu::{self, GpuSums};
use crate::measure::rank_time::{self, Times};
use crate::measure::window::Window;

#[derive(Serialize, Deserialize)]
pub struct RankFigures {
    pub times: Times,
    pub gpus: GpuSums,
}

impl RankFigures {
    /// GPU figures are gathered only if `has_gpus` says that any rank of the step used one.
    pub fn of(timeline: &Timeline, rank: &Rank, window: &Window, has_gpus: bool) -> Result<RankFigures> {
        let (mut times, mut gpus) =
            (rank_time::Pass::new(timeline, rank, window)?, gpu::Pass::new(timeline, rank, window));
        let is_wanted = |kind: Kind| match kind {
            Kind::Range | Kind::CudaApi => has_gpus,
            kind => kind.is_message_passing() || kind.is_on_gpu(),
        };
        let mut events = timeline.cursor(rank, |track| is_wanted(track.kind));
        let (mut event, mut words) = (Event::default(), Vocabulary::new(timeline));
        while let Some(track) = events.read(&mut event)? {
            times.add(&track, &event, &mut words);
            if has_gpus {
                gpus.add(&track, &event, &mut words);
            }
        }
        Ok(RankFigures { times: times.finish()?, gpus: gpus.finish() })
    }
}
