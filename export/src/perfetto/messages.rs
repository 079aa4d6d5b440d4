//! Arrows from the call that sends a message to the one that completes its receive.
//!
//! A trace is written rank by rank, so each message's two ends are first filed by rank, on disk.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::index_file::{IndexFile, Rows, Sorter};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Phase, Role, RunTime, Timeline};
use rustc_hash::FxHashMap;

/// Launches count their arrows up from one. A number past 2⁵³ would lose digits in JavaScript.
const FIRST_ID: i64 = 1 << 48;

/// The time of an end, twice, and the arrow's number.
type End = [i64; 3];

/// The messages whose ends both lie in the chosen ranks and time.
pub struct Messages(IndexFile);

impl Messages {
    pub fn file(timeline: &Timeline, ranks: &[&Rank], from: RunTime, to: RunTime) -> Result<Messages> {
        let (mut file, mut id) = (IndexFile::temporary()?, FIRST_ID);
        // An export that is interrupted must not leave this behind.
        file.forget_name();
        let mut ends = Sorter::<3>::new(&file);
        for ranks in ranks.chunk_by(|a, b| a.step == b.step) {
            let keys: FxHashMap<u32, i64> = ranks.iter().map(|it| (it.rank, key(it))).collect();
            for message in timeline.messages(ranks[0].step)? {
                let message = message?;
                let (sent, received) = (message.sent, message.received);
                let chosen = keys.get(&message.sender).zip(keys.get(&message.receiver));
                // Perfetto drops an arrow that runs backward.
                if let Some((sender, receiver)) =
                    chosen.filter(|_| from <= sent && sent < received && received <= to)
                {
                    id += 1;
                    ends.add(*sender, [sent.0, sent.0, id])?;
                    ends.add(receiver + 1, [received.0, received.0, id])?;
                }
            }
        }
        ends.flush()?;
        Ok(Messages(file))
    }

    pub fn of(&self, rank: &Rank) -> Result<RankMessages<'_>> {
        let ends = |key| {
            let mut rows = self.0.rows(key, RunTime(i64::MIN), RunTime(i64::MAX))?;
            anyhow::Ok(Ends { next: rows.next().transpose()?, rows, near: BTreeMap::new() })
        };
        Ok(RankMessages { sent: ends(key(rank))?, received: ends(key(rank) + 1)? })
    }
}

/// Where a rank's sends are filed. Its receives are under the next key.
fn key(rank: &Rank) -> i64 {
    2 * rank.id as i64
}

/// Is asked about a rank's events in order of start.
pub struct RankMessages<'a> {
    sent: Ends<'a>,
    received: Ends<'a>,
}

impl RankMessages<'_> {
    /// The arrows that leave from an event's start.
    pub fn leaving(&mut self, event: &Event) -> Result<Vec<u64>> {
        let sends = event.operations.iter().any(|it| it.role == Role::Send && it.phase != Phase::Complete);
        if sends { self.sent.take(event.start, event.start) } else { Ok(Vec::new()) }
    }

    /// The arrows that arrive at its end.
    pub fn arriving(&mut self, event: &Event) -> Result<Vec<u64>> {
        let receives = event.operations.iter().any(|it| it.role == Role::Receive && it.phase != Phase::Post);
        if receives { self.received.take(event.start, event.end) } else { Ok(Vec::new()) }
    }
}

struct Ends<'a> {
    rows: Rows<'a, 3>,
    next: Option<End>,
    /// Read and not yet taken. Calls on several threads do not end in the order in which they start.
    near: BTreeMap<i64, Vec<u64>>,
}

impl Ends<'_> {
    /// Those at `time`. No later question is about a time before `now`.
    fn take(&mut self, now: RunTime, time: RunTime) -> Result<Vec<u64>> {
        while let Some([at, _, id]) = self.next.filter(|end| end[0] <= time.0) {
            self.near.entry(at).or_default().push(id as u64);
            self.next = self.rows.next().transpose()?;
        }
        while let Some(past) = self.near.first_entry().filter(|it| *it.key() < now.0) {
            past.remove();
        }
        Ok(self.near.remove(&time.0).unwrap_or_default())
    }
}
