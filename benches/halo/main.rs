//! Writes a run directory of any size, for benchmarks: `halo DIR RANKS EVENTS [sampled]`.
//!
//! `rankscope merge DIR` then makes its timeline and report. The straggler's rank is printed.

mod model;

use anyhow::{Context, Result, ensure};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let usage = "usage: halo DIR RANKS EVENTS [sampled], with at least 2 ranks, as in `halo run 1024 1e8`";
    let [folder, ranks, events, rest @ ..] = &arguments[..] else { anyhow::bail!(usage) };
    let (ranks, events): (u32, f64) = (ranks.parse().context(usage)?, events.parse().context(usage)?);
    ensure!(ranks >= 2 && rest.iter().all(|word| word == "sampled"), usage);
    let mut halo = model::Halo::new(ranks, events as u64);
    halo.is_sampled = !rest.is_empty();
    halo.write(folder.as_ref())?;
    println!("{}", halo.straggler);
    Ok(())
}
