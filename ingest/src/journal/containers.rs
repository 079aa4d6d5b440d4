//! Gives the processes of containers the pids that the agent saw. Inside, every rank of a node may have the
//! same one, and none can see the task that started its container.

use rankscope_spool::Process;

use super::family::Member;
use super::samples::Stream;

/// `streams` is in order of start. A process that the agent never saw keeps its pid.
pub fn renumber(processes: &mut [Member], streams: &[Stream]) {
    let contained: Vec<_> = streams.iter().filter_map(|it| Some((it, it.origin.inside.as_ref()?))).collect();
    for at in 0..processes.len() {
        let starter = starter_outside(&processes[..at], &processes[at].process);
        let Member { key, process, .. } = &mut processes[at];
        // A later container may get the namespace's number again.
        let seen = contained.iter().find(|(stream, inside)| {
            (Some(inside.namespace), inside.own_pid) == (process.pid_namespace, key.pid)
                && stream.frames.last_time_ns() >= process.start_ns
        });
        if let Some((stream, inside)) = seen {
            key.pid = stream.key.pid;
            process.ancestors.clone_from(&inside.ancestors);
        } else {
            process.ancestors.extend(starter);
        }
    }
}

/// The task in another namespace from which a process has its launcher's variables.
fn starter_outside(earlier: &[Member], process: &Process) -> Option<u32> {
    let is_starter = |task: &Process| {
        task.pid_namespace != process.pid_namespace
            && !task.awake
            && process.launcher.iter().all(|(name, value)| task.launcher.get(name) == Some(value))
    };
    let found = earlier.iter().rfind(|task| !process.launcher.is_empty() && is_starter(&task.process));
    found.map(|task| task.key.pid)
}
