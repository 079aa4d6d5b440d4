//! The grid and block of a kernel. On AMD they are the arguments of the launch call as Kineto got them, and
//! not always what their names say.

use std::path::Path;

use anyhow::Result;

use super::entry::{Class, Entry, Field};
use super::json::{self, Cursor};
use super::stream;

/// No GPU has more threads in a block.
const MAX_BLOCK_THREADS: u64 = 1024;
/// These take the grid in threads. All other launches take blocks, `hipExtLaunchKernel` too.
const IN_THREADS: [&[u8]; 2] = [b"hipExtModuleLaunchKernel", b"hipHccModuleLaunchKernel"];

type Sides = [u32; 3];

#[derive(Default)]
pub struct Grids {
    /// Whether every `grid` is the block and every `block` all the threads, as some builds for ROCm 7 have it.
    is_swapped: bool,
    /// The correlations of the launches that are [`IN_THREADS`], in order.
    in_threads: Vec<u64>,
}

impl Grids {
    /// Reads through a trace of AMD's GPUs, since what shows how to take a grid may come after it.
    pub fn survey(path: &Path) -> Result<Grids> {
        let mut grids = Grids::default();
        stream::skim(path, |entry| match entry.class() {
            Some(Class::Kernel) => grids.is_swapped |= has_impossible_block(entry),
            Some(Class::Call) if IN_THREADS.iter().any(|name| entry[Field::Name].starts_with(name)) => {
                grids.in_threads.extend(entry.number::<u64>(Field::Correlation));
            }
            _ => {}
        })?;
        grids.in_threads.sort_unstable();
        Ok(grids)
    }

    /// In blocks, and in threads.
    #[inline]
    pub fn grid_and_block(&self, kernel: &Entry) -> (Option<Sides>, Option<Sides>) {
        let (grid, block) = (sides(kernel[Field::Grid]), sides(kernel[Field::Block]));
        let is_in_threads = |correlation| self.in_threads.binary_search(&correlation).is_ok();
        let (threads, block) = match () {
            _ if self.is_swapped => (block, grid),
            _ if kernel.number(Field::Correlation).is_some_and(is_in_threads) => (grid, block),
            _ => return (grid, block),
        };
        let blocks = |(threads, block): (Sides, Sides)| {
            std::array::from_fn(|axis| threads[axis].div_ceil(block[axis]))
        };
        (threads.zip(block).map(blocks), block)
    }
}

fn has_impossible_block(kernel: &Entry) -> bool {
    let threads =
        |block: Sides| block.iter().fold(1u64, |product, &side| product.saturating_mul(side.into()));
    sides(kernel[Field::Block]).is_some_and(|block| threads(block) > MAX_BLOCK_THREADS)
}

/// `None` also for the zeros of a launch whose arguments Kineto did not understand.
fn sides(raw: &[u8]) -> Option<Sides> {
    let mut cursor = Cursor::new(raw.strip_prefix(b"[")?);
    let mut next = || {
        let side =
            cursor.has_next(b']').ok()?.then(|| json::integer(cursor.value().ok()?)?.try_into().ok())?;
        side.filter(|&side| side != 0)
    };
    Some([next()?, next()?, next()?])
}
