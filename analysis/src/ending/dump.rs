//! Where the ranks are by Flight Recorder dumps, which have no length of time.

use anyhow::Result;
use rankscope_trace::details::DumpDetails;
use rankscope_trace::timeline::{Outcome, Rank};
use rankscope_trace::{Kind, Timeline};

use super::position::{Position, State};
use super::wait::{Site, Wait};
use super::whereabouts::Whereabouts;

/// Empty unless the run was imported from dumps.
pub fn positions(timeline: &Timeline, ranks: &[Rank]) -> Result<Vec<Position>> {
    let is_imported = timeline.job.outcome == Outcome::Imported;
    let Some(name) = timeline.find_string(DumpDetails::NAME).filter(|_| is_imported) else {
        return Ok(Vec::new());
    };
    let mut positions = Vec::new();
    for rank in ranks {
        for event in timeline.final_events(rank, |track| track.kind == Kind::Range) {
            let (_, event) = event?;
            let details =
                (event.name == name).then(|| timeline.details::<DumpDetails>(event.details)).flatten();
            let Some(DumpDetails { open, .. }) = details else { continue };
            let state = open.as_ref().map_or(State::Outside, |open| {
                let (call, awaited, is_collective) =
                    (open.name.clone(), open.awaited.clone(), open.is_collective);
                // Some messages of a batch may have got through, so it is no deadlock while one peer is free.
                let needs_only_one = !is_collective;
                State::Inside(Wait {
                    call,
                    awaited,
                    is_collective,
                    needs_only_one,
                    site: Site::Dump,
                    ..Wait::default()
                })
            });
            positions.push(Position::untimed(rank, state, Whereabouts::Dumped(open)));
        }
    }
    Ok(positions)
}
