//! A cluster's configuration, and whether this machine has a cluster at all.

use std::collections::BTreeMap;
use std::sync::{Once, OnceLock};
use std::time::Duration;

use super::command;
use crate::{messages, shell};

#[derive(Clone)]
pub struct Site(BTreeMap<String, String>);

impl Site {
    /// This machine's. `None` only where there is certainly no Slurm: one that is slow or fails is an error,
    /// since a job would otherwise start on the login node. It asks afresh until it has had an answer.
    pub fn ask() -> Result<Option<&'static Site>, String> {
        static SITE: OnceLock<Option<Site>> = OnceLock::new();
        if let Some(site) = SITE.get() {
            return Ok(site.as_ref());
        }
        let site =
            match command::output(command::plain("scontrol").args(["show", "config"]), command::time_limit())
            {
                Ok(text) => Some(Site::read(&text)?),
                Err(_) if ["scontrol", "sbatch"].iter().all(|name| shell::find(name).is_none()) => None,
                Err(complaint)
                    if has_no_cluster(&complaint, std::env::var_os("SLURM_CONF_SERVER").is_some()) =>
                {
                    None
                }
                Err(complaint) => return Err(command::last_words(&complaint).into()),
            };
        Ok(SITE.get_or_init(|| site).as_ref())
    }

    /// The same, but it waits out a controller that is busy or restarting.
    pub fn ask_patiently() -> Result<Option<&'static Site>, String> {
        let said = Once::new();
        let say = |why: &String| said.call_once(|| messages::note(format!("waiting for Slurm ({why})")));
        command::persist(|| Site::ask().inspect_err(say))
    }

    pub(super) fn read(text: &str) -> Result<Site, String> {
        let entry =
            |line: &str| line.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
        let site = Site(text.lines().filter_map(entry).collect());
        if site.0.is_empty() { Err("scontrol showed no configuration".into()) } else { Ok(site) }
    }

    /// What is known of this machine's with no controller to ask: the version of its commands.
    pub fn of_commands() -> Site {
        let text = command::output(command::plain("srun").arg("--version"), Duration::from_secs(30));
        let version = text.ok().and_then(|text| Some(text.split_whitespace().last()?.to_owned()));
        Site(version.map(|version| ("SLURM_VERSION".into(), version)).into_iter().collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|&value| value != "(null)")
    }

    pub fn version(&self) -> &str {
        self.get("SLURM_VERSION").unwrap_or("of an unknown version")
    }

    /// Before 22.05, `--overlap` shares only CPUs, so an agent's step could hold up the job's.
    pub fn steps_can_overlap(&self) -> bool {
        let mut numbers = self.version().split('.').map(|part| part.parse::<u32>().ok());
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|version| version >= (22, 5))
    }
}

/// Whether the commands are installed, but nothing names a cluster for them.
fn has_no_cluster(complaint: &str, has_server: bool) -> bool {
    // With no file they look in DNS, and "lookup failure" is a name server that did not answer.
    let found_none = complaint.contains("configuration source") && !complaint.contains("lookup failure");
    (found_none && !has_server) || (complaint.contains("is empty") && complaint.contains("ClusterName needs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_that_is_out_of_reach_is_not_absent() {
        let from_dns = |answer| {
            format!(
                "res_nsearch error: {answer}\nDNS SRV lookup failed\nCould not establish a configuration source"
            )
        };
        let from_file =
            |why| format!("{why}\nClusterName needs to be specified\nUnable to process configuration file");
        assert!(has_no_cluster(&from_dns("Unknown host"), false));
        assert!(has_no_cluster(&from_file("file \"/dev/null\" is empty"), false));
        assert!(!has_no_cluster(&from_dns("Host name lookup failure"), false));
        assert!(!has_no_cluster("Could not establish a configuration source", true));
        assert!(!has_no_cluster(&from_file("cannot stat file /etc/slurm.conf: Stale file handle"), false));
    }
}
