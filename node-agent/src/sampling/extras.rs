//! What is sampled of a process's main thread besides its time, as far as locked memory is left over.

use rankscope_trace::agent_frames::Batch;

use super::address_space::AddressSpace;
use super::counters::{self, Counters};
use super::faults::{self, Faults};
use super::node::Node;
use super::registers;
use super::ring::page_bytes;

#[derive(Default)]
pub struct Extras {
    faults: Option<Faults>,
    counters: Option<Counters>,
    /// Of the node's locked memory.
    held_bytes: usize,
}

impl Extras {
    pub fn open(pid: u32, space: &AddressSpace, node: &mut Node) -> Extras {
        let held_bytes = faults::RING_BYTES + 5 * page_bytes();
        if !node.memory.take_spare(held_bytes) {
            return Extras::default();
        }
        let counters =
            (!space.has_library(&counters::OTHER_USERS)).then(|| Counters::open(pid).ok()).flatten();
        Extras { faults: Faults::open(pid).ok(), counters, held_bytes }
    }

    pub fn close(&mut self, node: &mut Node) {
        node.memory.give_back(std::mem::take(self).held_bytes);
    }

    /// Gives the counters up if the process has loaded something that wants them.
    pub fn survey(&mut self, space: &AddressSpace) {
        self.counters.take_if(|_| space.has_library(&counters::OTHER_USERS));
    }

    pub fn drain(&self, batch: &mut Batch, space: &mut AddressSpace, node: &mut Node) {
        batch.lacks_counters = self.counters.is_none();
        if let Some(counters) = &self.counters {
            counters.read(&mut node.scratch, |address, counts| batch.count(space.place(address), counts));
        }
        let Some(faults) = &self.faults else { return };
        faults.read(&mut node.scratch, |time_ns, registers, stack| {
            if let Some((pc, registers)) = registers::from_sample(registers) {
                let sp = registers.sp();
                let mut read = |address: u64| {
                    stack.get(address.checked_sub(sp).ok_or(())? as usize / 8).copied().ok_or(())
                };
                let stack = space.unwind(pc, registers, &mut read, None, &mut node.unwinding);
                batch.note_fault(stack, time_ns.wrapping_add_signed(node.clock_offset_ns));
            }
        });
    }
}
