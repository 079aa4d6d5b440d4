//! What rankscope itself says. It goes to stderr, or in a batch job to a log, so that the job's own
//! output is untouched.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rankscope_report::printable;

static LOG: OnceLock<File> = OnceLock::new();

/// Sends everything from now on to a file.
pub fn divert(log: File) {
    let _ = LOG.set(log);
}

/// The same place, as the stderr of another process of ours.
pub fn stream() -> Stdio {
    LOG.get().and_then(|log| log.try_clone().ok()).map_or(Stdio::inherit(), Stdio::from)
}

/// Writes text that is already fit for a terminal.
pub fn show(text: &str) {
    let _ = match LOG.get() {
        Some(mut log) => log.write_all(text.as_bytes()),
        None => std::io::stderr().write_all(text.as_bytes()),
    };
}

pub fn note(text: impl AsRef<str>) {
    show(&format!("rankscope: {}\n", printable(text.as_ref())));
}

/// A note on the job's own stderr, even in a batch job, since that is where its owner looks.
pub fn tell_owner(text: &str) {
    let _ = writeln!(std::io::stderr(), "rankscope: {}", printable(text));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
    show(&format!("error: {}\n", lines.join("\n")));
}

/// A bar on a terminal, and otherwise a plain line for each stage.
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn start(what: impl Into<String>) -> Progress {
        let is_drawn = LOG.get().is_none() && std::io::stderr().is_terminal();
        let progress = Progress(
            is_drawn.then(|| ProgressBar::no_length().with_style(style("{spinner} {msg} {elapsed}"))),
        );
        progress.say(what);
        progress.0.iter().for_each(|bar| bar.enable_steady_tick(Duration::from_millis(100)));
        progress
    }

    pub fn say(&self, what: impl Into<String>) {
        match &self.0 {
            Some(bar) => bar.set_message(printable(&what.into())),
            None => note(what.into()),
        }
    }

    pub fn set(&self, done: u64, total: u64) {
        let Some(bar) = &self.0 else { return };
        if bar.length().is_none() {
            bar.set_style(style("{spinner} {msg} {bar:30} {percent}% {elapsed}"));
        }
        bar.set_length(total);
        bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
