//! Ranks that are stuck.

use rankscope_analysis::{Finding, Hang, Site};

use super::{Explanation, positions};
use crate::words::capitalised;

/// The most ranks of a deadlock that are spelled out.
const MAX_CHAIN: usize = 8;

/// What attaches a debugger to the first rank to blame, while the job runs.
pub(super) fn debug_command(finding: &Finding, hang: &Hang) -> Option<String> {
    let rank = finding.ranks.first().or_else(|| hang.positions.first()?.ranks.first())?;
    Some(format!("rankscope debug {} --rank {rank}", hang.running_in.as_ref()?))
}

pub(super) fn explain(
    finding: &Finding,
    Hang { positions, cycle, site, last_seen, .. }: &Hang,
) -> Explanation {
    let mut text = capitalised(&positions::clauses(positions).join("; ")) + ".";
    if let Some(first) = cycle.first() {
        let chain: String = cycle.iter().take(MAX_CHAIN).map(|rank| format!("{rank} → ")).collect();
        let more = if cycle.len() > MAX_CHAIN { "… → " } else { "" };
        text += &format!(" This is a deadlock: ranks {chain}{more}{first} each wait for the next.");
    }
    if let Some((rank, line)) = last_seen {
        text += &format!(" Rank {rank} was last seen in {line}.");
    }
    let next_step = match site {
        Site::Dump if finding.ranks.is_empty() => {
            "No rank is known to be missing from these operations. NCCL_DEBUG=WARN shows faults of the network."
        }
        Site::Dump => {
            "Read those ranks' logs. One with nothing open is stuck on its host or has skipped a call. One that others have \
             passed has a fault in its GPU or its link."
        }
        Site::Mpi => return Explanation { text, next_step: None },
        Site::GpuWork => {
            "Look for a loop or a barrier that the kernel cannot leave. cuda-gdb -p PID shows where its threads are."
        }
        Site::GpuQueue => {
            "Run it with --gpu true, --hang-timeout and --cancel-on-hang, which get the stuck kernel's name from CUPTI."
        }
        Site::NcclKernel if !finding.ranks.is_empty() => {
            "Check that every rank makes the same NCCL calls in the same order."
        }
        Site::NcclKernel | Site::NcclCall => {
            "Check that all ranks make this call with the same sizes. NCCL_DEBUG=WARN shows faults of the network."
        }
    };
    Explanation::new(text, next_step)
}
