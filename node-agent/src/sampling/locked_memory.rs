//! Shares out the memory that the kernel lets one user lock for perf's rings: `perf_event_mlock_kb`
//! for each CPU, and then `ulimit -l`.

use super::perf::{Event, Refusal, Shape};
use super::procfs;
use super::ring::page_bytes;

/// Holds three samples, which is enough for a thread that mostly sleeps.
pub const SMALLEST_RING: usize = 64 << 10;
const LARGEST_RING: usize = 2 << 20;
/// Rings count against the job's memory, so an unlimited allowance is not used up.
const MOST_BYTES: usize = 256 << 20;

pub struct LockedMemory {
    limit_bytes: usize,
    used_bytes: usize,
}

impl LockedMemory {
    pub fn of_user(cpus: usize) -> LockedMemory {
        let mut own = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `own` is a valid place to write, and any process may raise a limit to its maximum.
        unsafe {
            libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut own);
            own.rlim_cur = own.rlim_max;
            libc::setrlimit(libc::RLIMIT_MEMLOCK, &own);
        }
        let shared =
            procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(516).max(0) as usize * 1024 * cpus;
        LockedMemory {
            limit_bytes: shared.saturating_add(own.rlim_cur as usize).min(MOST_BYTES),
            used_bytes: 0,
        }
    }

    /// The ring that a thread can have, if it wants `wanted_bytes`. Large rings stop early, so that every
    /// rank of a full node gets a middling one and every thread a small one.
    pub fn affordable(&self, wanted_bytes: usize) -> usize {
        let fits = |&bytes: &usize| {
            let eighths = match bytes >> 10 {
                ..=128 => 6,
                129..=256 => 5,
                _ => 2,
            };
            self.used_bytes + bytes <= self.limit_bytes / 8 * eighths
        };
        let sizes = std::iter::successors(Some(wanted_bytes.min(LARGEST_RING)), |bytes| Some(bytes / 2));
        sizes.take_while(|&bytes| bytes > SMALLEST_RING).find(fits).unwrap_or(SMALLEST_RING)
    }

    /// Another job of the same user may hold part of the allowance, so a refused ring is halved.
    pub fn open(&mut self, thread: u32, mut shape: Shape) -> Result<Event, Refusal> {
        if self.used_bytes + shape.ring_bytes > MOST_BYTES {
            return Err(Refusal::NoMemory);
        }
        loop {
            shape.stack_bytes = shape.stack_bytes.min(shape.ring_bytes / 4);
            match Event::open(thread, shape) {
                Err(Refusal::NoMemory) if shape.ring_bytes > SMALLEST_RING => shape.ring_bytes /= 2,
                opened => return opened.inspect(|_| self.used_bytes += shape.ring_bytes + page_bytes()),
            }
        }
    }

    pub fn close(&mut self, event: Event) {
        self.give_back(event.shape.ring_bytes + page_bytes());
    }

    /// Takes memory for something that may be done without, as long as middling rings are still given out.
    pub fn take_spare(&mut self, bytes: usize) -> bool {
        let is_spare = self.used_bytes + bytes <= self.limit_bytes / 8 * 5;
        self.used_bytes += if is_spare { bytes } else { 0 };
        is_spare
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_thread_of_a_full_node_gets_a_ring_within_the_default_allowance() {
        let mut memory = LockedMemory { limit_bytes: 128 * (516 << 10), used_bytes: 0 };
        let mut take = |wanted_bytes| {
            let bytes = memory.affordable(wanted_bytes);
            memory.used_bytes += bytes + 4096;
            bytes
        };
        let mains: Vec<usize> = (0..128).map(|_| take(512 << 10)).collect();
        (0..2 * 128).for_each(|_| _ = take(SMALLEST_RING));
        assert!(mains.iter().all(|&bytes| bytes >= 128 << 10), "{mains:?}");
        assert!(memory.used_bytes <= memory.limit_bytes);
    }
}
