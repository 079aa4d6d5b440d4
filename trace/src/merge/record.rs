//! Stores each step's matches on the aligned clock, and checks that none runs backward.

use anyhow::Result;

use super::alignment::{Alignment, for_each_order, is_inferred};
use super::sweep::StepView;
use crate::matching::{Instance, Match, Moment, Unfinished};
use crate::storage::row_block::Row;
use crate::storage::strings::Strings;
use crate::timeline::derived::{COLLECTIVES, MESSAGES, RowWriter};
use crate::timeline::{Message, Pending, Step};
use crate::{NodeTime, RunTime};

/// Replaces the stored matches. Returns each step's counts, and what it left unfinished.
pub fn all(
    views: &[StepView],
    alignment: &mut Alignment,
    strings: &Strings,
) -> Result<Vec<(Step, Vec<Pending>)>> {
    if let Some(view) = views.first() {
        view.store.connection().execute("DELETE FROM row_blocks", [])?;
    }
    (0..).zip(views).map(|(step, view)| one(step, view, alignment, strings)).collect()
}

fn one(
    step: u32,
    view: &StepView,
    alignment: &mut Alignment,
    strings: &Strings,
) -> Result<(Step, Vec<Pending>)> {
    let clocks = alignment.clocks().to_vec();
    let on_clock = |rank: u32, time: NodeTime| clocks[view.node(rank)].align(time);
    let align = |rank: u32, moment: Moment| on_clock(rank, NodeTime(moment.ns));
    let mut messages = RowWriter::new(&MESSAGES, view.store, step);
    let mut collectives = RowWriter::new(&COLLECTIVES, view.store, step);
    let mut causality_violations = 0;
    let remainder = view.sweep(&clocks, &mut |found| {
        let mut backward = false;
        for_each_order(&found, view, &clocks, |order @ [(from, before), (to, after)]| {
            if on_clock(to, after) < on_clock(from, before) {
                if !is_inferred(&found) {
                    alignment.note_broken(view, order);
                }
                backward = true;
            }
        });
        causality_violations += u64::from(backward);
        match found {
            Match::Collective(_, instance) => collectives.add(collective_row(&instance, align)),
            Match::Message(_, matched) => {
                let (sender, receiver) = (matched.channel.sender, matched.channel.receiver);
                let (sent, received) = (align(sender, matched.sent), align(receiver, matched.received));
                let (tag, communicator) = (matched.channel.tag, matched.channel.communicator);
                messages.add(
                    Message { sender, receiver, tag, bytes: matched.bytes, sent, received, communicator }
                        .to_row(),
                )
            }
        }
    })?;
    messages.flush()?;
    collectives.flush()?;

    let pending = |Unfinished { rank, posted, waiting_for }: Unfinished| Pending {
        step,
        rank,
        request: posted.operation.request,
        role: posted.operation.role,
        name: strings.get(posted.name).into(),
        peer: posted.operation.peer.rank(),
        tag: posted.operation.tag,
        since_ns: align(rank, posted.posting.start),
        waiting_for: waiting_for.map(|ranks| ranks.into_iter().take(Pending::MOST_AWAITED).collect()),
    };
    let (messages, collectives, unmatched) = (messages.written, collectives.written, remainder.unmatched());
    let counts = Step { messages, collectives, unmatched, causality_violations, ..Step::default() };
    Ok((counts, remainder.unfinished().into_iter().map(pending).collect()))
}

fn collective_row(instance: &Instance, align: impl Fn(u32, Moment) -> RunTime) -> Row {
    let enters = || instance.parts.iter().map(|part| (align(part.rank, part.enter), part.rank));
    let (last_enter, last_rank) = enters().max().unwrap_or_default();
    [
        instance.name.0.into(),
        instance.communicator.map_or(-1, |id| id.0.into()),
        instance.parts.len() as i64,
        instance.root.map_or(-1, i64::from),
        instance.bytes.map_or(-1, |bytes| bytes as i64),
        last_rank.into(),
        enters().min().unwrap_or_default().0.0,
        last_enter.0,
        instance.parts.iter().map(|part| align(part.rank, part.leave)).max().unwrap_or_default().0,
        0,
    ]
}
