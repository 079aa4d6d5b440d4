//! Whether a task that is pending will ever start. Many sites accept jobs that cannot.

/// The reasons for which a task only waits its turn.
#[rustfmt::skip]
const TURN: &[&str] = &[
    "None", "Priority", "Resources", "Dependency", "JobArrayTaskLimit", "BeginTime", "Prolog", "Cleaning", "SchedDefer",
    "Licenses", "Reservation",
];
/// Parts of the codes that speak of the job itself, and that no other job's end can change.
#[rustfmt::skip]
const HOPELESS: &[&str] = &[
    "PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "BadConstraints", "Invalid", "NotAllowed",
    "DependencyNeverSatisfied", "PerJob", "PerNode", "QOSMin", "MaxMemPerLimit", "ReservationDeleted",
    "JobHoldMaxRequeue", "DeadLine",
];
/// Slurm puts a sentence in place of a code to say why it refuses or holds a job. These few say that nodes are
/// away, or in use.
const OF_NODES: &[&str] = &["ReqNodeNotAvail", "Nodes_required_for_job_are"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prospect {
    /// It waits its turn, however long that takes.
    Turn,
    /// A hold, a limit that it shares with other jobs, or nodes that are away. That may pass, or not.
    Blocked,
    /// Slurm holds it because a node could not start it. Another may.
    NodeFault,
    Never,
}

impl Prospect {
    /// `reason` is `squeue`'s.
    pub fn of(reason: &str) -> Prospect {
        let words = reason.replace(' ', "_");
        match words.as_str() {
            words if words.is_empty() || TURN.contains(&words) => Prospect::Turn,
            words if words.ends_with("requeued_held") => Prospect::NodeFault,
            words if OF_NODES.iter().any(|start| words.starts_with(start)) => Prospect::Blocked,
            words if words.contains('_') || HOPELESS.iter().any(|part| words.contains(part)) => {
                Prospect::Never
            }
            _ => Prospect::Blocked,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reasons are Slurm's own, from `job_state_reason.c` and the places that set `state_desc`.
    #[test]
    fn reasons_are_told_apart() {
        let check = |prospect, reasons: &str| {
            reasons
                .split(';')
                .for_each(|reason| assert_eq!(Prospect::of(reason.trim()), prospect, "{reason}"))
        };
        check(
            Prospect::Never,
            "QOSNotAllowed; AccountNotAllowed; MaxMemPerLimit; QOSMaxCpuPerNode; AssocMaxGRESPerNode; ReservationDeleted;
             ReservationInvalid; JobHoldMaxRequeue; QOSMaxWallDurationPerJobLimit; InvalidQOS; QOSMinGRES;
             Reservation night was deleted; uid 7 not in group permitted to use this partition (a). groups allowed: b;
             Job's QOS not permitted to use this partition (a allows b not c); job requeued in held state",
        );
        check(
            Prospect::Blocked,
            "JobHeldAdmin; PartitionDown; QOSMaxNodePerUserLimit; MaxNodePerAccount; AssocGrpBillingMinutes; Unheard;
             ReqNodeNotAvail, Reserved for maintenance; ReqNodeNotAvail, UnavailableNodes:n[1-2];
             Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
        );
        check(Prospect::NodeFault, "launch failed requeued held; user env retrieval failed requeued held");
        check(Prospect::Turn, "Priority; Resources; Dependency; JobArrayTaskLimit; Reservation");
    }
}
