//! The matches of a segment on the nodes' own clocks, kept until it is known how to align them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::matching::{Channel, Instance, Library, Match, Matched, Moment, Part};
use crate::spill_file::{ColumnWriter, Place, SpillFile};
use crate::{CommunicatorId, Role, StringId};

const WHAT: usize = 0;
const RANK: usize = 1;
const RECEIVER: usize = 2;
const ENVELOPE: usize = 3;
const BYTES: usize = 4;
const ENTER: usize = 5;
const LEAVE: usize = 6;
const COLUMNS: usize = 7;

/// Messages and parts of collectives in a block.
const BLOCK: usize = 1 << 16;

/// Of a message it keeps the channel, the size, and when it was sent and received.
#[derive(Serialize, Deserialize)]
pub struct Matches {
    spill_file: SpillFile<COLUMNS>,
    /// World ranks are below this.
    ranks: usize,
}

pub struct MatchWriter {
    matches: Matches,
    columns: ColumnWriter<COLUMNS>,
    rows: usize,
    weight: usize,
    previous: Previous,
}

/// What values are stored relative to, within a block.
struct Previous {
    rank: u32,
    /// By world rank, for [`ENTER`] and [`LEAVE`].
    times: Vec<[i64; 2]>,
}

impl Previous {
    fn new(ranks: usize) -> Previous {
        Previous { rank: 0, times: vec![[0; 2]; ranks] }
    }
}

impl MatchWriter {
    /// For world ranks below `ranks`.
    pub fn new(ranks: usize, place: Place) -> Result<MatchWriter> {
        let (matches, (columns, rows, weight)) =
            (Matches { spill_file: SpillFile::new(place)?, ranks }, Default::default());
        Ok(MatchWriter { matches, columns, rows, weight, previous: Previous::new(ranks) })
    }

    pub fn add(&mut self, found: &Match) -> Result<()> {
        let optional = |value: Option<u64>| value.map_or(0, |value| value.saturating_add(1));
        match found {
            Match::Message(library, Matched { channel, bytes, sent, received, .. }) => {
                self.columns.put(WHAT, *library as u64);
                self.columns.put_signed(RECEIVER, i64::from(channel.receiver) - i64::from(channel.sender));
                self.columns.put(ENVELOPE, channel.communicator.0.into());
                self.columns.put(ENVELOPE, channel.tag.into());
                self.columns.put(BYTES, optional(*bytes));
                self.add_ends((channel.sender, *sent), (channel.receiver, *received));
            }
            Match::Collective(library, instance) => {
                let Instance { name, communicator, role, root, ref parts, .. } = *instance;
                self.columns.put(WHAT, (parts.len() as u64) << 1 | *library as u64);
                let communicator = optional(communicator.map(|id| id.0.into()));
                for value in [name.0.into(), communicator, role as u64, optional(root.map(u64::from))] {
                    self.columns.put(ENVELOPE, value);
                }
                self.columns.put(BYTES, optional(instance.bytes));
                parts.iter().for_each(|part| self.add_ends((part.rank, part.enter), (part.rank, part.leave)));
            }
        }
        self.rows += 1;
        if self.weight >= BLOCK { self.flush() } else { Ok(()) }
    }

    #[inline(always)]
    fn add_ends(&mut self, enter: (u32, Moment), leave: (u32, Moment)) {
        let previous = std::mem::replace(&mut self.previous.rank, enter.0);
        self.columns.put_signed(RANK, i64::from(enter.0) - i64::from(previous));
        for (column, (rank, moment)) in [(ENTER, enter), (LEAVE, leave)] {
            let previous = &mut self.previous.times[rank as usize][column - ENTER];
            self.columns.put_signed(column, moment.ns - std::mem::replace(previous, moment.ns));
        }
        self.weight += 1;
    }

    fn flush(&mut self) -> Result<()> {
        (self.weight, self.previous) = (0, Previous::new(self.matches.ranks));
        self.matches.spill_file.push(&mut self.columns, std::mem::take(&mut self.rows))
    }

    pub fn finish(mut self) -> Result<Matches> {
        self.flush().map(|()| self.matches)
    }
}

impl Matches {
    pub fn blocks(&self) -> std::ops::Range<usize> {
        self.spill_file.blocks()
    }

    /// Visits those of a block, in the order in which they were added.
    pub fn read(&self, block: usize, mut visit: impl FnMut(&Match)) -> Result<()> {
        let (mut columns, mut previous) = (self.spill_file.read(block)?, Previous::new(self.ranks));
        let mut ends = |columns: &mut crate::spill_file::ColumnReader<COLUMNS>, offset: i64| {
            previous.rank = (i64::from(previous.rank) + columns.take_signed(RANK)) as u32;
            [(ENTER, previous.rank), (LEAVE, (i64::from(previous.rank) + offset) as u32)].map(
                |(column, rank)| {
                    let time = &mut previous.times[rank as usize][column - ENTER];
                    *time += columns.take_signed(column);
                    (rank, Moment { ns: *time, mark: 0 })
                },
            )
        };
        for _ in 0..columns.rows {
            let (what, bytes) = (columns.take(WHAT), columns.take(BYTES).checked_sub(1));
            let (library, size) = ([Library::Mpi, Library::Nccl][what as usize & 1], what as usize >> 1);
            if size == 0 {
                let offset = columns.take_signed(RECEIVER);
                let [(sender, sent), (receiver, received)] = ends(&mut columns, offset);
                let (communicator, tag) = (columns.take(ENVELOPE) as u32, columns.take(ENVELOPE) as u32);
                let channel = Channel { communicator: CommunicatorId(communicator), sender, receiver, tag };
                let (request, probed, posted) = Default::default();
                visit(&Match::Message(
                    library,
                    Matched { channel, bytes, sent, request, probed, posted, received },
                ));
                continue;
            }
            let [name, communicator, role, root] = [(); 4].map(|()| columns.take(ENVELOPE) as u32);
            let part = |_| {
                let [(rank, enter), (_, leave)] = ends(&mut columns, 0);
                Part { rank, enter, leave }
            };
            let instance = Instance {
                name: StringId(name),
                details: StringId(0),
                communicator: communicator.checked_sub(1).map(CommunicatorId),
                size,
                role: Role::ALL[role as usize],
                root: root.checked_sub(1),
                bytes,
                parts: (0..size).map(part).collect(),
                left: size,
            };
            visit(&Match::Collective(library, instance));
        }
        Ok(())
    }
}
