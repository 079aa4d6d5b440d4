//! Ties the calls that were captured in a CUDA graph to the kernels of each of its launches.
//!
//! A call knows the number of the graph that captured it, and a kernel that of the executable graph,
//! which is made later and has a higher one. So a kernel's capture is the one with the next lower
//! number, provided that its calls fit the graph's NCCL kernels in number, order and name.

use std::collections::BTreeMap;

use rankscope_trace::{RankWriter, StringId};

use super::group::Group;
use super::shares::Kernel;
use super::tasks::Tasks;
use super::transfer::Transfer;

/// Past these the oldest are forgotten, and their kernels have no operations.
const MAX_TRANSFERS: usize = 1 << 18;
const MAX_EXECUTABLES: usize = 1 << 12;

/// The transfers of each node.
type Plan = BTreeMap<u32, Vec<Transfer>>;

#[derive(Clone, Default)]
pub struct Graphs {
    /// By graph, the groups that it captured.
    captures: BTreeMap<u32, Vec<Group>>,
    transfers: usize,
    executables: BTreeMap<u32, Executable>,
}

#[derive(Clone, Default)]
struct Executable {
    /// The name and device of each of NCCL's kernels. Nodes are numbered in order of capture.
    nodes: BTreeMap<u32, (StringId, u32)>,
    plan: Option<Plan>,
}

impl Graphs {
    pub fn capture(&mut self, graph: u32, group: Group, tasks: &mut Tasks) {
        self.transfers += group.weight();
        self.captures.entry(graph).or_default().push(group);
        while self.transfers > MAX_TRANSFERS
            && let Some((_, groups)) = self.captures.pop_first()
        {
            self.transfers -= groups.iter().map(Group::weight).sum::<usize>();
            groups.iter().flat_map(|group| &group.members).for_each(|member| tasks.forget(member.call));
        }
    }

    /// Notes one of NCCL's kernels.
    pub fn see(&mut self, graph: u32, node: u32, name: StringId, device: u32) {
        let executable = self.executables.entry(graph).or_default();
        if executable.nodes.insert(node, (name, device)).is_none() {
            executable.plan = None;
        }
        if self.executables.len() > MAX_EXECUTABLES {
            self.executables.pop_first();
        }
    }

    /// What a node does, if that is sure. To be asked once a whole launch has been seen.
    pub fn transfers(
        &mut self,
        writer: &RankWriter,
        tasks: &Tasks,
        graph: u32,
        node: u32,
    ) -> Option<&[Transfer]> {
        let Executable { nodes, plan } = self.executables.get_mut(&graph)?;
        let plan = plan.get_or_insert_with(|| {
            let kernels: Vec<Kernel> =
                nodes.values().map(|&(name, device)| Kernel { name: writer.string(name), device }).collect();
            nodes
                .keys()
                .copied()
                .zip(choose(&self.captures, tasks, graph, &kernels).unwrap_or_default())
                .collect()
        });
        plan.get(&node).map(Vec::as_slice)
    }
}

/// Captures with consecutive numbers had no executable made between them, so any may be the one.
fn choose(
    captures: &BTreeMap<u32, Vec<Group>>,
    tasks: &Tasks,
    graph: u32,
    kernels: &[Kernel],
) -> Option<Vec<Vec<Transfer>>> {
    let (&nearest, _) = captures.range(..graph).next_back()?;
    let candidates = (0..=nearest).rev().map_while(|number| captures.get(&number));
    let mut fitting = candidates.filter_map(|groups| fit(groups, tasks, kernels));
    let first = fitting.next()?;
    fitting.all(|other| other == first).then_some(first)
}

fn fit(groups: &[Group], tasks: &Tasks, mut kernels: &[Kernel]) -> Option<Vec<Vec<Transfer>>> {
    let mut plan = Vec::new();
    for group in groups {
        let own = kernels.split_off(..group.kernel_count(tasks))?;
        for (kernel, share) in own.iter().zip(group.share_out(tasks, own).by_kernel) {
            share.iter().find(|transfer| transfer.is_marker() || kernel.may_be_for(transfer))?;
            plan.push(share);
        }
    }
    kernels.is_empty().then_some(plan)
}

#[cfg(test)]
mod tests {
    use rankscope_spool::nccl::Function::{AllGather, AllReduce};

    use super::super::group::Member;
    use super::super::shares::tests::{GATHER, REDUCE, transfer};
    use super::*;

    #[test]
    fn a_graph_gets_the_capture_before_it_and_none_where_that_is_in_doubt() {
        let calls = [(1, AllReduce), (3, AllReduce), (5, AllReduce), (6, AllReduce), (7, AllGather)];
        let group = |transfer| Group { members: vec![Member { call: 0, transfer }], ..Group::default() };
        let captures =
            calls.map(|(graph, function)| (graph, vec![group(transfer(function, graph, 0))])).into();
        let chosen = |graph, names: &[&str]| {
            let kernels: Vec<_> = names.iter().map(|&name| Kernel { name, device: 0 }).collect();
            choose(&captures, &Tasks::default(), graph, &kernels)
                .map(|plan| plan[0][0].operation.communicator.0)
        };
        assert_eq!([chosen(2, &[REDUCE]), chosen(4, &[REDUCE]), chosen(8, &[GATHER])], [1, 3, 7].map(Some));
        assert_eq!([chosen(2, &[GATHER]), chosen(2, &[REDUCE, REDUCE]), chosen(8, &[REDUCE])], [None; 3]);
    }
}
