//! `rankscope view`.

mod remote;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_report::printable;
use rankscope_spool::settings::host_name;
use rankscope_viewer::{Index, MAX_HTML_BYTES, Server, html, serve_on_stdio};

use self::remote::Remote;
use super::print;
use crate::exit::refuse;
use crate::messages::{Progress, note};
use crate::{assemble, run_dir, shell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory or its timeline.db; or HOST:DIR, for one that ssh can reach
    #[arg(required_unless_present = "stdio")]
    run: Option<PathBuf>,
    /// The port to listen on [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The launch to show [default: the longest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Write a page like report.html to this file, and serve nothing
    #[arg(short, long, value_name = "PATH", conflicts_with = "port")]
    output: Option<PathBuf>,
    /// With HOST:DIR, what starts rankscope there, as in 'module load rankscope && rankscope'
    #[arg(long, value_name = "COMMAND")]
    remote_command: Option<String>,
    /// With HOST:DIR, only print the address
    #[arg(long)]
    no_browser: bool,
    /// Serve the `rankscope view HOST:DIR` at the other end of the standard streams.
    #[arg(long, hide = true, exclusive = true)]
    stdio: bool,
}

pub fn execute(
    Arguments { run, port, step, output, remote_command, no_browser, .. }: Arguments,
) -> Result<()> {
    let Some(run) = run else {
        let remote::Request { run, step } = remote::Request::read()?;
        let index = index_to_serve(&run, step)?;
        let indexed = note_indexing(&index);
        return serve_on_stdio(index, indexed);
    };
    match (Remote::parse(&run), output) {
        (Some(remote), None) => remote.view(bind(port)?, step, remote_command, !no_browser),
        (Some(_), Some(_)) => {
            refuse!("-o needs the run on this machine. Run it there, or copy the run's report.html")
        }
        (None, Some(output)) => write_page(&run, step, &output),
        (None, None) => {
            let ((server, token), index) = (bind(port)?, index_to_serve(&run, step)?);
            let indexed = note_indexing(&index);
            print(directions(server.port()?, &token, &run)?)?;
            server.serve(index, indexed)
        }
    }
}

fn write_page(run: &Path, step: Option<u32>, output: &Path) -> Result<()> {
    let current = assemble::current(run)?;
    if output.exists() && !output.is_file() || current.is_at(output) {
        refuse!("{} is the run's timeline, or no ordinary file. Choose another with -o", output.display());
    }
    let page = html(&index(run, &current, step)?, MAX_HTML_BYTES)?;
    run_dir::replace(&std::path::absolute(output)?, page.as_bytes())
}

fn secret() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// A server, with its token.
fn bind(port: Option<u16>) -> Result<(Server, String)> {
    let (port, token) = (port.unwrap_or(0), secret());
    match Server::bind(port, token.clone()) {
        Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
            refuse!("cannot listen on port {port}: {error}. Without --port, a free one is chosen")
        }
        bound => Ok((bound.context("cannot listen on localhost")?, token)),
    }
}

/// Files that are open stay readable, so a running job's snapshot is removed here and not left behind.
fn index_to_serve(run: &Path, step: Option<u32>) -> Result<Index> {
    index(run, &assemble::current(run)?, step)
}

/// Says what is left to index, and returns what says how that went.
fn note_indexing(index: &Index) -> impl FnOnce(Result<()>) + Send + 'static + use<> {
    let unread = index.unread_ranks();
    if unread > 0 {
        note(format!(
            "indexing {unread} more ranks in the background. Until then, a new rank takes a moment to show"
        ));
    }
    move |outcome| match outcome {
        Ok(()) if unread > 0 => note("all ranks are indexed"),
        Ok(()) => {}
        Err(error) => note(format!("some ranks or arrows cannot be shown: {error:#}")),
    }
}

fn index(run: &Path, current: &assemble::Current, step: Option<u32>) -> Result<Index> {
    let cache = current.path.with_file_name(run_dir::VIEW_INDEX);
    if let Some(index) = Index::cached(&current.path, step, &cache) {
        return Ok(index);
    }
    if let Some(step) = step {
        let steps = rankscope_trace::Timeline::open(&current.path)?.steps.len();
        if step as usize >= steps {
            refuse!("there is no step {step}: this run has {steps}, counted from 0");
        }
    }
    let _progress = Progress::start("analysing");
    // Beside a bare timeline, a file of that name may be somebody else's.
    let cache = Some(cache.as_path()).filter(|_| run.is_dir() && step.is_none());
    assemble::analyse_and_index(&current.path, step, cache, None)?.1
}

fn directions(port: u16, token: &str, run: &Path) -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let user =
        variable("USER").or_else(|| variable("LOGNAME")).map_or(String::new(), |it| printable(&it) + "@");
    let host = printable(&host_name());
    let remote = printable(&shell::quote(&format!("{user}{host}:{}", std::path::absolute(run)?.display())));
    Ok(format!(
        "Open http://localhost:{port}/?token={token}\n\n\
         On another computer that has rankscope, one command does it all:\n\n  \
         rankscope view {remote}\n\n\
         On any other, first forward the port:\n\n  \
         ssh -N -L {port}:127.0.0.1:{port} {user}{host}\n\n  \
         PuTTY: Connection > SSH > Tunnels, source port {port}, destination 127.0.0.1:{port}, Add\n\n\
         It must be this very machine. If {host} lies behind a login node, add `-J LOGIN-NODE` to ssh.\n\
         Ctrl-C stops the server.\n"
    ))
}
