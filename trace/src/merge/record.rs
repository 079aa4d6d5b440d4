//! Stores each step's matches on the aligned clock, and checks that none runs backward.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::alignment::Alignment;
use super::clues::{Basis, Order, for_each_order};
use super::copy::Source;
use super::matches::Matches;
use super::rank_clocks::{RankClocks, RankNodes};
use super::sweep::{StepView, Swept};
use crate::clock::ClockModel;
use crate::crew::{Crew, Lent, Split, Work};
use crate::matching::{Instance, Match, Moment, Unfinished};
use crate::spill_file::Place;
use crate::storage::columns::MAX_ROWS;
use crate::timeline::derived::{COLLECTIVES, MESSAGES, Row, RowWriter};
use crate::timeline::{Message, Pending, Step};

/// How many blocks of matches a share has.
const SHARE: usize = 8;

/// Puts a step's matches on the aligned clock.
#[derive(Serialize, Deserialize)]
pub struct Aligning<'a> {
    /// By segment.
    matches: Lent<'a, [Matches]>,
    nodes: Lent<'a, RankNodes>,
    /// By node.
    clocks: Vec<ClockModel>,
}

/// What some blocks of matches come to.
#[derive(Default, Serialize, Deserialize)]
pub struct Aligned {
    /// Each with its number of rows.
    messages: Vec<(Vec<u8>, usize)>,
    collectives: Vec<Row>,
    backward: u64,
    backward_by_name: u64,
    broken: Vec<(Basis, Order)>,
}

/// What a step's matches come to.
pub struct Recorded {
    pub counts: Step,
    pub unfinished: Vec<Pending>,
    /// How many collectives that were matched by name run backward. That speaks against the match, and
    /// not against the clocks.
    pub backward_by_name: u64,
}

/// Replaces the stored matches.
pub fn all(
    steps: &[(StepView, Swept)],
    source: &Source,
    alignment: &mut Alignment,
    crew: Crew,
) -> Result<Vec<Recorded>> {
    source.store.connection().execute("DELETE FROM row_blocks", [])?;
    (0..).zip(steps).map(|(step, both)| one(step, both, source, alignment, crew)).collect()
}

fn one(
    step: u32,
    (view, swept): &(StepView, Swept),
    source: &Source,
    alignment: &mut Alignment,
    crew: Crew,
) -> Result<Recorded> {
    let mut messages = RowWriter::new(&MESSAGES, &source.store, step);
    let mut collectives = RowWriter::new(&COLLECTIVES, &source.store, step);
    let (mut causality_violations, mut backward_by_name) = (0, 0);
    let (matches, nodes) = (Lent::Here(&swept.matches[..]), Lent::Here(&view.nodes));
    let aligning = Aligning { matches, nodes, clocks: alignment.clocks().into() };
    crew.for_segments(swept.matches.len()).run(&aligning, &(), |share| {
        share.messages.iter().try_for_each(|(data, rows)| messages.add_block(data, *rows))?;
        share.collectives.into_iter().try_for_each(|row| collectives.add(row))?;
        share.broken.into_iter().for_each(|(basis, order)| alignment.note_broken(&view.nodes, basis, order));
        causality_violations += share.backward;
        backward_by_name += share.backward_by_name;
        Ok(())
    })?;
    collectives.flush()?;

    let mut clocks = RankClocks::new(&view.nodes, alignment.clocks());
    let pending = |&Unfinished { rank, name, operation, since_ns, ref waiting_for }: &Unfinished| Pending {
        step,
        rank,
        request: operation.request,
        role: operation.role,
        name: source.strings.get(name).into(),
        peer: operation.peer.rank(),
        tag: operation.tag,
        since_ns: clocks.align(rank, Moment { ns: since_ns, mark: 0 }),
        waiting_for: waiting_for
            .as_ref()
            .map(|ranks| ranks.iter().copied().take(Pending::MOST_AWAITED).collect()),
    };
    let (messages, collectives, unmatched) = (messages.written, collectives.written, swept.unmatched);
    let counts = Step { messages, collectives, unmatched, causality_violations, ..Step::default() };
    Ok(Recorded { counts, unfinished: swept.unfinished.iter().map(pending).collect(), backward_by_name })
}

impl Aligning<'_> {
    fn blocks(&self) -> impl Iterator<Item = (&Matches, usize)> {
        self.matches.iter().flat_map(|matches| matches.blocks().map(move |block| (matches, block)))
    }
}

impl Work for Aligning<'_> {
    const NAME: &'static str = "align";
    type Database = ();
    type Output = Aligned;

    fn split(&self) -> Split {
        let (shares, at_once) = (self.blocks().count().div_ceil(SHARE), 4 * rayon::current_num_threads());
        Split { shares, at_once, items: (self.matches.len(), "segment") }
    }

    fn work_out(&self, (): &(), share: usize, _: Place) -> Result<Aligned> {
        let (mut aligned, mut clocks) = (Aligned::default(), RankClocks::new(&self.nodes, &self.clocks));
        for (matches, block) in self.blocks().skip(share * SHARE).take(SHARE) {
            align(matches, block, &mut clocks, &mut aligned)?;
        }
        Ok(aligned)
    }
}

fn align(matches: &Matches, block: usize, clocks: &mut RankClocks, aligned: &mut Aligned) -> Result<()> {
    let mut messages = Vec::new();
    matches.read(block, |found| {
        let (basis, mut is_backward) = (Basis::of(found), false);
        for_each_order(found, clocks, |clocks, order @ [(from, before), (to, after)]| {
            if clocks.align(to, after) < clocks.align(from, before) {
                aligned.broken.push((basis, order));
                is_backward = true;
            }
        });
        let count = if basis == Basis::Names { &mut aligned.backward_by_name } else { &mut aligned.backward };
        *count += u64::from(is_backward);
        match found {
            Match::Collective(_, instance) => aligned.collectives.push(collective_row(instance, clocks)),
            Match::Message(_, matched) => {
                let (sender, receiver) = (matched.channel.sender, matched.channel.receiver);
                let (sent, received) =
                    (clocks.align(sender, matched.sent), clocks.align(receiver, matched.received));
                let (tag, communicator) = (matched.channel.tag, matched.channel.communicator);
                let message =
                    Message { sender, receiver, tag, bytes: matched.bytes, sent, received, communicator };
                messages.push(message.to_row());
            }
        }
    })?;
    for rows in messages.chunks(MAX_ROWS) {
        aligned.messages.push((MESSAGES.encode(rows)?, rows.len()));
    }
    Ok(())
}

fn collective_row(instance: &Instance, clocks: &mut RankClocks) -> Row {
    let (mut first_enter, mut last_in, mut last_leave) = (i64::MAX, (i64::MIN, 0), i64::MIN);
    for part in &instance.parts {
        let enter = clocks.align(part.rank, part.enter).0;
        (first_enter, last_in) = (first_enter.min(enter), last_in.max((enter, part.rank)));
        last_leave = last_leave.max(clocks.align(part.rank, part.leave).0);
    }
    [
        instance.name.0.into(),
        instance.communicator.map_or(-1, |id| id.0.into()),
        instance.parts.len() as i64,
        instance.root.map_or(-1, i64::from),
        instance.bytes.map_or(-1, |bytes| bytes as i64),
        last_in.1.into(),
        first_enter,
        last_in.0,
        last_leave,
        0,
    ]
}
