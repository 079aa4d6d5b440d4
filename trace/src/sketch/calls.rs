//! Call sites, communicators and folded polls in a sketch.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Stroke, time};
use crate::{Communicator, CommunicatorId, Frame, ProcessInfo, RankWriter};

/// One rank's communicators besides the world, by their members.
pub(super) type Groups = FxHashMap<Vec<u32>, CommunicatorId>;

impl Stroke {
    pub(super) fn write(
        self,
        process: &ProcessInfo,
        writer: &mut RankWriter,
        groups: &mut Groups,
    ) -> Result<()> {
        let mut event = self.event;
        (event.name, event.details) = (writer.intern(&self.name), writer.intern(&self.details));
        event.start.0 = time(process, self.span.0).0 + self.shift_ns.0;
        event.end.0 = time(process, self.span.1).0 + self.shift_ns.1;
        if let Some(line) = self.line {
            event.site = writer.intern(&format!("/home/app+{line:#x}"));
            let frame = writer.frame(Frame::named("main", "/home/app").at("/home/app.c", line));
            writer.set_site(event.site, frame);
        }
        if let Some(members) = self.members {
            if !groups.contains_key(&members) {
                let runs: Vec<_> = members.iter().map(|&rank| (rank as i32, 1, 1)).collect();
                let mut group = Communicator { members: runs.into(), ..Communicator::default() };
                writer.add_communicator(&mut group)?;
                groups.insert(members.clone(), group.id);
            }
            event.operations.iter_mut().for_each(|operation| operation.communicator = groups[&members]);
        }
        writer.add(self.track, event)
    }

    /// It is called from this line of `app.c`.
    pub fn at_line(mut self, line: u32) -> Stroke {
        self.line = Some(line);
        self
    }

    /// Its operations are on the communicator of these ranks.
    pub fn among(mut self, members: &[u32]) -> Stroke {
        self.members = Some(members.into());
        self
    }

    /// Each of its operations moves so many bytes.
    pub fn moving(mut self, bytes: u64) -> Stroke {
        self.event.operations.iter_mut().for_each(|operation| operation.bytes = Some(bytes));
        self
    }

    /// It stands for so many polls.
    pub fn folding(mut self, count: u64) -> Stroke {
        self.event.repeats = count.saturating_sub(1);
        self
    }
}
