//! The floor for reading a run: `decode DIR` prints the seconds that one thread takes to decompress the
//! event blocks of its rank databases and to decode every integer in them, and how many events they hold.
//!
//! Reading the files is not timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags};

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: decode DIR")?;
    let (mut decompressor, mut plain) = (zstd::bulk::Decompressor::new()?, Vec::with_capacity(1 << 24));
    let (mut taken, mut events, mut values) = (Duration::ZERO, 0, Vec::new());
    for entry in std::fs::read_dir(std::path::Path::new(&folder).join("ranks"))? {
        let connection = Connection::open_with_flags(entry?.path(), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut select = connection.prepare("SELECT events, data FROM blocks")?;
        let blocks: Vec<(u32, Vec<u8>)> =
            select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
        let began = Instant::now();
        for (count, block) in &blocks {
            decompressor.decompress_to_buffer(block, &mut plain)?;
            let (mut value, mut shift) = (0u64, 0);
            values.clear();
            for &byte in &plain {
                (value, shift) = (value | u64::from(byte & 0x7f).wrapping_shl(shift), shift + 7);
                if byte < 0x80 {
                    values.push(value);
                    (value, shift) = (0, 0);
                }
            }
            std::hint::black_box(&values);
            events += u64::from(*count);
        }
        taken += began.elapsed();
    }
    println!("{:.3} {events}", taken.as_secs_f64());
    Ok(())
}
