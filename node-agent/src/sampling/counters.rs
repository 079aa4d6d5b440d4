//! Where a thread's cycles and instructions go, if the kernel grants hardware counters.
//!
//! Each counter interrupts by itself and gives only an address. They are apart from the event that samples time, which
//! must go on while the processor's counters are lent to somebody else. They are one group, so that both are lent together.

use std::io;
use std::os::fd::AsRawFd;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::ring::{Ring, open_event, page_bytes};

/// A job that has one of these counts for itself, and would have to take turns with us.
pub const OTHER_USERS: [&str; 3] = ["libpapi", "libpfm", "liblikwid"];

/// A kind of event, one event of that kind, and after how many it interrupts.
type Counter = (u32, u32, u64);

/// Each interrupts about 150 times a second. The periods are prime, so that no loop keeps step with them.
const CYCLES_AND_INSTRUCTIONS: [Counter; 2] = [
    (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES, 20_000_003),
    (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS, 40_000_003),
];

pub struct Counters([(Ring, u64); 2]);

impl Counters {
    pub fn open(thread: u32) -> io::Result<Counters> {
        Counters::of(thread, CYCLES_AND_INSTRUCTIONS)
    }

    fn of(thread: u32, [first, second]: [Counter; 2]) -> io::Result<Counters> {
        let open = |(type_, config, period): Counter, leader| {
            let sample_type = sys::PERF_SAMPLE_IP.into();
            let mut attributes =
                perf_event_attr { type_, config: config.into(), sample_type, ..Default::default() };
            attributes.sample_period = period;
            attributes.set_exclude_kernel(1);
            attributes.set_exclude_hv(1);
            // A counter that joins a group which is running may not start until the thread next gets a core.
            attributes.set_disabled(Option::is_none(&leader).into());
            open_event(attributes, thread, leader)
        };
        let leader = open(first, None)?;
        let member = open(second, Some(leader.as_raw_fd()))?;
        let rings =
            [(Ring::map(&leader, page_bytes())?, first.2), (Ring::map(&member, page_bytes())?, second.2)];
        // SAFETY: the descriptor is that of a perf event.
        match unsafe { perf_event_open_sys::ioctls::ENABLE(leader.as_raw_fd(), 0) } {
            0 => Ok(Counters(rings)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Hands over each new address, with the cycles and the instructions that it stands for.
    pub fn read(&self, scratch: &mut Vec<u64>, mut visit: impl FnMut(u64, [u64; 2])) {
        for (index, (ring, period)) in self.0.iter().enumerate() {
            ring.read(scratch, |header, words| {
                if let (sys::PERF_RECORD_SAMPLE, &[address]) = (header.type_, words) {
                    visit(address, std::array::from_fn(|at| if at == index { *period } else { 0 }));
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Few test machines have hardware counters, so the kernel counts page faults in their place.
    #[test]
    fn each_counter_of_the_group_gives_its_own_count_at_the_address_that_caused_it() {
        #[inline(never)]
        fn touch(memory: &mut [u8], step: usize) {
            let mut at = 0;
            while at < memory.len() {
                memory[at] = 1;
                at += step;
            }
        }
        const PAGES: usize = 600;
        let mut memory = memmap2::MmapMut::map_anon(PAGES * page_bytes()).unwrap();
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        let faults = |period| (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS, period);
        let counters = Counters::of(0, [faults(5), faults(20)]).unwrap();
        touch(&mut memory, page_bytes());
        let (mut sums, start) = ([0; 2], touch as *const () as u64);
        counters.read(&mut Vec::new(), |address, counts| {
            if (start..start + 512).contains(&address) {
                sums = [sums[0] + counts[0], sums[1] + counts[1]];
            }
        });
        assert_eq!(sums, [PAGES as u64; 2]);
    }
}
