//! Starts an agent on each host of an `mpirun` outside Slurm. The probe sees to it that our variables get there.

use std::process::Command;

use crate::slurm::command::{output, time_limit};

/// Options that say which hosts there are or how to reach them, with how many values each takes.
/// Open MPI takes each with one dash or two.
const HOST_OPTIONS: [&str; 8] =
    ["H", "host", "hosts", "hostfile", "machinefile", "machine", "default-hostfile", "f"];
const ACCESS_OPTIONS: &[(&str, usize)] = &[
    ("mca", 2),
    ("gmca", 2),
    ("prtemca", 2),
    ("pmixmca", 2),
    ("tune", 1),
    ("am", 1),
    ("launch-agent", 1),
    ("prefix", 1),
    ("allow-run-as-root", 0),
    ("launcher", 1),
    ("launcher-exec", 1),
    ("bootstrap", 1),
    ("bootstrap-exec", 1),
    ("iface", 1),
    ("localhost", 1),
];
/// Other common options with values, so that a value is not taken for the program.
const OTHER_OPTIONS: &[(&str, usize)] = &[
    ("n", 1),
    ("np", 1),
    ("N", 1),
    ("c", 1),
    ("x", 1),
    ("ppn", 1),
    ("npernode", 1),
    ("map-by", 1),
    ("bind-to", 1),
    ("rank-by", 1),
    ("wdir", 1),
    ("genv", 2),
    ("env", 2),
    ("genvlist", 1),
    ("envlist", 1),
    ("omca", 2),
    ("perhost", 1),
    ("npersocket", 1),
    ("wd", 1),
    ("path", 1),
    ("timeout", 1),
    ("stdin", 1),
    ("output", 1),
    ("output-filename", 1),
    ("display", 1),
];

/// The launcher with options for one process a host, or `None` if `words` names no hosts.
pub fn one_a_host(words: &[String]) -> Option<Command> {
    let options = host_options(words)?;
    let version = output(Command::new(&words[0]).arg("--version"), time_limit()).ok()?;
    let is_open_mpi = ["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name));
    let placement: &[&str] =
        if is_open_mpi { &["--map-by", "ppr:1:node", "--bind-to", "none"] } else { &["-ppn", "1"] };
    let mut command = Command::new(&words[0]);
    command.args(options).args(placement);
    Some(command)
}

fn host_options(words: &[String]) -> Option<Vec<String>> {
    let (mut kept, mut names_hosts, mut rest) = (Vec::new(), false, words.get(1..)?);
    while let Some(option) = rest.first().and_then(|word| word.strip_prefix('-')) {
        let (name, is_joined) = option
            .trim_start_matches('-')
            .split_once('=')
            .map_or((option.trim_start_matches('-'), false), |(name, _)| (name, true));
        let values_in = |table: &[(&str, usize)]| {
            table.iter().find(|(known, _)| *known == name).map(|&(_, values)| values)
        };
        let wanted = HOST_OPTIONS
            .contains(&name)
            .then_some(1)
            .inspect(|_| names_hosts = true)
            .or(values_in(ACCESS_OPTIONS));
        let values = match wanted.or(values_in(OTHER_OPTIONS)) {
            _ if is_joined => 0,
            // Hydra also takes `-genv NAME=value`.
            Some(2) if rest.get(1)?.contains('=') => 1,
            known => known.unwrap_or(0),
        };
        let taken = rest.split_off(..1 + values)?;
        if wanted.is_some() {
            kept.extend_from_slice(taken);
        }
    }
    names_hosts.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(line: &str) -> Option<String> {
        host_options(&shlex::split(line).unwrap()).map(|words| words.join(" "))
    }

    #[test]
    fn only_the_launchers_own_host_options_are_kept() {
        assert_eq!(
            kept("mpirun -np 8 --oversubscribe -H a:4,b:4 --mca btl tcp ./app -f x").unwrap(),
            "-H a:4,b:4 --mca btl tcp"
        );
        assert_eq!(kept("mpiexec -genv A 1 -f hosts -n 2 ./app").unwrap(), "-f hosts");
        assert_eq!(kept("mpiexec -genv A=1 -perhost 2 -hosts a,b ./app").unwrap(), "-hosts a,b");
        assert_eq!(kept("mpirun --tune site.conf -H a ./app").unwrap(), "--tune site.conf -H a");
        assert_eq!(kept("mpirun -np 2 ./app --host elsewhere"), None);
    }
}
