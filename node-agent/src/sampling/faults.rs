//! Where a thread touches new pages. That shows who makes memory grow, to an ordinary user too, whose samples of
//! time have no stacks in the kernel.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::perf::{self, Record};
use super::registers;
use super::ring::{Ring, open_event};

/// Holds fifteen samples. What comes faster than those are read is dropped, which costs the job nothing.
pub const RING_BYTES: usize = 32 << 10;
/// Enough to get from an allocator or `memset` to the program.
const STACK_BYTES: u32 = 2 << 10;
/// A prime, so that no loop over pages keeps step with it.
const PERIOD: u64 = 61;

pub struct Faults(Ring);

impl Faults {
    pub fn open(thread: u32) -> io::Result<Faults> {
        let mut attributes = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_PAGE_FAULTS.into(),
            sample_type: perf::SAMPLED.into(),
            sample_regs_user: registers::SAMPLED,
            sample_stack_user: STACK_BYTES,
            clockid: libc::CLOCK_MONOTONIC_RAW,
            ..perf_event_attr::default()
        };
        attributes.sample_period = PERIOD;
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_use_clockid(1);
        Ring::map(&open_event(attributes, thread, None)?, RING_BYTES).map(Faults)
    }

    /// Hands over each new sample's time on the kernel's own raw clock, its registers and its stack.
    pub fn read(&self, scratch: &mut Vec<u64>, mut visit: impl FnMut(u64, &[u64], &[u64])) {
        self.0.read(scratch, |header, words| {
            if let Some((time_ns, Record::Sample { registers, stack, .. })) = perf::parse(header, words) {
                visit(time_ns, registers, stack);
            }
        });
    }
}
