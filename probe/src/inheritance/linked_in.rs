//! Says so where a rank's MPI is part of its executable, which no preloaded library can get in front of.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::{linking, recorder};

const SECTION_BYTES: u64 = 64;
const SYMBOL_BYTES: usize = 24;
const SYMBOL_TABLE: u64 = 2;
/// A larger table would hold up the rank's exit.
const MAX_TABLE_BYTES: u64 = 64 << 20;

/// For the exit of a task that has used no source.
pub fn explain() -> Option<()> {
    let recorder = recorder::current().filter(|it| !it.is_awake() && it.settings.records("mpi"))?;
    (!linking::is_defined_elsewhere(c"MPI_Init")
        && defines(&File::open("/proc/self/exe").ok()?, b"MPI_Init\0")?)
    .then(|| {
        recorder.warn(
            "MPI was not recorded: the program links MPI statically, so its calls do not pass the probe. \
                 Link it to the shared library",
        )
    })
}

/// `None` for a stripped file.
fn defines(file: &File, name: &[u8]) -> Option<bool> {
    let read = |offset: u64, length: u64| {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact((length <= MAX_TABLE_BYTES).then_some(length)? as usize).ok()?;
        bytes.resize(length as usize, 0);
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0u64, |sum, &byte| sum << 8 | u64::from(byte));
    let header = read(0, 64)?;
    let sections = read(number(&header[40..48]), number(&header[60..62]) * SECTION_BYTES)?;
    let sections: Vec<&[u8]> = sections.chunks(SECTION_BYTES as usize).collect();
    let content = |section: &[u8]| read(number(&section[24..32]), number(&section[32..40]));
    let table = sections.iter().find(|section| number(&section[4..8]) == SYMBOL_TABLE)?;
    let (symbols, names) = (content(table)?, content(sections.get(number(&table[40..44]) as usize)?)?);
    let is_it = |symbol: &[u8]| {
        number(&symbol[6..8]) != 0
            && names.get(number(&symbol[..4]) as usize..).is_some_and(|it| it.starts_with(name))
    };
    Some(symbols.chunks_exact(SYMBOL_BYTES).any(is_it))
}
