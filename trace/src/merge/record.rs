//! Stores each step's matches on the aligned clock, and checks that none runs backward.

use anyhow::Result;
use rayon::prelude::*;

use super::alignment::Alignment;
use super::clues::{Basis, Order, for_each_order};
use super::matches::Matches;
use super::rank_clocks::RankClocks;
use super::sweep::{StepView, Swept};
use crate::matching::{Instance, Match, Unfinished};
use crate::storage::columns::MAX_ROWS;
use crate::storage::strings::Strings;
use crate::timeline::derived::{COLLECTIVES, MESSAGES, Row, RowWriter};
use crate::timeline::{Message, Pending, Step};

/// What a block of matches comes to.
#[derive(Default)]
struct Aligned {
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
    matches: &Matches,
    alignment: &mut Alignment,
    strings: &Strings,
) -> Result<Vec<Recorded>> {
    if let Some((view, _)) = steps.first() {
        view.store.connection().execute("DELETE FROM row_blocks", [])?;
    }
    (0..)
        .zip(steps)
        .map(|(step, (view, swept))| one(step, view, (swept, matches), alignment, strings))
        .collect()
}

fn one(
    step: u32,
    view: &StepView,
    (swept, matches): (&Swept, &Matches),
    alignment: &mut Alignment,
    strings: &Strings,
) -> Result<Recorded> {
    let mut clocks = alignment.of_ranks(&view.nodes);
    let mut messages = RowWriter::new(&MESSAGES, view.store, step);
    let mut collectives = RowWriter::new(&COLLECTIVES, view.store, step);
    let (mut causality_violations, mut backward_by_name) = (0, 0);
    for blocks in Vec::from_iter(swept.blocks.clone()).chunks(8 * rayon::current_num_threads()) {
        let aligned = blocks.par_iter().map(|&block| align(matches, block, clocks.clone()));
        for block in aligned.collect::<Result<Vec<_>>>()? {
            block.messages.iter().try_for_each(|(data, rows)| messages.add_block(data, *rows))?;
            block.collectives.into_iter().try_for_each(|row| collectives.add(row))?;
            block
                .broken
                .into_iter()
                .for_each(|(basis, order)| alignment.note_broken(&view.nodes, basis, order));
            causality_violations += block.backward;
            backward_by_name += block.backward_by_name;
        }
    }
    collectives.flush()?;

    let pending = |&Unfinished { rank, posted, ref waiting_for }: &Unfinished| Pending {
        step,
        rank,
        request: posted.operation.request,
        role: posted.operation.role,
        name: strings.get(posted.name).into(),
        peer: posted.operation.peer.rank(),
        tag: posted.operation.tag,
        since_ns: clocks.align(rank, posted.posting.start),
        waiting_for: waiting_for
            .as_ref()
            .map(|ranks| ranks.iter().copied().take(Pending::MOST_AWAITED).collect()),
    };
    let (messages, collectives, unmatched) = (messages.written, collectives.written, swept.unmatched);
    let counts = Step { messages, collectives, unmatched, causality_violations, ..Step::default() };
    Ok(Recorded { counts, unfinished: swept.unfinished.iter().map(pending).collect(), backward_by_name })
}

fn align(matches: &Matches, block: usize, mut clocks: RankClocks) -> Result<Aligned> {
    let (mut aligned, mut messages) = (Aligned::default(), Vec::new());
    matches.read(block, |found| {
        let (basis, mut is_backward) = (Basis::of(found), false);
        for_each_order(found, &mut clocks, |clocks, order @ [(from, before), (to, after)]| {
            if clocks.align(to, after) < clocks.align(from, before) {
                aligned.broken.push((basis, order));
                is_backward = true;
            }
        });
        let count = if basis == Basis::Names { &mut aligned.backward_by_name } else { &mut aligned.backward };
        *count += u64::from(is_backward);
        match found {
            Match::Collective(_, instance) => aligned.collectives.push(collective_row(instance, &mut clocks)),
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
    let encode = |rows: &[Row]| Ok((MESSAGES.encode(rows)?, rows.len()));
    Ok(Aligned { messages: messages.chunks(MAX_ROWS).map(encode).collect::<Result<_>>()?, ..aligned })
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
