//! What all sampled processes share.

use std::collections::BTreeSet;
use std::sync::mpsc::Sender;

use rankscope_spool::journal::Frame;
use rankscope_trace::cpu::CpuSet;

use super::address_space::Unwinding;
use super::alarm::Alarm;
use super::locked_memory::LockedMemory;
use super::procfs;

pub struct Node {
    pub alarm: Alarm,
    pub memory: LockedMemory,
    pub unwinding: Unwinding,
    pub scratch: Vec<u64>,
    pub clock_offset_ns: i64,
    pub process_count: usize,
    /// The main threads that were refused a ring. No other thread gets one before them.
    starved: BTreeSet<u32>,
    /// How many rings idle threads are to give up for those.
    pub owed_rings: usize,
    pub cpus: usize,
    pub numa_nodes: Vec<(u32, CpuSet)>,
    pub batches: Sender<(Frame, Vec<u8>)>,
}

impl Node {
    pub fn new(batches: Sender<(Frame, Vec<u8>)>, alarm: Alarm) -> Node {
        let cpus = procfs::online_cpus();
        Node {
            alarm,
            memory: LockedMemory::of_user(cpus),
            unwinding: Unwinding::default(),
            scratch: Vec::new(),
            clock_offset_ns: procfs::clock_offset_ns(),
            process_count: 0,
            starved: BTreeSet::new(),
            owed_rings: 0,
            cpus,
            numa_nodes: procfs::numa_nodes(),
            batches,
        }
    }

    /// Main threads come first, or the pools of the first ranks would leave nothing for later ones.
    pub fn is_starving(&self) -> bool {
        !self.starved.is_empty()
    }

    /// A main thread was refused a ring.
    pub fn starve(&mut self, id: u32) {
        self.starved.insert(id);
        self.owed_rings = (self.owed_rings + 1).min(self.starved.len());
    }

    pub fn stop_starving(&mut self, id: u32) {
        self.starved.remove(&id);
        self.owed_rings = self.owed_rings.min(self.starved.len());
    }
}
