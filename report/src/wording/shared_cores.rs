//! Ranks or threads that are pinned to the same cores.

use rankscope_analysis::{Finding, SharedCores};

use super::Explanation;
use crate::words::{capitalised, counted, duration, numbered, percent};

pub(super) fn explain(finding: &Finding, shared: &SharedCores) -> Explanation {
    let mut who = numbered("rank", shared.ranks.clone());
    if shared.ranks.len() != shared.threads {
        who = format!("{} of {who}", counted(shared.threads, "busy thread"));
    }
    let cpus = &shared.cpus.0;
    let mut text = format!(
        "{} are pinned to the same {} ({} on {}), and wait for one {} of the time, {} each.",
        capitalised(&who),
        if cpus.len() == 1 { "core".into() } else { counted(cpus.len(), "core") },
        numbered("CPU", cpus.clone()),
        shared.node,
        percent(shared.waiting),
        duration(shared.waiting_ns),
    );
    let others: Vec<u32> =
        finding.ranks.iter().copied().filter(|rank| !shared.ranks.contains(rank)).collect();
    if !others.is_empty() {
        text += &format!(" It is the same for {}.", numbered("rank", others));
    }
    Explanation::new(text, remedy(shared))
}

fn remedy(shared: &SharedCores) -> String {
    let SharedCores { node_cpus, node_threads, rank_threads, .. } = *shared;
    let binding = format!("srun --cpus-per-task={rank_threads} --cpu-bind=cores");
    if node_threads > node_cpus {
        let fewer = match node_cpus / rank_threads {
            0 => format!("set OMP_NUM_THREADS={node_cpus} and use `srun --cpus-per-task={node_cpus}`"),
            fitting => format!("use `{binding} --ntasks-per-node={fitting}` on more nodes"),
        };
        format!("The node has {} for {node_threads} busy threads, so {fewer}.", counted(node_cpus, "CPU"))
    } else if shared.ranks.len() == 1 && shared.rank_cpus >= rank_threads {
        format!(
            "The rank has CPUs enough. Keep `{binding}`, and set OMP_PLACES=cores and OMP_PROC_BIND=spread."
        )
    } else {
        format!(
            "Give each rank cores of its own with `{binding}`, or \
             `mpirun --map-by slot:PE={rank_threads} --bind-to core`."
        )
    }
}
