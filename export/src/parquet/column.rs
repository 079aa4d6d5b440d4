//! One column of a row group, gathered from rows.

use std::mem::take;

use anyhow::{Result, bail};
use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::writer::SerializedColumnWriter;
use parquet::schema::types::{Type, TypePtr};
use rankscope_trace::sql::ValueRef;
use rustc_hash::FxHashMap;

pub struct Column {
    pub name: String,
    /// Parquet's definition levels: 1 for each row that has a value, and 0 for a null.
    levels: Vec<i16>,
    values: Values,
}

enum Values {
    Integer(Vec<i64>),
    Real(Vec<f64>),
    Text(Texts),
}

/// Rows share each distinct text, since a kernel's name may be kilobytes long and on every row.
#[derive(Default)]
struct Texts {
    rows: Vec<ByteArray>,
    distinct: FxHashMap<Vec<u8>, ByteArray>,
}

impl Texts {
    fn push(&mut self, text: &[u8]) {
        let known = self.distinct.get(text).cloned();
        self.rows
            .push(known.unwrap_or_else(|| self.distinct.entry(text.into()).or_insert(text.into()).clone()));
    }
}

impl Column {
    /// `declared` is its type in SQLite.
    pub fn new(name: String, declared: &str) -> Column {
        let values = match declared {
            "INT" | "INTEGER" | "BOOLEAN" => Values::Integer(Vec::new()),
            "REAL" => Values::Real(Vec::new()),
            _ => Values::Text(Texts::default()),
        };
        Column { name, levels: Vec::new(), values }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.values, Values::Text(_))
    }

    pub fn schema(&self) -> ParquetResult<TypePtr> {
        let physical = match self.values {
            Values::Integer(_) => Physical::INT64,
            Values::Real(_) => Physical::DOUBLE,
            Values::Text(_) => Physical::BYTE_ARRAY,
        };
        let field = Type::primitive_type_builder(&self.name, physical).with_repetition(Repetition::OPTIONAL);
        Ok(field.with_logical_type(self.is_text().then_some(LogicalType::String)).build()?.into())
    }

    pub fn add(&mut self, value: ValueRef) -> Result<()> {
        self.levels.push((value != ValueRef::Null).into());
        match (&mut self.values, value) {
            (_, ValueRef::Null) => {}
            (Values::Integer(numbers), ValueRef::Integer(number)) => numbers.push(number),
            (Values::Real(numbers), ValueRef::Real(number)) => numbers.push(number),
            (Values::Text(texts), ValueRef::Text(text)) => texts.push(text),
            (Values::Text(texts), ValueRef::Integer(number)) => texts.push(number.to_string().as_bytes()),
            (_, other) => bail!("it holds a value of type {}", other.data_type()),
        }
        Ok(())
    }

    /// Empties it into the file.
    pub fn flush(&mut self, mut writer: SerializedColumnWriter) -> ParquetResult<()> {
        let levels = take(&mut self.levels);
        match &mut self.values {
            Values::Integer(numbers) => {
                writer.typed::<Int64Type>().write_batch(&take(numbers), Some(&levels), None)
            }
            Values::Real(numbers) => {
                writer.typed::<DoubleType>().write_batch(&take(numbers), Some(&levels), None)
            }
            Values::Text(texts) => {
                writer.typed::<ByteArrayType>().write_batch(&take(texts).rows, Some(&levels), None)
            }
        }?;
        writer.close()
    }
}
