//! The private folder in the run directory through which agents find each other.
//!
//! NFS remembers for up to a minute that a file was missing. So nobody waits here for a file to appear, only for
//! one to be filled.

use std::fs::{self, DirBuilder, File};
use std::io::{BufReader, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_spool::settings::file_name_part;
use serde::{Deserialize, Serialize};

use super::packet::Secret;

/// One agent's view of the folder.
#[derive(Clone)]
pub struct Meeting {
    /// The folder.
    pub folder: PathBuf,
    /// This agent's number, from zero.
    pub index: u32,
}

/// How to reach an agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}

impl Meeting {
    /// Where the agents of a run meet. It is removed afterwards, so it has a name that nothing else can have.
    pub fn folder(run_dir: &Path, run_id: &str) -> PathBuf {
        run_dir.join(format!(".agents-{}", file_name_part(run_id)))
    }

    /// Makes the folder, with a new secret, before any agent starts.
    pub fn prepare(folder: &Path) -> Result<()> {
        let mut secret = Secret::default();
        File::open("/dev/urandom")?.read_exact(&mut secret)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        fs::write(folder.join("stop"), "")?;
        Ok(fs::write(folder.join("secret"), secret)?)
    }

    /// Empties the cards of agents that have died, before others take their places.
    pub fn forget_agents(folder: &Path) {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(|path| path.extension() == Some("json".as_ref()))
            .for_each(|path| drop(fs::write(path, "")));
    }

    /// Tells the agents that cannot be told in another way that the job is over.
    pub fn end(folder: &Path) {
        // On a full disk, a file can still be removed.
        let _ = fs::write(folder.join("stop"), "stop").or_else(|_| fs::remove_file(folder.join("stop")));
    }

    /// Whether [`Meeting::end`] was called, or the folder is gone.
    pub fn has_ended(folder: &Path) -> bool {
        !fs::read(folder.join("stop")).is_ok_and(|text| text.is_empty())
    }

    pub(super) fn secret(&self) -> Result<Secret> {
        fs::read(self.folder.join("secret"))?.try_into().ok().context("the run's secret is damaged")
    }

    /// `listeners` are this agent's sockets, one for each version of IP.
    pub(super) fn announce(&self, host: &str, listeners: &[SocketAddr]) -> Result<()> {
        let (loopback, outward): (Vec<IpAddr>, Vec<IpAddr>) =
            if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).partition(IpAddr::is_loopback);
        let reach = |ip: &IpAddr| {
            let listener = listeners.iter().find(|listener| listener.is_ipv4() == ip.is_ipv4())?;
            Some(SocketAddr::new(*ip, listener.port()))
        };
        let addresses =
            if outward.is_empty() { loopback } else { outward }.iter().filter_map(reach).collect();
        Ok(fs::write(
            self.card_path(self.index),
            serde_json::to_vec(&Card { host: host.into(), addresses })?,
        )?)
    }

    /// `None` until that agent has announced itself.
    pub(super) fn card(&self, index: u32) -> Option<Card> {
        let file = File::options().read(true).append(true).create(true).open(self.card_path(index)).ok()?;
        serde_json::from_reader(BufReader::new(file)).ok()
    }

    fn card_path(&self, index: u32) -> PathBuf {
        self.folder.join(format!("{index}.json"))
    }
}
