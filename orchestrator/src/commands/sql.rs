//! `rankscope sql`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use rankscope_report::{Align, Table, printable};
use rankscope_trace::sql::{Database, ValueRef};
use serde_json::Value;

use crate::assemble;

/// On a terminal, rows are lined up this many at a time.
const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(
    after_help = "Tables: events, messages, collectives, samples, stacks, sites, steps, ranks, nodes, gpus, \
    gpu_readings, rank_readings, node_readings, communicators, pending"
)]
pub struct Arguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// One SQLite query
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

pub fn execute(Arguments { run, query, json }: Arguments) -> Result<()> {
    let timeline = assemble::current(&run)?;
    let database = Database::open(&timeline.path)?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    match (json, std::io::stdout().is_terminal()) {
        (true, _) => as_json(&database, &query, &mut out)?,
        (_, true) => as_table(&database, &query, &mut out)?,
        (_, false) => with_tabs(&database, &query, &mut out)?,
    }
    Ok(out.flush()?)
}

fn as_json(database: &Database, query: &str, out: &mut impl Write) -> Result<()> {
    let mut before = "[\n";
    database.query(query, |names, values| {
        let mut object = serde_json::Map::new();
        for (name, &value) in names.iter().zip(values) {
            // A join can give two columns one name, and neither may hide the other.
            let mut keys =
                std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}:{number}")));
            object.insert(keys.find(|key| !object.contains_key(key)).unwrap_or_default(), to_json(value));
        }
        Ok(write!(out, "{}{}", std::mem::replace(&mut before, ",\n"), Value::Object(object))?)
    })?;
    Ok(writeln!(out, "{}", if before == "[\n" { "[]" } else { "\n]" })?)
}

fn with_tabs(database: &Database, query: &str, out: &mut impl Write) -> Result<()> {
    let line = |cells: &[String]| cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t");
    let mut has_rows = false;
    let names = database.query(query, |names, values| {
        if !std::mem::replace(&mut has_rows, true) {
            writeln!(out, "{}", line(names))?;
        }
        Ok(writeln!(out, "{}", line(&values.iter().map(|&value| to_text(value)).collect::<Vec<_>>()))?)
    })?;
    if has_rows { Ok(()) } else { Ok(writeln!(out, "{}", line(&names))?) }
}

fn as_table(database: &Database, query: &str, out: &mut impl Write) -> Result<()> {
    let (mut page, mut rows): (Option<Table>, _) = (None, 0);
    database.query(query, |names, values| {
        let align =
            |value: &ValueRef| if matches!(value, ValueRef::Text(_)) { Align::Left } else { Align::Right };
        let new = || Table::new(names.iter().map(String::as_str).zip(values.iter().map(align)));
        page.get_or_insert_with(new).add(values.iter().map(|&value| to_text(value)));
        rows += 1;
        Ok(page.take_if(|_| rows % PAGE == 0).map_or(Ok(()), |full| write!(out, "{}", full.render("")))?)
    })?;
    Ok(write!(
        out,
        "{}",
        if rows == 0 { "no rows\n".into() } else { page.map(|it| it.render("")).unwrap_or_default() }
    )?)
}

fn to_json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
    }
}

fn to_text(value: ValueRef) -> String {
    match to_json(value) {
        Value::Null => String::new(),
        Value::String(text) => text,
        number => number.to_string(),
    }
}
