//! Which rank of which launch a process is, by its launcher's variables.

use std::collections::BTreeMap;

use rankscope_spool::Process;
use rankscope_spool::nccl::Membership;
use rankscope_trace::ProcessInfo;

/// Under `mpirun` and `torchrun`, Slurm's variables are present and describe the launcher's own
/// task, so the innermost launcher comes first.
const RANK_AND_SIZE: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// A process's rank and the size of its launch. Without a launcher it is rank 0 of 1.
pub fn rank_and_size(variables: &BTreeMap<String, String>) -> (u32, u32) {
    let number = |name: &str| variables.get(name)?.parse::<u32>().ok();
    let mut given = RANK_AND_SIZE.iter().filter_map(|(rank, size)| number(rank).zip(number(size)));
    given
        .find(|&(rank, size)| rank < size && size as usize <= rankscope_trace::Members::LIMIT)
        .unwrap_or((0, 1))
}

/// What the ranks of one launch have in common. Empty without a launcher.
pub fn launch(variables: &BTreeMap<String, String>) -> String {
    let get = |name: &str| variables.get(name).map(String::as_str);
    let step =
        get("SLURM_STEP_ID").map(|step| format!("step {}.{step}", get("SLURM_JOB_ID").unwrap_or_default()));
    // Each node may run its own torchrun, from a step or a shell of its own.
    let torch = get("TORCHELASTIC_RUN_ID")
        .map(|id| format!("torchrun {id} {}", get("TORCHELASTIC_RESTART_COUNT").unwrap_or("0")));
    let named = || get("HYDRA").or(get("PMIX_NAMESPACE")).map(String::from);
    let unnamed = || (rank_and_size(variables).1 > 1).then(|| "unnamed".into());
    torch.or_else(named).or(step).or_else(unnamed).unwrap_or_default()
}

/// Ranks that a program starts by itself, as `torch.multiprocessing.spawn` does, have no launcher's
/// variables or only their parent's. Their largest communicator of NCCL or gloo then says who they are.
pub fn take_from_nccl(info: &mut ProcessInfo, process: &Process, member: Option<&Membership>) {
    let is_unnamed = info.mpi_library.is_none() && (info.ranks == 1 || process.is_offshoot);
    if let Some(member) = member.filter(|member| is_unnamed && member.size > info.ranks) {
        (info.rank, info.ranks, info.launch) = (member.rank, member.size, member.label.clone());
    }
}

/// Whether torchrun started the process, or one of its ancestors.
pub fn is_torchrun_rank(variables: &BTreeMap<String, String>) -> bool {
    variables.contains_key("TORCHELASTIC_RUN_ID")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> BTreeMap<String, String> {
        text.split(' ')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn the_innermost_launcher_names_the_rank() {
        let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0 SLURM_JOB_ID=9";
        assert_eq!(rank_and_size(&variables(slurm)), (1, 2));
        assert_eq!(rank_and_size(&variables(&format!("{slurm} PMI_RANK=5 PMI_SIZE=8"))), (5, 8));
        assert_eq!(
            rank_and_size(&variables(&format!("{slurm} PMI_RANK=5 PMI_SIZE=8 RANK=11 WORLD_SIZE=16"))),
            (11, 16)
        );
    }

    #[test]
    fn a_batch_shell_and_a_stray_rank_variable_are_no_launch() {
        for text in ["SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=9", "RANK=captain", "RANK=9 WORLD_SIZE=4"] {
            assert_eq!((rank_and_size(&variables(text)), launch(&variables(text))), ((0, 1), String::new()));
        }
    }
}
