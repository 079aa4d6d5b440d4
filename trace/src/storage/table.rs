//! Plain tables as structs, with a column for each field. A list or a map goes in a column that is
//! declared `JSON_TEXT`, and a flag in one that is declared `BOOLEAN`.

use anyhow::{Context, Result, bail};
use rusqlite::types::{FromSql, FromSqlResult, Value as Sql, ValueRef};
use rusqlite::{Connection, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::NodeTime;

impl FromSql for NodeTime {
    fn column_result(value: ValueRef) -> FromSqlResult<NodeTime> {
        Ok(NodeTime::from_ns(value.as_i64()? as u64))
    }
}

pub fn for_each_row(
    connection: &Connection,
    sql: &str,
    mut visit: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    connection.prepare(sql)?.query_and_then([], |row| visit(row))?.collect()
}

pub fn write<T: Serialize>(
    connection: &Connection,
    table: &str,
    rows: impl IntoIterator<Item = T>,
) -> Result<()> {
    for row in rows {
        let fields = fields(&row)?;
        let names: Vec<&str> = fields.keys().map(String::as_str).collect();
        let sql = format!(
            "INSERT INTO {table} (\"{}\") VALUES ({})",
            names.join("\", \""),
            vec!["?"; names.len()].join(", ")
        );
        let values = fields.values().map(|value| match value {
            Value::Null => Sql::Null,
            Value::Bool(flag) => Sql::Integer((*flag).into()),
            Value::Number(number) if number.is_f64() => number.as_f64().into(),
            Value::Number(number) => Sql::Integer(number.as_i64().unwrap_or(i64::MAX)),
            Value::String(text) => Sql::Text(text.clone()),
            nested => Sql::Text(nested.to_string()),
        });
        connection.prepare_cached(&sql)?.execute(rusqlite::params_from_iter(values))?;
    }
    Ok(())
}

pub fn read<T: DeserializeOwned>(connection: &Connection, table: &str) -> Result<Vec<T>> {
    let mut describe = connection.prepare("SELECT name, type FROM pragma_table_info(?)")?;
    let columns = describe.query_map([table], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let columns: Vec<(String, String)> = columns.collect::<Result<_, _>>()?;
    let mut all = Vec::new();
    for_each_row(connection, &format!("SELECT * FROM {table} ORDER BY rowid"), |row| {
        let mut fields = Map::new();
        for (index, (name, declared)) in columns.iter().enumerate() {
            let value = match (row.get_ref(index)?, declared.as_str()) {
                (ValueRef::Integer(flag), "BOOLEAN") => (flag != 0).into(),
                (ValueRef::Integer(number), _) => number.into(),
                (ValueRef::Real(number), _) => number.into(),
                (ValueRef::Text(json), "JSON_TEXT") => serde_json::from_slice(json)?,
                (ValueRef::Text(text), _) => String::from_utf8_lossy(text).into(),
                (ValueRef::Null | ValueRef::Blob(_), _) => Value::Null,
            };
            fields.insert(name.clone(), value);
        }
        let damage = || format!("its table `{table}` is damaged");
        all.push(serde_json::from_value(fields.into()).with_context(damage)?);
        Ok(())
    })?;
    Ok(all)
}

/// Stores one struct in `meta`, a row for each field.
pub fn write_meta(connection: &Connection, meta: &impl Serialize) -> Result<()> {
    for (key, value) in fields(meta)? {
        connection.prepare_cached("INSERT INTO meta VALUES (?, ?)")?.execute((key, value.to_string()))?;
    }
    Ok(())
}

pub fn read_meta<T: DeserializeOwned>(connection: &Connection) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Entry {
        key: String,
        value: Value,
    }
    let fields: Map<_, _> =
        read::<Entry>(connection, "meta")?.into_iter().map(|it| (it.key, it.value)).collect();
    serde_json::from_value(fields.into()).context("its table `meta` is damaged")
}

fn fields(row: &impl Serialize) -> Result<Map<String, Value>> {
    match serde_json::to_value(row)? {
        Value::Object(fields) => Ok(fields),
        other => bail!("{other} is not a row"),
    }
}
