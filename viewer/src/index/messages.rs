//! The messages that a rank received, for their arrows. The timeline keeps them in no order.

use anyhow::Result;
use rankscope_trace::index_file::{IndexFile, Sorter};

use super::{Index, Key, Request};

/// Start, end, sender, and bytes or −1.
pub type MessageRow = [i64; 4];

impl Index {
    /// Each request's messages, in order, from one pass over them all. `None` where there are too many.
    pub(super) fn messages_of(&self, requests: &[Request]) -> Result<Vec<Option<Vec<MessageRow>>>> {
        let mut found: Vec<_> = requests.iter().map(|it| (it.most_messages > 0).then(Vec::new)).collect();
        let mut by_place = vec![Vec::new(); self.ranks().len()];
        requests.iter().enumerate().for_each(|(nth, request)| by_place[request.place].push(nth));
        if found.iter().any(Option::is_some) {
            self.each_message(|place, row| {
                for &nth in &by_place[place] {
                    let Request { from, to, most_messages, .. } = requests[nth];
                    if row[0] <= to && row[1] >= from {
                        found[nth].take_if(|rows| rows.len() == most_messages);
                        found[nth].iter_mut().for_each(|rows| rows.push(row));
                    }
                }
                Ok(())
            })?;
        }
        found.iter_mut().flatten().for_each(|rows| rows.sort_unstable());
        Ok(found)
    }

    /// Files every message under its receiver.
    pub(super) fn file_messages(&self, file: &IndexFile) -> Result<()> {
        let (mut sorter, ranks) = (Sorter::new(file), self.ranks());
        self.each_message(|place, row| sorter.add(Key::Messages.of(&ranks[place]), row))?;
        sorter.flush()
    }

    /// Visits each with its receiver's place.
    fn each_message(&self, mut visit: impl FnMut(usize, MessageRow) -> Result<()>) -> Result<()> {
        let (Some(step), ranks) = (self.overview.step, self.ranks()) else { return Ok(()) };
        for message in self.timeline.messages(step)? {
            let message = message?;
            let Some(place) = super::build::place(ranks, message.receiver) else { continue };
            let bytes = message.bytes.map_or(-1, |it| it as i64);
            visit(place, [message.sent.0, message.received.0, message.sender.into(), bytes])?;
        }
        Ok(())
    }
}
