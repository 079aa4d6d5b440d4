//! Which cluster a question is for. A job's number means nothing without it.

use std::process::Command;

use serde::{Deserialize, Serialize};

use super::{Site, command};

/// A cluster's name. One with none is taken to be this machine's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster(Option<String>);

impl Cluster {
    pub fn named(name: Option<&str>) -> Cluster {
        Cluster(name.map(str::trim).filter(|name| !name.is_empty()).map(String::from))
    }

    /// This machine's, by name if Slurm answers.
    pub fn local() -> Cluster {
        Cluster::named(Site::ask().ok().flatten().and_then(|site| site.get("ClusterName")))
    }

    /// Those of a list such as `--clusters` takes. `all` names none.
    pub fn listed(list: &str) -> impl Iterator<Item = Cluster> {
        let names = list.split(',').filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("all"));
        names.map(|name| Cluster::named(Some(name)))
    }

    /// Those among which the environment has `sbatch` choose.
    pub fn wanted() -> Vec<Cluster> {
        let list = std::env::var("SLURM_CLUSTERS").or_else(|_| std::env::var("SBATCH_CLUSTERS"));
        Cluster::listed(&list.unwrap_or_default()).collect()
    }

    pub fn site(&self) -> Result<Site, String> {
        Site::read(&self.ask("scontrol", &["show", "config"])?)
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// What sends a command there. This machine's own gets none, since `--clusters` needs an accounting database.
    pub fn option(&self) -> Result<Option<String>, String> {
        let Some(name) = self.name() else { return Ok(None) };
        let variable = |name| std::env::var(name).ok();
        let runs_there =
            variable("SLURMD_NODENAME").is_some() && variable("SLURM_CLUSTER_NAME").as_deref() == Some(name);
        let is_local = runs_there
            || Site::ask()?
                .and_then(|site| site.get("ClusterName"))
                .is_some_and(|it| it.eq_ignore_ascii_case(name));
        Ok((!is_local).then(|| format!("--clusters={name}")))
    }

    pub fn command(&self, program: &str) -> Result<Command, String> {
        let mut command = command::plain(program);
        command.args(self.option()?);
        Ok(command)
    }

    /// A command's output, or else its complaint.
    pub fn ask(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let text = command::output(self.command(program)?.args(arguments), command::time_limit())?;
        // squeue prints this heading even with --noheader.
        Ok(text.split_inclusive('\n').filter(|line| !line.starts_with("CLUSTER: ")).collect())
    }

    /// A line in `format` for each of this user's jobs, with those that ended in the last few minutes.
    pub fn own_jobs(&self, format: &str) -> Result<String, String> {
        let user = format!("--user={}", rustix::process::getuid().as_raw());
        let mut squeue = self.command("squeue")?;
        squeue.args(["--noheader", "--all", "--array", "--states=all", &format!("--format={format}"), &user]);
        // The list may be long, and no job waits for it.
        command::output(&mut squeue, 4 * command::time_limit())
    }
}
