//! Shows a [`Source`] to SQLite as a table.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::vtab::{self, Filters, IndexConstraintOp, IndexInfo, Module, VTab, VTabConnection, VTabCursor};
use rusqlite::{Connection, Error, Result, ffi};

use super::rows::{Current, Scan, Source, Wanted};
use crate::Timeline;

/// The columns of `events` that [`Wanted`] stands for. The other tables share the first one or two.
const STEP_RANK_KIND: [c_int; 3] = [0, 1, 4];

pub fn register(connection: &Connection, source: Source, timeline: Arc<Timeline>) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    connection.create_module(source.name(), &MODULE, Some((source, timeline)))
}

#[repr(C)]
struct Table {
    base: ffi::sqlite3_vtab,
    source: Source,
    timeline: Arc<Timeline>,
}

// SAFETY: `base` is SQLite's, and moves with the connection that owns it.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)` and begins with SQLite's part.
unsafe impl VTab for Table {
    type Aux = (Source, Arc<Timeline>);
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        aux: Option<&Self::Aux>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> Result<(Cow<'static, CStr>, Table)> {
        let (source, timeline) = aux.cloned().ok_or(Error::InvalidQuery)?;
        let schema = CString::new(format!("CREATE TABLE x({})", source.columns()))?;
        Ok((schema.into(), Table { base: Default::default(), source, timeline }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        let usable = match self.source {
            Source::Events => 3,
            Source::Samples | Source::RankReadings => 2,
            Source::GpuReadings | Source::NodeReadings => 0,
            _ => 1,
        };
        let (mut chosen, mut rows) = (0, 1e7);
        for (bit, &column) in STEP_RANK_KIND.iter().enumerate().take(usable) {
            let is_equality = |it: vtab::IndexConstraint| {
                it.is_usable()
                    && it.column() == column
                    && it.operator() == IndexConstraintOp::SQLITE_INDEX_CONSTRAINT_EQ
            };
            if let Some(index) =
                info.constraints().position(is_equality).filter(|&it| info.collation(it) == Ok("BINARY"))
            {
                chosen |= 1 << bit;
                rows /= 2.0;
                info.constraint_usage(index).set_argv_index(c_int::count_ones(chosen) as c_int);
            }
        }
        info.set_idx_num(chosen);
        info.set_estimated_cost(rows);
        info.set_estimated_rows(rows as i64);
        Ok(true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        Ok(Cursor {
            base: Default::default(),
            table: self,
            scan: Box::new(std::iter::empty()),
            current: None,
        })
    }
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    table: &'a Table,
    scan: Scan<'a>,
    current: Option<(i64, Current<'a>)>,
}

// SAFETY: the struct is `repr(C)` and begins with SQLite's part.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, chosen: c_int, _: Option<&CStr>, arguments: &Filters<'_>) -> Result<()> {
        let mut arguments = arguments.iter();
        let [step, rank, kind] =
            [0, 1, 2].map(|bit| if chosen >> bit & 1 == 1 { arguments.next() } else { None });
        let number = |value: Option<ValueRef>| value?.as_i64().ok();
        let kind = kind.and_then(|kind| kind.as_str().ok().map(Into::into));
        let wanted = Wanted { step: number(step), rank: number(rank), kind };
        self.scan = self.table.source.scan(&self.table.timeline, wanted).map_err(module_error)?;
        self.next()
    }

    fn next(&mut self) -> Result<()> {
        self.current = self.scan.next().transpose().map_err(module_error)?;
        Ok(())
    }

    fn eof(&self) -> bool {
        self.current.is_none()
    }

    fn column(&self, context: &mut vtab::Context, index: c_int) -> Result<()> {
        let value = self
            .current
            .as_ref()
            .map_or(ValueRef::Null, |(_, row)| row.column(&self.table.timeline, index as usize));
        context.set_result(value)
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.current.as_ref().map_or(0, |(id, _)| *id))
    }
}

fn module_error(error: anyhow::Error) -> Error {
    Error::ModuleError(format!("{error:#}"))
}
