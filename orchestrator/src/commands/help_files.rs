//! Completion scripts and man pages, both made from the command line's own definition.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;

use super::print;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct CompletionsArguments {
    /// The shell that it is for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArguments {
    /// Where to write a page for each command
    folder: PathBuf,
}

pub fn completions(CompletionsArguments { shell }: CompletionsArguments, whole: &Command) -> Result<()> {
    // The generator would offer hidden commands too.
    let mut offered = Command::new("rankscope").version(VERSION).subcommands(public(whole).cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered, "rankscope", &mut script);
    print(script)
}

pub fn man_pages(ManArguments { folder }: ManArguments, whole: Command) -> Result<()> {
    let mut whole = whole.disable_help_subcommand(true);
    whole.build();
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for command in std::iter::once(&whole).chain(public(&whole)) {
        let page = Man::new(command.clone()).source(format!("rankscope {VERSION}"));
        page.generate_to(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(())
}

fn public(whole: &Command) -> impl Iterator<Item = &Command> {
    whole.get_subcommands().filter(|command| !command.is_hide_set())
}
