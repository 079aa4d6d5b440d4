//! The job that a process runs in, and steps of our own in it.

use std::process::Command;

use super::step_environment::{self, Exposure};
use super::{Cluster, Site, SlurmJob};

/// A job's nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub job: SlurmJob,
    /// What `srun --jobid` takes.
    number: String,
    /// How many nodes each component has. Only a heterogeneous job has more than one.
    pub nodes: Vec<u32>,
}

impl Allocation {
    /// The allocation that this process runs in.
    pub fn current() -> Option<Allocation> {
        Allocation::described_by(|name| std::env::var(name).ok())
    }

    /// The ids of the current one's components, separated by commas; empty outside any.
    pub fn current_job_ids() -> String {
        let is_id = |name: &str| name == "SLURM_JOB_ID" || name.starts_with("SLURM_JOB_ID_HET_GROUP_");
        let ids = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_id));
        ids.map(|(_, id)| id.to_string_lossy().into_owned()).collect::<Vec<_>>().join(",")
    }

    /// An `srun` that lacks only its program. It takes nothing from other steps, or from how they are started.
    pub fn task_on_each_node(&self, site: &Site, component: usize, exposure: Exposure) -> Command {
        let mut srun = Command::new("srun");
        step_environment::set(&mut srun, exposure);
        // Under `salloc --clusters`, that variable already leads srun to the job's controller.
        if std::env::var_os("SLURM_WORKING_CLUSTER").is_none() {
            srun.args(self.job.cluster.option().ok().flatten());
        }
        srun.args([
            "--job-name=rankscope",
            "--overlap",
            "--mpi=none",
            "--cpu-bind=none",
            "--export=ALL",
            "--quiet",
        ]);
        // One task's end must not be the others'.
        srun.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]);
        // Without -n the job's task count wins, and Slurm starts one for every rank.
        let nodes = self.nodes[component];
        srun.args([
            format!("--jobid={}", self.number),
            format!("-N{nodes}"),
            format!("-n{nodes}"),
            "--ntasks-per-node=1".into(),
        ]);
        srun.args((self.nodes.len() > 1).then(|| format!("--het-group={component}")));
        // There, each step would otherwise use up one of a node's few network identities.
        srun.args(
            site.get("SwitchType").filter(|kind| kind.contains("slingshot")).map(|_| "--network=no_vni"),
        );
        srun
    }

    pub fn described_by(variable: impl Fn(&str) -> Option<String>) -> Option<Allocation> {
        let number = |name: &str| variable(name)?.parse::<u32>().ok();
        let component = |group| number(&format!("SLURM_JOB_NUM_NODES_HET_GROUP_{group}"));
        let components: Option<Vec<u32>> =
            number("SLURM_HET_SIZE").and_then(|size| (0..size).map(component).collect());
        let own = variable("SLURM_JOB_ID_HET_GROUP_0").or_else(|| variable("SLURM_JOB_ID"))?;
        // The last task of an array has the array's own number, which stands for all of them.
        let task =
            variable("SLURM_ARRAY_TASK_ID").filter(|_| variable("SLURM_ARRAY_JOB_ID").as_ref() == Some(&own));
        Some(Allocation {
            job: SlurmJob {
                id: task.map_or(own.clone(), |task| format!("{own}_{task}")),
                cluster: Cluster::named(variable("SLURM_CLUSTER_NAME").as_deref()),
            },
            number: own,
            nodes: components.unwrap_or_else(|| vec![number("SLURM_JOB_NUM_NODES").unwrap_or(1)]),
        })
    }
}
