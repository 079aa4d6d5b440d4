//! The records of the file, as glibc's `sys/gmon_out.h` lays them out.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

/// How the file begins.
pub const SIGNATURE: &[u8] = b"gmon";
const HEADER_BYTES: usize = 20;

/// One process's profile.
#[derive(Default)]
pub struct Gmon {
    pub(super) histograms: Vec<Histogram>,
    pub(super) arcs: Vec<Arc>,
    /// Whether the file stops making sense before its end.
    pub is_cut: bool,
}

/// Samples in bins of equal width.
pub(super) struct Histogram {
    pub addresses: Range<u64>,
    pub bins: u32,
    pub samples_per_second: u32,
    /// The bins that are not empty, each with its count.
    pub counts: Vec<(u32, u16)>,
}

/// Calls from near one address to the function that has another.
pub(super) struct Arc {
    pub from: u64,
    pub to: u64,
    pub count: u32,
}

impl Gmon {
    /// Enough for twice as much code, which no program has.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Reads the file of a 64-bit little-endian program, up to where it is cut off.
    pub fn parse(bytes: &[u8]) -> Result<Gmon> {
        ensure!(
            bytes.len() <= Gmon::MAX_BYTES,
            "it is larger than the limit of {} MiB",
            Gmon::MAX_BYTES >> 20
        );
        let Some((header, mut rest)) =
            bytes.split_at_checked(HEADER_BYTES).filter(|it| it.0.starts_with(SIGNATURE))
        else {
            bail!("it is cut off within its header")
        };
        ensure!(
            header[4..8] == 1u32.to_le_bytes(),
            "it is not version 1 of gmon.out from a little-endian machine"
        );
        let mut gmon = Gmon::default();
        while !rest.is_empty() && !gmon.is_cut {
            gmon.is_cut = gmon.take_record(&mut rest).is_none();
        }
        ensure!(!gmon.histograms.is_empty(), "it has no histogram: it is cut off, or of a 32-bit program");
        Ok(gmon)
    }

    fn take_record(&mut self, rest: &mut &[u8]) -> Option<()> {
        match take(rest)? {
            [0] => {
                let addresses = u64::from_le_bytes(take(rest)?)..u64::from_le_bytes(take(rest)?);
                let (bins, samples_per_second) =
                    (u32::from_le_bytes(take(rest)?), u32::from_le_bytes(take(rest)?));
                let unit: [u8; 16] = take(rest)?;
                (unit.starts_with(b"seconds") && !addresses.is_empty() && samples_per_second > 0)
                    .then_some(())?;
                let whole = 2 * bins as usize;
                let counts = rest.split_off(..whole.min(rest.len()))?;
                let numbered = (0..).zip(counts.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)));
                let filled = numbered.filter(|&(_, count)| count > 0).collect();
                self.histograms.push(Histogram { addresses, bins, samples_per_second, counts: filled });
                (counts.len() == whole).then_some(())
            }
            [1] => {
                let (from, to) = (u64::from_le_bytes(take(rest)?), u64::from_le_bytes(take(rest)?));
                self.arcs.push(Arc { from, to, count: u32::from_le_bytes(take(rest)?) });
                Some(())
            }
            // Counts of basic blocks, which compilers have stopped making.
            [2] => {
                let blocks = u32::from_le_bytes(take(rest)?);
                rest.split_off(..16 * blocks as usize).map(drop)
            }
            _ => None,
        }
    }

    /// How many samples it has.
    pub fn samples(&self) -> u64 {
        self.histograms.iter().flat_map(|it| &it.counts).map(|&(_, count)| u64::from(count)).sum()
    }

    /// How many pairs of a call site and a function it has counted.
    pub fn arcs(&self) -> usize {
        self.arcs.len()
    }

    /// How many calls it has counted.
    pub fn calls(&self) -> u64 {
        self.arcs.iter().map(|arc| u64::from(arc.count)).sum()
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
