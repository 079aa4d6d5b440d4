//! How many GPUs a Slurm job has on each node. A step of one task a node gets a single one of them
//! under `--gpus-per-task` or `--gpus`, so the agents have to ask for the node's number outright.

use std::collections::BTreeMap;

use crate::slurm::{self, Allocation, Site};

/// The nodes on which a job has the same number of GPUs.
pub struct Group {
    pub nodes: u32,
    /// What makes `srun` start a step there with all of them.
    pub options: Vec<String>,
}

/// `None` if the job has no GPUs, or Slurm's answer does not account for its nodes.
pub fn groups(site: &Site, allocation: &Allocation) -> Option<Vec<Group>> {
    let &[all] = &allocation.nodes[..] else { return None };
    site.get("GresTypes").filter(|types| types.contains("gpu"))?;
    let lists = node_lists(&slurm::ask("scontrol", &["--details", "show", "job", &allocation.job_id]).ok()?);
    lists.keys().find(|&&gpus| gpus > 0)?;
    let group = |(gpus, list): (&u32, &String)| {
        let mut options = vec!["--gpus-per-task=0".into(), format!("--gpus-per-node={gpus}")];
        if lists.len() == 1 {
            return Some(Group { nodes: all, options });
        }
        options.push(format!("--nodelist={list}"));
        let nodes = slurm::ask("scontrol", &["show", "hostnames", list]).ok()?.lines().count() as u32;
        Some(Group { nodes, options })
    };
    let groups: Vec<Group> = lists.iter().map(group).collect::<Option<_>>()?;
    (groups.iter().map(|group| group.nodes).sum::<u32>() == all).then_some(groups)
}

/// For each number of GPUs, the nodes that have it, from the lines that `--details` adds.
fn node_lists(details: &str) -> BTreeMap<u32, String> {
    let mut lists: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for line in details.lines().map(str::trim).filter(|line| line.contains(" CPU_IDs=")) {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let count = |resource: &str| resource.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok();
        let gpus = field("GRES=").unwrap_or_default().split(',').filter(|it| it.starts_with("gpu:"));
        lists.entry(gpus.filter_map(count).sum()).or_default().extend(field("Nodes="));
    }
    lists.into_iter().map(|(gpus, nodes)| (gpus, nodes.join(","))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_of_all_types_are_counted_and_other_resources_are_not() {
        let details = "JobId=7 JobName=x\n   NumNodes=6 NumCPUs=6\n   JOB_GRES=gpu:9
             Nodes=n[1-2] CPU_IDs=2-3 Mem=0 GRES=gpu:2(IDX:0,2)
             Nodes=n3 CPU_IDs=2 Mem=0 GRES=gpu:a100:1(IDX:0),gpu:h100:1(IDX:3),nic:4(IDX:0-3)
             Nodes=n[4,6] CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:1)
             Nodes=n5 CPU_IDs=0 Mem=0 GRES=";
        let lists: Vec<_> = node_lists(details).into_iter().collect();
        assert_eq!(lists, [(0, "n5".into()), (1, "n[4,6]".into()), (2, "n[1-2],n3".into())]);
    }
}
