//! `rankscope gpu-demo`: one rank of a GPU job in which rank 1 has four times the others' work.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::trials::gpu::{NO_GPU, Spinner};
use crate::trials::mpi::{self, World};

const SLOW_RANK: u32 = 1;
const KERNEL_TIME: Duration = Duration::from_millis(4);

#[derive(clap::Args)]
#[command(after_help = "Profile it with: rankscope run -- mpirun -np 4 rankscope gpu-demo")]
pub struct Arguments {
    /// How many steps to take
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    steps: u32,
}

pub fn execute(Arguments { steps }: Arguments) -> Result<()> {
    let world = World::start(&mpi::find().context("no MPI library was found. Load your MPI module")?)?;
    let (rank, ranks) = world.place()?;
    let mut gpu = Spinner::on_gpu_for(rank)?
        .with_context(|| format!("{NO_GPU}. Ask Slurm for one, or check CUDA_VISIBLE_DEVICES"))?;
    let kernels = if rank == SLOW_RANK { 8 } else { 2 };
    for _ in 0..steps {
        (0..kernels).try_for_each(|_| gpu.launch(KERNEL_TIME))?;
        gpu.wait()?;
        world.barrier()?;
    }
    let finished = gpu.finished()?;
    ensure!(finished == steps * kernels, "{finished} of {} kernels ran", steps * kernels);
    if rank == 0 {
        super::print(format!("{ranks} ranks took {steps} steps\n"))?;
    }
    world.finish()
}
