//! Call sites, communicators and folded polls in a sketch.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Stroke;
use crate::{Communicator, CommunicatorId, Event, Frame, NodeTime, RankWriter};

/// What a call has beyond its name, times and operations.
#[derive(Clone, Default)]
pub(super) struct Extra {
    line: Option<u32>,
    members: Option<Vec<u32>>,
    repeats: u64,
}

/// One rank's communicators besides the world, by their members.
pub(super) type Groups = FxHashMap<Vec<u32>, CommunicatorId>;

impl Extra {
    pub(super) fn add_to(
        self,
        event: &mut Event<NodeTime>,
        writer: &mut RankWriter,
        groups: &mut Groups,
    ) -> Result<()> {
        event.repeats = self.repeats;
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
        Ok(())
    }
}

impl Stroke {
    /// It is called from this line of `app.c`.
    pub fn at_line(mut self, line: u32) -> Stroke {
        self.call.line = Some(line);
        self
    }

    /// Its operations are on the communicator of these ranks.
    pub fn among(mut self, members: &[u32]) -> Stroke {
        self.call.members = Some(members.into());
        self
    }

    /// Each of its operations moves so many bytes.
    pub fn moving(mut self, bytes: u64) -> Stroke {
        self.operations.iter_mut().for_each(|operation| operation.bytes = Some(bytes));
        self
    }

    /// It stands for so many polls.
    pub fn folding(mut self, count: u64) -> Stroke {
        self.call.repeats = count.saturating_sub(1);
        self
    }
}
