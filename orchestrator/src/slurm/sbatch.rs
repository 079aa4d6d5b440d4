//! Queues a script, and learns which job it became even if `sbatch` does not say.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use super::{Cluster, SlurmJob, command};
use crate::exit::refuse;
use crate::messages;
use crate::run_dir::RunDir;

pub struct Submitted {
    pub job: SlurmJob,
    /// Whether a cluster was asked for, in which case `sbatch` names it to the user.
    pub names_cluster: bool,
}

/// Queues the script that was made from `source`. The run is discarded only if there is certainly no job.
pub fn submit(
    wrapped: &[u8],
    source: &Path,
    options: &[OsString],
    arguments: &[OsString],
    dir: &RunDir,
) -> Result<Submitted> {
    let (file, output) = run(wrapped, source, options, arguments).inspect_err(|_| dir.discard())?;
    let [answer, complaint] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let find = || find(file.path(), &clusters_asked_for(options, wrapped));
    let submitted = match job_in(&answer) {
        Some((id, cluster)) => Submitted::new(id, Cluster::named(cluster)),
        // Slurm had the job before sbatch ended, but `--quiet` hides its number. `--test-only` queues none.
        None if output.status.success() => match find() {
            Ok(Some(submitted)) => submitted,
            Ok(None) => {
                dir.discard();
                bail!("sbatch queued no job")
            }
            Err(why) => bail!(doubt(dir, &why)),
        },
        None if output.status.code().is_some() && is_refusal(&complaint) => {
            dir.discard();
            refuse!("Slurm did not accept the job, for the reason above")
        }
        // The controller may get to the request some time after sbatch has given up on it.
        None => {
            messages::note("sbatch got no answer. Looking for the job in the queue");
            command::persist(|| find()?.ok_or("it is not in the queue so far".to_owned()))
                .or_else(|why| bail!(doubt(dir, &why)))?
        }
    };
    dir.note_job(&submitted.job);
    Ok(submitted)
}

impl Submitted {
    fn new(id: &str, cluster: Cluster) -> Submitted {
        let names_cluster = cluster.name().is_some();
        let cluster = if names_cluster { cluster } else { Cluster::local() };
        Submitted { job: SlurmJob { id: id.into(), cluster }, names_cluster }
    }

    /// As `sbatch` would print it.
    pub fn announcement(&self, is_parsable: bool) -> String {
        match (is_parsable, self.job.cluster.name().filter(|_| self.names_cluster)) {
            (true, None) => self.job.id.clone(),
            (true, Some(cluster)) => format!("{};{cluster}", self.job),
            (false, None) => format!("Submitted batch job {}", self.job),
            (false, Some(cluster)) => format!("Submitted batch job {} on cluster {cluster}", self.job),
        }
    }
}

fn is_refusal(complaint: &str) -> bool {
    let verdict = complaint.trim().lines().last().unwrap_or_default();
    !command::may_pass(verdict) || verdict.contains("(connect failure)")
}

fn doubt(dir: &RunDir, why: &str) -> String {
    format!(
        "cannot tell whether Slurm took the job: {why}. Look in `squeue --me` before you submit it again. If it runs, \
         its profile will be in {}",
        dir.quoted()
    )
}

/// The user's own command, so it has no time limit, and its complaints are shown as they come.
fn run(
    wrapped: &[u8],
    source: &Path,
    options: &[OsString],
    arguments: &[OsString],
) -> Result<(NamedTempFile, Output)> {
    let mut builder = tempfile::Builder::new();
    // The name must be this job's alone, since it may have to be found by it.
    builder.rand_bytes(12);
    // Beside its source, since scripts find their own folder from the path that `scontrol show job` gives.
    let beside = builder.tempfile_in(std::path::absolute(source)?.with_file_name(""));
    let mut file = beside.or_else(|_| builder.tempfile()).context("cannot make a temporary file")?;
    file.write_all(wrapped)?;
    let mut sbatch = Command::new("sbatch");
    sbatch.arg("--parsable").args(options).arg(file.path()).args(arguments);
    let Ok(mut child) = sbatch.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    else {
        refuse!("sbatch was not found. Without Slurm, use `rankscope run`")
    };
    let lines = child.stderr.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n'));
    let mut stderr = Vec::new();
    for mut line in lines.map_while(Result::ok) {
        line.push(b'\n');
        let _ = std::io::stderr().write_all(&line);
        stderr.extend(line);
    }
    Ok((file, Output { stderr, ..child.wait_with_output()? }))
}

/// The id and the cluster in what `sbatch --parsable` printed. Some sites' filters print a banner first.
pub fn job_in(text: &str) -> Option<(&str, Option<&str>)> {
    let lines = text.lines().rev().map(str::trim);
    let mut jobs = lines.map(|line| line.split_once(';').map_or((line, None), |(id, rest)| (id, Some(rest))));
    jobs.find(|(id, _)| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The job whose script was this file. Of a heterogeneous one's components, the first.
fn find(script: &Path, clusters: &[Cluster]) -> Result<Option<Submitted>, String> {
    let name = script.file_name().unwrap_or_default().to_string_lossy();
    let mut trouble = None;
    for cluster in clusters.iter().chain([&Cluster::default()]) {
        let jobs = cluster.own_jobs("%F|%o").map_err(|why| trouble = Some(why)).unwrap_or_default();
        let ours =
            jobs.lines().filter_map(|line| line.split_once('|')).filter(|(_, path)| path.contains(&*name));
        if let Some(id) = ours.filter_map(|(id, _)| id.parse::<u32>().ok()).min() {
            return Ok(Some(Submitted::new(&id.to_string(), cluster.clone())));
        }
    }
    trouble.map_or(Ok(None), |why| Err(command::last_words(&why).into()))
}

/// Every cluster that the command line, the directives or the environment name.
fn clusters_asked_for(options: &[OsString], script: &[u8]) -> Vec<Cluster> {
    let script = String::from_utf8_lossy(script);
    let directives =
        script.lines().filter_map(|line| line.strip_prefix("#SBATCH")).flat_map(shlex::Shlex::new);
    let mut words = options.iter().map(|option| option.to_string_lossy().into_owned()).chain(directives);
    let mut clusters = Cluster::wanted();
    while let Some(word) = words.next() {
        let list = match word.split_once('=') {
            Some(("--clusters" | "--cluster", list)) => Some(list.to_owned()),
            _ if ["--clusters", "--cluster", "-M"].contains(&word.as_str()) => words.next(),
            _ => word.strip_prefix("-M").map(String::from),
        };
        clusters.extend(Cluster::listed(&list.unwrap_or_default()));
    }
    clusters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_are_found_in_each_spelling() {
        let script = b"#!/bin/sh\n#SBATCH -N2 -M b,c\n#SBATCH --clusters d --cluster-constraint=x\n#SBATCH -Me # -M f\n";
        let clusters = clusters_asked_for(&["--clusters=a".into(), "-Mall".into()], script);
        assert_eq!(clusters.iter().filter_map(Cluster::name).collect::<String>(), "abcde");
    }
}
