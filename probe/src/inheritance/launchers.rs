//! Launchers hand an environment to other machines, where no probe is there to mend it. So the probe
//! that is in the launcher sees to it, wherever a script has put the launcher and its options.

use std::ffi::c_char;

use rankscope_spool::preload::{self, ENTRY, LD_PRELOAD};
use rankscope_spool::settings::{SLURM_JOBS, Settings};

use super::command_line::{self, CommandLine, get, is_ours, preload_list};
use super::variables::Variables;
use super::{own_view, srun};

/// # Safety
/// These are what `main` will get.
pub unsafe fn on_load(count: usize, arguments: *mut *const c_char) -> Option<()> {
    // SAFETY: the caller's promise.
    let mut line = unsafe {
        Variables::note_first(count, arguments);
        CommandLine(std::slice::from_raw_parts_mut(arguments, count))
    };
    let entry = || Settings::from_env().and(get(ENTRY));
    match line.program().unwrap_or_default() {
        "srun" => srun::prepare(&mut line, &entry()?),
        "mpirun" | "mpiexec" | "orterun" | "prterun" => stay_in_front(&mut line, &entry()?),
        // The job that it queues is not recorded, and may outlive the run directory, where the probe is.
        "sbatch" if get(SLURM_JOBS).is_some() => {
            command_line::remove_probe();
            command_line::remove(ENTRY);
            preload::INJECTIONS.into_iter().filter(|name| is_ours(name)).for_each(command_line::remove);
        }
        // These hand their environment on by themselves.
        "sbatch" | "aprun" | "jsrun" | "flux" | "hydra_pmi_proxy" | "orted" | "prted" => {}
        _ => own_view::make()?,
    }
    Some(())
}

/// Adds the probe to Open MPI's `-x LD_PRELOAD=…`, and to MPICH's `-genv` and `-env` in both their forms.
fn stay_in_front(line: &mut CommandLine, entry: &str) {
    for at in 1..line.0.len() {
        let option = line.word(at - 1).filter(|word| word.starts_with('-')).unwrap_or_default();
        if !["x", "genv", "env"].contains(&option.trim_start_matches('-')) {
            continue;
        }
        let Some(rest) = line.word(at).and_then(|word| word.strip_prefix(LD_PRELOAD)) else { continue };
        if let Some(theirs) = rest.strip_prefix('=') {
            line.replace(at, format!("{LD_PRELOAD}={}", preload_list(Some(entry), theirs)));
        } else if let Some(theirs) = line.word(at + 1).filter(|_| rest.is_empty() && option.ends_with("env"))
        {
            line.replace(at + 1, preload_list(Some(entry), theirs));
        }
    }
}
