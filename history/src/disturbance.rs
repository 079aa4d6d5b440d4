//! Whether the machine, and not the code, lost a run its time.

use rankscope_analysis::{AccountKind, FindingKind};
use serde::{Deserialize, Serialize};

use crate::statistics::lower_median;
use crate::{RunAccount, Summary};

/// A lack of cores is unusual from this much above the point's usual lack,
const MORE_LACK: f64 = 0.15;
/// and counts if it adds this share to the time. The agent and the system take a few percent on any full node.
const LEAST_LOSS: f64 = 0.05;
/// In a large job, a few helper threads count as busy in one run and not in the next.
const MORE_THREADS: f64 = 1.05;

/// How a run's ranks fared for cores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Of the time in which a rank wanted a core, the share in which it had none, on the rank that waited longest.
    pub lack: f64,
    /// How many threads the job and its child processes kept busy, over all ranks and steps.
    pub busy_threads: u32,
}

/// What the machine did to a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Disturbance {
    /// All of its ranks were stopped.
    Paused {
        /// For how long.
        paused_ns: i64,
    },
    /// Something else had its cores.
    NoCore {
        /// As in [`Load`].
        lack: f64,
        /// The same for the point's other runs.
        usual_lack: f64,
    },
}

impl Load {
    /// `None` without samples.
    pub(crate) fn of(account: &RunAccount, busy_threads: u32) -> Option<Load> {
        let worst =
            account.ranks.values().filter_map(|rank| rank.cores).max_by_key(|cores| cores.runnable_ns)?;
        let lack = worst.runnable_ns as f64 / (worst.runnable_ns + worst.on_cpu_ns).max(1) as f64;
        Some(Load { lack, busy_threads })
    }

    /// What is usual among these. Of two, it is the lesser lack.
    pub fn usual(loads: &[Load]) -> Option<Load> {
        Some(Load {
            lack: lower_median(loads.iter().map(|load| load.lack).collect())?,
            busy_threads: loads.iter().map(|load| load.busy_threads).max()?,
        })
    }
}

impl Disturbance {
    /// `usual` is the point's load, if that is known. A loss below half of the sweep's `threshold` does not count.
    pub fn of(run: &Summary, usual: Option<Load>, threshold: f64) -> Option<Disturbance> {
        let paused_ns = run.paused_ns.unwrap_or(0);
        if paused_ns > 0 && adds(paused_ns as f64, run.wall_ns?, threshold / 2.0) {
            return Some(Disturbance::Paused { paused_ns });
        }
        let (account, load, usual) = (run.account.as_ref()?, run.load?, usual?);
        // A job that starts more threads, or pins them together, has crowded itself.
        let is_own_doing = f64::from(load.busy_threads) > MORE_THREADS * f64::from(usual.busy_threads)
            || account.saving_ns(FindingKind::SharedCores) > 0;
        if is_own_doing || load.lack < usual.lack + MORE_LACK {
            return None;
        }
        // One rank without a core is little of a large job's account, and the finding has what it costs the others.
        let lost_ns = account.entry_ns(AccountKind::NoCore).max(account.saving_ns(FindingKind::NoCore));
        let odds = |lack: f64| lack / (1.0 - lack).max(f64::EPSILON);
        let unusual_ns = lost_ns as f64 * (1.0 - odds(usual.lack) / odds(load.lack));
        let judged_ns = run.wall_ns? - account.entry_ns(AccountKind::Startup);
        adds(unusual_ns, judged_ns, LEAST_LOSS.max(threshold / 2.0))
            .then_some(Disturbance::NoCore { lack: load.lack, usual_lack: usual.lack })
    }
}

/// Whether a time is longer by `share` than it would be without the loss.
fn adds(lost_ns: f64, whole_ns: i64, share: f64) -> bool {
    lost_ns >= share * (whole_ns as f64 - lost_ns)
}
