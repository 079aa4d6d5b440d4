//! Thrift's compact encoding, in which Parquet describes its pages and its file.

/// A value, with the few types that we write.
pub enum Thrift {
    I32(i32),
    I64(i64),
    Bytes(Vec<u8>),
    /// All of one type.
    List(Vec<Thrift>),
    /// Fields with their numbers, which rise by at most 15 at a time.
    Struct(Vec<(u8, Thrift)>),
}

const STRUCT: u8 = 12;

impl Thrift {
    pub fn text(text: &str) -> Thrift {
        Thrift::Bytes(text.into())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Thrift::I32(number) => Thrift::I64((*number).into()).write(out),
            Thrift::I64(number) => varint(out, (number << 1 ^ number >> 63) as u64),
            Thrift::Bytes(bytes) => {
                varint(out, bytes.len() as u64);
                out.extend(bytes);
            }
            Thrift::List(items) => {
                out.push((items.len().min(15) as u8) << 4 | items.first().map_or(STRUCT, Thrift::code));
                if items.len() >= 15 {
                    varint(out, items.len() as u64);
                }
                items.iter().for_each(|item| item.write(out));
            }
            Thrift::Struct(fields) => {
                let mut previous = 0;
                for (number, value) in fields {
                    out.push((number - std::mem::replace(&mut previous, *number)) << 4 | value.code());
                    value.write(out);
                }
                out.push(0);
            }
        }
    }

    fn code(&self) -> u8 {
        match self {
            Thrift::I32(_) => 5,
            Thrift::I64(_) => 6,
            Thrift::Bytes(_) => 8,
            Thrift::List(_) => 9,
            Thrift::Struct(_) => STRUCT,
        }
    }
}

pub fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
