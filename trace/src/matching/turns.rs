//! Keeps the readers of many ranks abreast.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use crate::RunTime;

/// How many events each of so many readers should take in a turn. In longer ones it finds more of its
/// state in the cache, and more is in flight.
pub fn turn_length(readers: usize) -> usize {
    if readers > 1 << 15 { 8 } else { ((1 << 18) / readers.max(1)).clamp(32, 256) }
}

/// Gives turns to `count` readers until all have ended. `turn` gets a reader, and a time that none is
/// behind. It returns how far that reader got, or `None` at its end.
///
/// All that are within a turn's reach of the last go in one round, by number. Ranks mostly talk to those
/// with a number near their own, whose state is then still in the processor's cache.
pub fn take_turns(
    count: usize,
    mut turn: impl FnMut(usize, RunTime) -> Result<Option<RunTime>>,
) -> Result<()> {
    let mut waiting: BinaryHeap<_> = (0..count).map(|reader| Reverse((i64::MIN, reader))).collect();
    let (mut round, mut reach_ns) = (Vec::new(), 0);
    while let Some(&Reverse((behind, _))) = waiting.peek() {
        while let Some(&Reverse((ns, reader))) =
            waiting.peek().filter(|&&Reverse((ns, _))| ns <= behind.saturating_add(reach_ns))
        {
            waiting.pop();
            round.push((reader, ns));
        }
        round.sort_unstable();
        reach_ns = i64::MAX;
        for (reader, from) in round.drain(..) {
            let reached = turn(reader, RunTime(behind))?;
            reach_ns = reach_ns.min(reached.and_then(|it| it.0.checked_sub(from)).unwrap_or(0).max(0));
            waiting.extend(reached.map(|it| Reverse((it.0, reader))));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_of_few_events_do_not_run_ahead_of_one_with_many() {
        let (strides, mut reached) = ([1000, 1, 1000, 300], [0; 4]);
        take_turns(4, |reader, behind| {
            assert!(reached.iter().all(|&ns| behind.0 <= ns) && reached[reader] <= reached[1] + 1);
            reached[reader] += strides[reader];
            Ok((reached[reader] < 6000).then_some(RunTime(reached[reader])))
        })
        .unwrap();
        assert_eq!(reached, [6000; 4]);
    }
}
