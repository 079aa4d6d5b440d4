//! Tiny programs that `doctor` profiles, so that it needs no compiler.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::exit::Exit;
use crate::trials::gpu::Spinner;
use crate::trials::mpi::World;

/// How long the trial's kernel runs.
pub const KERNEL_TIME: Duration = Duration::from_millis(5);
/// What that trial exits with if the driver shows no GPU.
pub const NO_GPU_CODE: i32 = 3;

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

pub fn execute(Arguments { what, library }: Arguments) -> Result<Exit> {
    match what {
        Trial::Mpi => World::start(&library.unwrap_or_default())?.finish()?,
        // SAFETY: it takes nothing. The CUDA driver would call it just so.
        Trial::Cupti => unsafe { crate::trials::call(c"InitializeInjection", [0, 0]) }.map(drop)?,
        Trial::Kernel => {
            let Some(mut gpu) = Spinner::on_gpu_for(0)? else { return Ok(Exit::Code(NO_GPU_CODE)) };
            gpu.launch(KERNEL_TIME)?;
            gpu.wait()?;
            ensure!(gpu.finished()? == 1, "the kernel was launched, but did not run");
        }
    }
    Ok(Exit::SUCCESS)
}
