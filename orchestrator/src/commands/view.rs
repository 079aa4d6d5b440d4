//! `rankscope view`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_report::printable;
use rankscope_spool::settings::host_name;
use rankscope_viewer::{Index, MAX_HTML_BYTES, Server, html};

use super::print;
use crate::exit::refuse;
use crate::messages::{Progress, note};
use crate::{assemble, run_dir};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run directory, or its timeline.db
    run: PathBuf,
    /// The port to listen on [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The launch to show [default: the longest]
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// Write a page like report.html to this file, and serve nothing
    #[arg(short, long, value_name = "PATH", conflicts_with = "port")]
    output: Option<PathBuf>,
}

pub fn execute(Arguments { run, port, step, output }: Arguments) -> Result<()> {
    let current = assemble::current(&run)?;
    if let Some(output) = output {
        if output.exists() && !output.is_file() || current.is_at(&output) {
            refuse!(
                "{} is the run's timeline, or no ordinary file. Choose another with -o",
                output.display()
            );
        }
        let page = html(&index(&run, &current, step)?, MAX_HTML_BYTES)?;
        return run_dir::replace(&std::path::absolute(output)?, page.as_bytes());
    }

    let token = format!("{:032x}", rand::random::<u128>());
    let server = match Server::bind(port.unwrap_or(0), token.clone()) {
        Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
            refuse!(
                "cannot listen on port {}: {error}. Without --port, a free one is chosen",
                port.unwrap_or(0)
            )
        }
        bound => bound.context("cannot listen on localhost")?,
    };
    let index = index(&run, &current, step)?;
    // Files that are open stay readable, and this way a running job's snapshot is not left behind.
    drop(current);
    let unread = index.unread_ranks();
    if unread > 0 {
        note(format!(
            "indexing {unread} more ranks in the background. Until then, a new rank takes a moment to show"
        ));
    }
    print(directions(server.port()?, &token))?;
    server.serve(index, move |outcome| match outcome {
        Ok(()) if unread > 0 => note("all ranks are indexed"),
        Ok(()) => {}
        Err(error) => note(format!("some ranks or arrows cannot be shown: {error:#}")),
    })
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

fn directions(port: u16, token: &str) -> String {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let user =
        variable("USER").or_else(|| variable("LOGNAME")).map_or(String::new(), |it| printable(&it) + "@");
    let host = printable(&host_name());
    format!(
        "Open http://localhost:{port}/?token={token}\n\n\
         From another computer, first forward the port:\n\n  \
         ssh -N -L {port}:127.0.0.1:{port} {user}{host}\n\n  \
         PuTTY: Connection > SSH > Tunnels, source port {port}, destination 127.0.0.1:{port}, Add\n\n\
         It must be this very machine. If {host} lies behind a login node, add `-J LOGIN-NODE` to ssh.\n\
         Ctrl-C stops the server.\n"
    )
}
