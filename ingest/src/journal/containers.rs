//! Gives the processes of containers the pids that the agent saw. Inside, every rank of a node may have the
//! same one, and none can see the task that started its container.

use std::collections::BTreeMap;

use rankscope_spool::{Process, ProcessKey};

use super::records::Frames;
use super::samples::Stream;

/// The keys that were changed, each with what it was.
pub struct OwnKeys(BTreeMap<ProcessKey, ProcessKey>);

impl OwnKeys {
    /// The key with the pid that the process's own records go by.
    pub fn of(&self, key: &ProcessKey) -> ProcessKey {
        *self.0.get(key).unwrap_or(key)
    }
}

/// `streams` is in order of start. A process that the agent never saw keeps its pid.
pub fn renumber(processes: &mut [(ProcessKey, Process, &Frames)], streams: &[Stream]) -> OwnKeys {
    let contained: Vec<_> = streams.iter().filter_map(|it| Some((it, it.inside.as_ref()?))).collect();
    let mut own_keys = BTreeMap::new();
    for at in 0..processes.len() {
        let starter = starter_outside(&processes[..at], &processes[at].1);
        let (key, process, _) = &mut processes[at];
        // A later container may get the namespace's number again.
        let seen = contained.iter().find(|(stream, inside)| {
            (Some(inside.namespace), inside.own_pid) == (process.pid_namespace, key.pid)
                && stream.frames.last_time_ns() >= process.start_ns
        });
        if let Some((stream, inside)) = seen {
            let outer = ProcessKey { pid: stream.key.pid, ..*key };
            own_keys.insert(outer, std::mem::replace(key, outer));
            process.ancestors.clone_from(&inside.ancestors);
        } else {
            process.ancestors.extend(starter);
        }
    }
    OwnKeys(own_keys)
}

/// The task in another namespace from which a process has its launcher's variables.
fn starter_outside(earlier: &[(ProcessKey, Process, &Frames)], process: &Process) -> Option<u32> {
    let is_it = |task: &Process| {
        task.pid_namespace != process.pid_namespace
            && !task.awake
            && process.launcher.iter().all(|(name, value)| task.launcher.get(name) == Some(value))
    };
    let found = earlier.iter().rfind(|(_, task, _)| !process.launcher.is_empty() && is_it(task));
    found.map(|(key, ..)| key.pid)
}
