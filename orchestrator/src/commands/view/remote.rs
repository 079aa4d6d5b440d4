//! `rankscope view HOST:DIR`, which starts the server over the user's own ssh.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rankscope_viewer::{Parting, Server};
use serde::{Deserialize, Serialize};

use crate::commands::print;
use crate::exit::refuse;
use crate::messages::note;
use crate::shell;

/// A command that ssh runs gets no login's `PATH`, which is where modules and `cargo install` put rankscope.
/// So it goes through a login shell, whose start-up files must not read our input. csh and fish read this line too.
const IN_LOGIN_SHELL: &str = r#"exec sh -c 'exec bash -lc "$0" bash "$PATH" 3<&0 </dev/null'"#;
/// That shell may replace the `PATH` that it was given.
const ON_EITHER_PATH: &str = "PATH=$PATH:$1 rankscope";
/// What ssh exits with for a failure of its own, and a shell for a command that it cannot find.
const SSH_FAILED: i32 = 255;
const NOT_FOUND: i32 = 127;

/// A run on another machine.
#[derive(Debug, PartialEq)]
pub struct Remote {
    /// As ssh takes it.
    host: String,
    run: PathBuf,
}

/// The first line that the far end reads. No shell there ever sees the path.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub run: PathBuf,
    pub step: Option<u32>,
}

impl Request {
    pub fn read() -> Result<Request> {
        let mut line = String::new();
        std::io::stdin().read_line(&mut line)?;
        let Request { run, step } =
            serde_json::from_str(&line).context("--stdio is for `rankscope view HOST:DIR`")?;
        let at_home =
            run.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        Ok(Request { run: at_home.unwrap_or(run), step })
    }
}

impl Remote {
    /// As scp reads it: a colon before any slash ends the host. A file of that very name comes first.
    pub fn parse(argument: &Path) -> Option<Remote> {
        let text = argument.to_str().filter(|_| !argument.exists())?;
        let before_slash = text.split('/').next()?;
        let is_bracketed = before_slash.starts_with('[') || before_slash.contains("@[");
        let colon = if is_bracketed { before_slash.find("]:")? + 1 } else { before_slash.find(':')? };
        let (host, run) = (text[..colon].replace(['[', ']'], ""), &text[colon + 1..]);
        (!host.is_empty()).then(|| Remote { host, run: if run.is_empty() { "~" } else { run }.into() })
    }

    /// Returns only if the connection fails or ends.
    pub fn view(
        self,
        (server, token): (Server, String),
        step: Option<u32>,
        command: Option<String>,
        opens_browser: bool,
    ) -> Result<()> {
        let (Remote { host, run }, port, ticket) = (self, server.port()?, super::secret());
        let script = format!("exec <&3 3<&-; {} view --stdio", command.as_deref().unwrap_or(ON_EITHER_PATH));
        let mut ssh = Command::new("ssh");
        // The user's configuration may ask for a terminal, which would change the bytes, or have a command of its own.
        ssh.args(["-T", "-o", "RemoteCommand=none", "--", &host]);
        ssh.arg(format!("{IN_LOGIN_SHELL} {}", shell::quote(&script)));
        let mut ssh = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot run ssh")?;
        let (output, mut input) = ssh.stdout.take().zip(ssh.stdin.take()).context("ssh has no streams")?;
        // If ssh has ended already, its status says why.
        let _ = writeln!(input, "{}", serde_json::to_string(&Request { run, step })?);

        let parting = server.relay((output, input), &ticket, || {
            let _ =
                print(format!("Open http://localhost:{port}/?token={token}\n\nCtrl-C stops the server.\n"));
            if opens_browser
                && let Err(error) = open::that_detached(format!("http://localhost:{port}/{ticket}"))
            {
                note(format!("cannot start a browser: {error}"));
            }
        });
        if !matches!(parting, Ok(Parting::Unstarted)) {
            // After a silence it may wait for hours.
            let _ = ssh.kill();
        }
        match (ssh.wait()?.code(), parting?) {
            (_, Parting::Lost) => bail!("the connection to {host} was lost. The server there ends by itself"),
            (Some(SSH_FAILED), _) => bail!("ssh could not connect to {host}"),
            (Some(NOT_FOUND), _) => refuse!(
                "{host} has no rankscope on its PATH. Say how to start it, as in --remote-command 'module load rankscope && rankscope'"
            ),
            _ => bail!(
                "rankscope did not start its server on {host}. If it does not know --stdio, it is too old"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_told_from_a_path_as_scp_tells_it() {
        let parse =
            |text: &str| Remote::parse(Path::new(text)).map(|it| format!("{} {}", it.host, it.run.display()));
        for (text, expected) in [
            ("login:runs/a:b", Some("login runs/a:b")),
            ("ada@login:/it's here", Some("ada@login /it's here")),
            ("ada@[fe80::1]:~/run", Some("ada@fe80::1 ~/run")),
            ("login:", Some("login ~")),
            ("./12:30", None),
            ("runs/12:30", None),
            (":run", None),
            ("run", None),
        ] {
            assert_eq!(parse(text).as_deref(), expected, "{text}");
        }
    }
}
