//! The large tables that the merge derives: matched messages and collectives, on the aligned clock, and cuts.

use anyhow::Result;

use super::EventStore;
use super::events::each;
use crate::storage::columns::{ColumnReader, ColumnWriter, MAX_ROWS};
use crate::{CommunicatorId, RunTime, StringId};

/// The most columns in such a table.
const WIDTH: usize = 10;

pub(crate) type Row = [i64; WIDTH];

/// What a column's values are stored relative to.
pub(crate) enum Base {
    Zero,
    PreviousRow,
    /// An earlier column of the same row.
    Column(usize),
}

impl Base {
    fn value(&self, column: usize, row: &Row, previous: &Row) -> i64 {
        match *self {
            Base::Zero => 0,
            Base::PreviousRow => previous[column],
            Base::Column(earlier) => row[earlier],
        }
    }
}

/// How a column's integers are shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shown {
    Number,
    /// A negative one is null.
    Optional,
    String,
}

pub(crate) struct Derived {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Shown, Base)],
}

pub(crate) static MESSAGES: Derived = Derived {
    name: "messages",
    columns: &[
        ("sender", Shown::Number, Base::PreviousRow),
        ("receiver", Shown::Number, Base::Column(0)),
        ("tag", Shown::Number, Base::Zero),
        ("bytes", Shown::Optional, Base::Zero),
        ("send_ns", Shown::Number, Base::PreviousRow),
        ("recv_ns", Shown::Number, Base::Column(4)),
        ("communicator", Shown::Number, Base::Zero),
    ],
};

pub(crate) static COLLECTIVES: Derived = Derived {
    name: "collectives",
    columns: &[
        ("name", Shown::String, Base::Zero),
        ("communicator", Shown::Optional, Base::Zero),
        ("ranks", Shown::Number, Base::Zero),
        ("root", Shown::Optional, Base::Zero),
        ("bytes", Shown::Optional, Base::Zero),
        ("last_rank", Shown::Number, Base::Zero),
        ("first_enter_ns", Shown::Number, Base::PreviousRow),
        ("last_enter_ns", Shown::Number, Base::Column(6)),
        ("last_leave_ns", Shown::Number, Base::Column(7)),
    ],
};

/// Each cut's seams in order of rank, on the nodes' own clocks.
pub(crate) static CUTS: Derived = Derived {
    name: "cuts",
    columns: &[
        ("enter_ns", Shown::Number, Base::PreviousRow),
        ("leave_ns", Shown::Number, Base::Column(0)),
        ("from_ns", Shown::Number, Base::Column(0)),
        ("until_ns", Shown::Number, Base::Column(1)),
    ],
};

/// A send and the receive that took it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// A world rank.
    pub sender: u32,
    /// A world rank.
    pub receiver: u32,
    /// Its tag.
    pub tag: u32,
    /// Its size.
    pub bytes: Option<u64>,
    /// The start of the call that sent it.
    pub sent: RunTime,
    /// The end of the call that completed its receive.
    pub received: RunTime,
    /// Where it travelled.
    pub communicator: CommunicatorId,
}

/// A collective of more than one captured rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collective {
    /// Its call or kernel.
    pub name: StringId,
    /// Where it happened; `None` if it was inferred from the names of kernels.
    pub communicator: Option<CommunicatorId>,
    /// How many captured members took part.
    pub ranks: u32,
    /// The most that any of them moved.
    pub bytes: Option<u64>,
    /// When the first entered.
    pub first_enter: RunTime,
    /// When the last left.
    pub last_leave: RunTime,
}

impl Collective {
    pub(crate) fn from_row(
        &[name, communicator, ranks, _, bytes, _, first_enter, _, last_leave, _]: &Row,
    ) -> Collective {
        Collective {
            name: StringId(name as u32),
            communicator: communicator.try_into().ok().map(CommunicatorId),
            ranks: ranks as u32,
            bytes: bytes.try_into().ok(),
            first_enter: RunTime(first_enter),
            last_leave: RunTime(last_leave),
        }
    }
}

impl Message {
    pub(crate) fn to_row(self) -> Row {
        let bytes = self.bytes.map_or(-1, |bytes| bytes as i64);
        let [sender, receiver, tag, communicator] =
            [self.sender, self.receiver, self.tag, self.communicator.0].map(i64::from);
        [sender, receiver, tag, bytes, self.sent.0, self.received.0, communicator, 0, 0, 0]
    }

    pub(crate) fn from_row(
        &[sender, receiver, tag, bytes, sent, received, communicator, ..]: &Row,
    ) -> Message {
        Message {
            sender: sender as u32,
            receiver: receiver as u32,
            tag: tag as u32,
            bytes: bytes.try_into().ok(),
            sent: RunTime(sent),
            received: RunTime(received),
            communicator: CommunicatorId(communicator as u32),
        }
    }
}

impl Derived {
    pub fn encode(&self, rows: &[Row]) -> Result<Vec<u8>> {
        let (mut out, mut previous) = (ColumnWriter::<WIDTH>::new(), &[0; WIDTH]);
        for row in rows {
            for (column, (_, _, base)) in self.columns.iter().enumerate() {
                out.put_signed(column, row[column].wrapping_sub(base.value(column, row, previous)));
            }
            previous = row;
        }
        out.finish(rows.len())
    }

    fn decode(&self, block: &[u8]) -> Result<Vec<Row>> {
        let (mut columns, mut previous) = (ColumnReader::<WIDTH>::new(block)?, [0; WIDTH]);
        let rows = (0..columns.rows).map(|_| {
            let mut row = [0; WIDTH];
            for (column, (_, _, base)) in self.columns.iter().enumerate() {
                row[column] = columns.take_signed(column).wrapping_add(base.value(column, &row, &previous));
            }
            previous = row;
            row
        });
        Ok(rows.collect())
    }

    /// The rows of one step or of all, each with its step.
    pub fn rows(
        &'static self,
        store: EventStore,
        step: Option<u32>,
    ) -> Result<impl Iterator<Item = Result<(u32, Row)>>> {
        let sql =
            "SELECT rowid, step FROM row_blocks WHERE name = ? AND step = coalesce(?, step) ORDER BY rowid";
        let blocks: Vec<(i64, u32)> = (store.connection().prepare(sql)?)
            .query_map((self.name, step), |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        Ok(blocks.into_iter().flat_map(move |(block, step)| {
            let rows = store.data("row_blocks", block).and_then(|data| self.decode(&data));
            each(rows).map(move |row| Ok((step, row?)))
        }))
    }
}

/// Appends to one step's part of a table.
pub(crate) struct RowWriter<'a> {
    table: &'a Derived,
    store: &'a EventStore,
    step: u32,
    rows: Vec<Row>,
    pub written: u64,
}

impl<'a> RowWriter<'a> {
    pub fn new(table: &'a Derived, store: &'a EventStore, step: u32) -> RowWriter<'a> {
        RowWriter { table, store, step, rows: Vec::new(), written: 0 }
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() == MAX_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.add_block(&self.table.encode(&self.rows)?, self.rows.len())?;
            self.rows.clear();
        }
        Ok(())
    }

    /// Adds what [`Derived::encode`] made of so many rows.
    pub fn add_block(&mut self, data: &[u8], rows: usize) -> Result<()> {
        let row = (self.table.name, self.step, data);
        self.store.connection().prepare_cached("INSERT INTO row_blocks VALUES (?, ?, ?)")?.execute(row)?;
        self.written += rows as u64;
        Ok(())
    }
}
