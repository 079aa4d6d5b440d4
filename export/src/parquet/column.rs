//! One column of a row group: a page of values, and for text a dictionary before it.
//!
//! Each struct is named as in Parquet's `parquet.thrift`, which gives its fields' numbers.

use anyhow::{Result, bail};
use rankscope_trace::sql::ValueRef;
use rustc_hash::FxHashMap;

use super::thrift::Thrift::{self, Bytes, I32, I64, List, Struct};
use super::thrift::varint;

/// `Encoding`.
const PLAIN: i32 = 0;
const RLE: i32 = 3;
const RLE_DICTIONARY: i32 = 8;
/// `PageType`.
const DATA_PAGE: i32 = 0;
const DICTIONARY_PAGE: i32 = 2;
/// `CompressionCodec`.
const ZSTD: i32 = 6;
/// `FieldRepetitionType`.
const OPTIONAL: i32 = 1;
/// `ConvertedType`.
const UTF8: i32 = 0;
/// Enough to number a group's texts. Whole bytes need no packing, and compress as well.
const INDEX_BYTES: usize = 3;

/// `Type`.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Integer = 2,
    Real = 5,
    Text = 6,
}

pub struct Column {
    pub name: String,
    r#type: Type,
    rows: usize,
    nulls: usize,
    /// A bit for each row, set if it has a value.
    present: Vec<u8>,
    /// Numbers, or for text each one's place in the dictionary.
    values: Vec<u8>,
    /// The least and the greatest integer, by which readers skip a group.
    range: Option<(i64, i64)>,
    /// Each text once, since a kernel's name may be kilobytes long and on every row.
    dictionary: Vec<u8>,
    places: FxHashMap<Vec<u8>, u32>,
}

impl Column {
    /// `declared` is its type in SQLite.
    pub fn new(name: String, declared: &str) -> Column {
        match declared {
            "INT" | "INTEGER" | "BOOLEAN" => Column::empty(name, Type::Integer),
            "REAL" => Column::empty(name, Type::Real),
            _ => Column::empty(name, Type::Text),
        }
    }

    fn empty(name: String, r#type: Type) -> Column {
        let (present, values, dictionary, places) = Default::default();
        Column { name, r#type, rows: 0, nulls: 0, present, values, range: None, dictionary, places }
    }

    /// Its `SchemaElement`.
    pub fn schema(&self) -> Thrift {
        let mut fields =
            vec![(1, I32(self.r#type as i32)), (3, I32(OPTIONAL)), (4, Thrift::text(&self.name))];
        fields.extend((self.r#type == Type::Text).then_some((6, I32(UTF8))));
        Struct(fields)
    }

    pub fn add(&mut self, value: ValueRef) -> Result<()> {
        self.present.resize(self.rows / 8 + 1, 0);
        self.present[self.rows / 8] |= u8::from(value != ValueRef::Null) << (self.rows % 8);
        self.rows += 1;
        match (self.r#type, value) {
            (_, ValueRef::Null) => self.nulls += 1,
            (Type::Integer, ValueRef::Integer(it)) => {
                self.range = Some(self.range.map_or((it, it), |(least, most)| (least.min(it), most.max(it))));
                self.values.extend(it.to_le_bytes());
            }
            (Type::Real, ValueRef::Real(it)) => self.values.extend(it.to_le_bytes()),
            (Type::Text, ValueRef::Text(text)) => self.add_text(text),
            (Type::Text, ValueRef::Integer(it)) => self.add_text(it.to_string().as_bytes()),
            (_, other) => bail!("it holds a value of type {}", other.data_type()),
        }
        Ok(())
    }

    fn add_text(&mut self, text: &[u8]) {
        let place = self.places.get(text).copied().unwrap_or_else(|| {
            let place = self.places.len() as u32;
            self.places.insert(text.into(), place);
            self.dictionary.extend((text.len() as u32).to_le_bytes());
            self.dictionary.extend(text);
            place
        });
        self.values.extend(&place.to_le_bytes()[..INDEX_BYTES]);
    }

    /// Empties it into the pages that go at `offset` in the file. Also returns their size before
    /// compression, and their `ColumnChunk`.
    pub fn take_pages(&mut self, offset: i64) -> Result<(Vec<u8>, i64, Thrift)> {
        let full = std::mem::replace(self, Column::empty(self.name.clone(), self.r#type));
        let (mut pages, mut plain_size, mut data) = (Vec::new(), 0, Vec::new());
        let levels = packed(&full.present, 1);
        data.extend((levels.len() as u32).to_le_bytes());
        data.extend(levels);
        let encoding = if full.places.is_empty() { PLAIN } else { RLE_DICTIONARY };
        if encoding == PLAIN {
            data.extend(&full.values);
        } else {
            let header = Struct(vec![(1, I32(full.places.len() as i32)), (2, I32(PLAIN))]);
            plain_size += page(&mut pages, DICTIONARY_PAGE, (7, header), &full.dictionary)?;
            data.push(8 * INDEX_BYTES as u8);
            data.extend(packed(&full.values, 8 * INDEX_BYTES));
        }
        let data_offset = offset + pages.len() as i64;
        let header =
            Struct(vec![(1, I32(full.rows as i32)), (2, I32(encoding)), (3, I32(RLE)), (4, I32(RLE))]);
        plain_size += page(&mut pages, DATA_PAGE, (5, header), &data)?;

        let mut statistics = vec![(3, I64(full.nulls as i64))];
        if let Some((least, most)) = full.range {
            statistics
                .extend([(5, Bytes(most.to_le_bytes().into())), (6, Bytes(least.to_le_bytes().into()))]);
        }
        let encodings = [PLAIN, RLE].into_iter().chain((encoding != PLAIN).then_some(encoding));
        let mut metadata = vec![
            (1, I32(full.r#type as i32)),
            (2, List(encodings.map(I32).collect())),
            (3, List(vec![Thrift::text(&full.name)])),
            (4, I32(ZSTD)),
            (5, I64(full.rows as i64)),
            (6, I64(plain_size)),
            (7, I64(pages.len() as i64)),
            (9, I64(data_offset)),
        ];
        metadata.extend((encoding != PLAIN).then_some((11, I64(offset))));
        metadata.push((12, Struct(statistics)));
        Ok((pages, plain_size, Struct(vec![(2, I64(offset)), (3, Struct(metadata))])))
    }
}

/// Values of so many bits as one run of Parquet's hybrid encoding, which counts them in eights.
fn packed(values: &[u8], bits: usize) -> Vec<u8> {
    let (eights, mut run) = (values.len().div_ceil(bits), Vec::new());
    varint(&mut run, (eights as u64) << 1 | 1);
    run.extend(values.iter().copied().chain(std::iter::repeat(0)).take(eights * bits));
    run
}

/// Appends a `PageHeader` and its data, and returns their size before compression.
fn page(out: &mut Vec<u8>, r#type: i32, own_header: (u8, Thrift), data: &[u8]) -> Result<i64> {
    let (compressed, start) = (zstd::bulk::compress(data, 1)?, out.len());
    let sizes = (I32(data.len().try_into()?), I32(compressed.len().try_into()?));
    Struct(vec![(1, I32(r#type)), (2, sizes.0), (3, sizes.1), own_header]).write(out);
    let plain_size = out.len() - start + data.len();
    out.extend(compressed);
    Ok(plain_size as i64)
}
