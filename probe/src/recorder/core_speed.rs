//! Times a fixed loop on the threads that call MPI, so that a slow core can be told from more work.
//!
//! The loop keeps all of a core's adders busy. It slows down with the core's clock, and when the core's other
//! hardware thread is in use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::Definition;
use rankscope_spool::clock::now_ns;

/// A lap takes about a microsecond, and a thread runs one at most this often.
const EVERY_NS: u64 = 5_000_000;
const TURNS: u64 = 1024;
/// Fewer laps than this say too little about a core whose speed varies.
const LEAST_LAPS: u64 = 16;

static LAPS: AtomicU64 = AtomicU64::new(0);
/// Speeds are summed, and not times, so that a lap that was interrupted weighs little.
static SUM_OF_SPEEDS: AtomicU64 = AtomicU64::new(0);

/// Returns when the next lap is due.
#[cold]
#[inline(never)]
pub fn run_lap() -> u64 {
    let start_ns = now_ns();
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = [0u64; 8];
    for turn in 0..TURNS {
        (a, b, c, d) = (a ^ turn, b ^ turn, c ^ turn, d ^ turn);
        (e, f, g, h) = (e ^ turn, f ^ turn, g ^ turn, h ^ turn);
        // SAFETY: there is no instruction. It only keeps the compiler from shortening the loop.
        unsafe {
            std::arch::asm!(
                "/* {} {} {} {} {} {} {} {} */",
                inout(reg) a, inout(reg) b, inout(reg) c, inout(reg) d,
                inout(reg) e, inout(reg) f, inout(reg) g, inout(reg) h,
                options(nomem, nostack, preserves_flags),
            );
        }
    }
    let end_ns = now_ns();
    SUM_OF_SPEEDS.fetch_add(1_000_000_000 / (end_ns - start_ns).max(1), Relaxed);
    LAPS.fetch_add(1, Relaxed);
    end_ns + EVERY_NS
}

/// How many laps there have been, and their mean speed, once that says something.
pub fn so_far() -> Option<(u64, Definition)> {
    let laps = LAPS.load(Relaxed);
    (laps >= LEAST_LAPS).then(|| (laps, Definition::CoreSpeed(SUM_OF_SPEEDS.load(Relaxed) / laps)))
}
