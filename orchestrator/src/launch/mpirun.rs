//! Reaches the other hosts of an `mpirun` outside Slurm: with our variables, and with an agent for each.

use std::process::Command;

use super::install::{Installed, OPEN_MPI_CONF};

/// Options that say which hosts there are or how to reach them, with how many values each takes.
/// Open MPI takes each with one dash or two.
const HOST_OPTIONS: [&str; 7] = ["H", "host", "hosts", "hostfile", "machinefile", "default-hostfile", "f"];
const ACCESS_OPTIONS: [(&str, usize); 10] = [
    ("mca", 2),
    ("prtemca", 2),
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
const OTHER_OPTIONS: [(&str, usize); 14] = [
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
    ("gmca", 2),
];

/// The launcher with options for one process a host, or `None` if `words` names no hosts.
pub fn one_a_host(words: &[String]) -> Option<Command> {
    let options = host_options(words)?;
    let version = Command::new(&words[0]).arg("--version").output().ok()?;
    let is_open_mpi =
        ["Open MPI", "OpenRTE"].iter().any(|name| String::from_utf8_lossy(&version.stdout).contains(name));
    let placement: &[&str] =
        if is_open_mpi { &["--map-by", "ppr:1:node", "--bind-to", "none"] } else { &["-ppn", "1"] };
    let mut command = Command::new(&words[0]);
    command.args(options).args(placement);
    Some(command)
}

/// Over ssh, Open MPI hands on only the variables that it is told to. It refuses to start if it is told
/// in two ways, so ours stay behind where the job or the site uses the other one.
pub fn forward_variables(job: &mut Command, words: &[String], installed: &Installed) {
    const FILES: &str = "OMPI_MCA_mca_base_envar_file_prefix";
    const OTHER_WAY: &str = "mca_base_env_list";
    if host_options(words).is_none() || job.get_args().any(|word| word.to_string_lossy().contains(OTHER_WAY))
    {
        return;
    }
    let info = std::path::Path::new(&words[0]).with_file_name("ompi_info");
    let settings = Command::new(info).args(["--parsable", "--level", "9", "--param", "mca", "base"]).output();
    let has_value = |line: &str| {
        line.split_once(&format!(":{OTHER_WAY}:value:")).is_some_and(|(_, value)| !value.is_empty())
    };
    if !settings.is_ok_and(|settings| String::from_utf8_lossy(&settings.stdout).lines().any(has_value)) {
        let theirs = std::env::var(FILES).map(|files| format!(",{files}")).unwrap_or_default();
        job.env(FILES, installed.path(OPEN_MPI_CONF) + &theirs);
    }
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
            .or(values_in(&ACCESS_OPTIONS));
        let values = if is_joined { 0 } else { wanted.or(values_in(&OTHER_OPTIONS)).unwrap_or(0) };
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
        assert_eq!(kept("mpirun -np 2 ./app --host elsewhere"), None);
    }
}
