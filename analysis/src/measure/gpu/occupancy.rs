//! Theoretical occupancy: how many of a kernel's warps fit on a multiprocessor at once.

use rankscope_trace::Gpu;

use super::shape::Shape;
use crate::{Occupancy, OccupancyLimit};

const WARP: u64 = 32;
/// A warp gets its registers in lots of this many.
const REGISTER_LOT: u64 = 256;

/// What an architecture does that its GPUs do not report.
struct Architecture {
    /// The parts of a multiprocessor. A warp's registers all lie in one.
    partitions: u64,
    /// A block gets its shared memory in lots of this many bytes.
    shared_lot: u64,
    /// The shared memory that the driver takes from each block.
    reserved_bytes: u64,
    /// For traces that do not say how many blocks a multiprocessor holds.
    blocks: u64,
}

impl Architecture {
    fn of(major: u64, minor: u64) -> Option<Architecture> {
        let blocks = match (major, minor) {
            (5 | 6 | 9, _) | (7, 0..5) | (8, 0) | (10, 0 | 3) => 32,
            (8, 9) | (10, 1) | (11, 0) | (12, _) => 24,
            (7 | 8, _) | (10, 7) => 16,
            _ => return None,
        };
        let (shared_lot, reserved_bytes) = if major >= 8 { (128, 1024) } else { (256, 0) };
        let partitions = if (major, minor) == (6, 0) { 2 } else { 4 };
        Some(Architecture { partitions, shared_lot, reserved_bytes, blocks })
    }
}

/// With as much of the cache as possible given to shared memory, which is CUDA's default. `None` if
/// the GPU or the launch is not known well enough, or if by these rules the kernel could not have run.
pub fn of(shape: &Shape, gpu: &Gpu) -> Option<Occupancy> {
    let property = |name: &str| gpu.properties.get(name).copied();
    let architecture =
        Architecture::of(property("compute_capability_major")?, property("compute_capability_minor")?)?;
    let product = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    let (warps, most_warps) = (product(shape.block).div_ceil(WARP), property("warps_per_multiprocessor")?);

    let registers = (u64::from(shape.registers?) * WARP).next_multiple_of(REGISTER_LOT);
    let in_partition = property("registers_per_multiprocessor")? / architecture.partitions;
    let warps_by_registers = in_partition.checked_div(registers).map(|it| it * architecture.partitions);
    let shared =
        (shape.shared_bytes()? + architecture.reserved_bytes).next_multiple_of(architecture.shared_lot);
    let limits = [
        (OccupancyLimit::Warps, Some(most_warps.checked_div(warps)?)),
        (OccupancyLimit::Registers, warps_by_registers.map(|fitting| fitting / warps)),
        (OccupancyLimit::SharedMemory, property("shared_bytes_per_multiprocessor")?.checked_div(shared)),
        (OccupancyLimit::Blocks, property("blocks_per_multiprocessor").or(Some(architecture.blocks))),
    ];
    let blocks = limits.iter().filter_map(|&(_, blocks)| blocks).min().filter(|&blocks| blocks > 0)?;
    let multiprocessors = property("multiprocessors").filter(|&count| count > 0);
    Some(Occupancy {
        theoretical: (blocks * warps) as f64 / most_warps as f64,
        blocks_per_multiprocessor: blocks,
        limited_by: limits.iter().filter(|limit| limit.1 == Some(blocks)).map(|limit| limit.0).collect(),
        waves: multiprocessors.map(|count| product(shape.grid) as f64 / (blocks as f64 * count as f64)),
    })
}
