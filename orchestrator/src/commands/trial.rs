//! Tiny programs that `doctor` profiles, so that it needs no compiler.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::trials::gpu::Spinner;
use crate::trials::mpi::World;

/// How long the trial's kernel runs.
pub const KERNEL_TIME: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Arguments {
    what: Trial,
    /// The MPI library's path or name.
    library: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Trial {
    Mpi,
    Cupti,
    Kernel,
}

pub fn execute(Arguments { what, library }: Arguments) -> Result<()> {
    match what {
        Trial::Mpi => World::start(&library.unwrap_or_default())?.finish(),
        // SAFETY: it takes nothing. The CUDA driver would call it just so.
        Trial::Cupti => unsafe { crate::trials::call(c"InitializeInjection", [0, 0]) }.map(drop),
        Trial::Kernel => {
            let mut gpu = Spinner::on_gpu_for(0)?;
            gpu.launch(KERNEL_TIME)?;
            gpu.wait()?;
            ensure!(gpu.finished()? == 1, "the kernel was launched, but did not run");
            Ok(())
        }
    }
}
