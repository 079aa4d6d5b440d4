//! The private folder in the run directory through which agents find each other.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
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
        Ok(fs::write(folder.join("secret"), secret)?)
    }

    pub(super) fn secret(&self) -> Result<Secret> {
        fs::read(self.folder.join("secret"))?.try_into().ok().context("the run's secret is damaged")
    }

    pub(super) fn announce(&self, host: &str, port: u16) -> Result<()> {
        let mut addresses: Vec<SocketAddr> = if_addrs::get_if_addrs()?
            .iter()
            .filter(|interface| !interface.is_loopback() && interface.ip().is_ipv4())
            .map(|interface| (interface.ip(), port).into())
            .collect();
        if addresses.is_empty() {
            addresses.push((Ipv4Addr::LOCALHOST, port).into());
        }
        Ok(fs::write(
            self.card_path(self.index),
            serde_json::to_vec(&Card { host: host.into(), addresses })?,
        )?)
    }

    /// `None` until that agent has announced itself.
    pub(super) fn card(&self, index: u32) -> Option<Card> {
        serde_json::from_slice(&fs::read(self.card_path(index)).ok()?).ok()
    }

    fn card_path(&self, index: u32) -> PathBuf {
        self.folder.join(format!("{index}.json"))
    }
}
