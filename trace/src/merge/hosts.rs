//! Puts the imported files of one machine on one clock.
//!
//! Each profiler ties its times to the wall clock by itself, and containers on different machines may have
//! one name. So where their times prove that wrong, the files get their own clocks back.

use std::collections::{BTreeMap, BTreeSet};

use crate::{NodeTime, ProcessInfo, RankFile};

#[derive(Default)]
pub struct Hosts {
    /// By rank, the name that stands for its file.
    files: BTreeMap<u32, String>,
    /// The machines whose files were joined, and were recorded at one time. Otherwise they are of different
    /// runs, which separate clocks would hide.
    pub separable: BTreeSet<String>,
}

impl Hosts {
    /// Renames the nodes of files that share a machine.
    pub fn join<'a>(files: impl Iterator<Item = &'a mut RankFile>) -> Hosts {
        let mut hosts = Hosts::default();
        let mut machines: BTreeMap<String, Vec<&mut ProcessInfo>> = BTreeMap::new();
        for RankFile { process, .. } in files {
            hosts.files.insert(process.rank, process.host.clone());
            if let Some(machine) = process.machine.clone() {
                machines.entry(machine).or_default().push(process);
            }
        }
        for (machine, processes) in machines {
            let epoch = |process: &ProcessInfo| process.wall.wall_ns_at(NodeTime(0));
            let counts_alike = processes.iter().all(|process| epoch(process) == epoch(processes[0]));
            if counts_alike && processes.iter().any(|process| process.host != processes[0].host) {
                let last_start = processes.iter().map(|process| process.start).max();
                if last_start <= processes.iter().map(|process| process.end).min() {
                    hosts.separable.insert(machine.clone());
                }
                processes.into_iter().for_each(|process| process.host.clone_from(&machine));
            }
        }
        hosts
    }

    /// The same for the imported ranks of one file.
    pub fn file_of(&self, rank: u32) -> Option<&String> {
        self.files.get(&rank)
    }

    /// Undoes the joining for some machines, and returns a warning that says so.
    pub fn part<'a>(&mut self, torn: &[String], files: impl Iterator<Item = &'a mut RankFile>) -> String {
        self.separable.retain(|machine| !torn.contains(machine));
        for RankFile { process, .. } in files.filter(|file| torn.contains(&file.process.host)) {
            process.host.clone_from(&self.files[&process.rank]);
        }
        let others = if torn.len() > 1 { format!(" and {} more", torn.len() - 1) } else { String::new() };
        format!(
            "the files of the host {}{others} should share a clock, but then messages or collectives between them \
             would run backward. Each file was aligned by itself",
            torn[0]
        )
    }
}
