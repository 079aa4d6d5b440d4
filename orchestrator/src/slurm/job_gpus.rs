//! How many GPUs a Slurm job has on each node. A step of one task a node gets a single one of them
//! under `--gpus-per-task` or `--gpus`, so the agents have to ask for the node's number outright.

use super::{Allocation, Site};

/// What makes `srun` give a step as many GPUs on each node as the job has on all. A step cannot ask
/// for more on some. `None` where it gets as many by itself, or Slurm does not say.
pub fn options(site: &Site, allocation: &Allocation) -> Option<[String; 2]> {
    site.get("GresTypes").filter(|types| types.contains("gpu") && allocation.nodes.len() == 1)?;
    let details = allocation.job.describe().ok()?;
    let gpus = fewest_on_a_node(&details).filter(|&gpus| gpus > 1)?;
    Some(["--gpus-per-task=0".into(), format!("--gpus-per-node={gpus}")])
}

/// From the lines that `--details` adds.
fn fewest_on_a_node(details: &str) -> Option<u32> {
    let gpus = |line: &str| {
        let resources = line.split(' ').find_map(|word| word.strip_prefix("GRES=")).unwrap_or_default();
        let count = |resource: &str| resource.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok();
        resources.split(',').filter(|it| it.starts_with("gpu:")).filter_map(count).sum()
    };
    details.lines().filter(|line| line.contains(" CPU_IDs=")).map(gpus).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_of_all_types_are_counted_and_other_resources_are_not() {
        let details = "JobId=7 JobName=x\n   NumNodes=3 NumCPUs=6\n   JOB_GRES=gpu:8
             Nodes=n[1-2] CPU_IDs=2-3 Mem=0 GRES=gpu:3(IDX:0,2-3)
             Nodes=n3 CPU_IDs=2 Mem=0 GRES=gpu:a100:1(IDX:0),gpu:h100:1(IDX:3),nic:4(IDX:0-3)";
        assert_eq!(fewest_on_a_node(details), Some(2));
        assert_eq!(fewest_on_a_node(&format!("{details}\n Nodes=n5 CPU_IDs=0 Mem=0 GRES=")), Some(0));
        assert_eq!(fewest_on_a_node("JobId=7"), None);
    }
}
