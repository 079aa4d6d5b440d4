//! Runs the kernel of `examples/spin.ptx` through cudarc and the CUDA driver.
//!
//! cudarc panics where the driver lacks a function, so only a process of its own may come here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::CUresult;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

/// The kernel's name.
pub const KERNEL: &str = "spin";
/// What to say of a driver with nothing to drive.
pub const NO_GPU: &str = "the NVIDIA driver shows no GPU";

/// A GPU with the kernel loaded.
pub struct Spinner {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    count: CudaSlice<u32>,
}

/// Whether the CUDA driver's library is here.
pub fn has_driver() -> bool {
    super::load("libcuda.so.1")
}

impl Spinner {
    /// Takes the visible GPUs in turn. `None` if the driver shows none.
    pub fn on_gpu_for(rank: u32) -> Result<Option<Spinner>> {
        ensure!(has_driver(), "there is no NVIDIA driver here. Try again on a GPU node");
        let gpus = match CudaContext::device_count() {
            Ok(0) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(None),
            count => count.context("CUDA did not start")?,
        };
        let context = CudaContext::new(rank as usize % gpus as usize).context("the GPU cannot be used")?;
        let module = context.load_module(Ptx::from_src(include_str!("../../../examples/spin.ptx")));
        let kernel = module.and_then(|it| it.load_function(KERNEL)).context("the kernel did not load")?;
        let stream = context.default_stream();
        Ok(Some(Spinner { count: stream.alloc_zeros(1)?, stream, kernel }))
    }

    /// Queues a kernel that runs for so long.
    pub fn launch(&mut self, length: Duration) -> Result<()> {
        let ns = length.as_nanos() as u64;
        let one_thread = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: these are the kernel's two parameters, and it touches one `u32`.
        unsafe { self.stream.launch_builder(&self.kernel).arg(&mut self.count).arg(&ns).launch(one_thread) }?;
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    /// How many kernels have run, by their own count.
    pub fn finished(&self) -> Result<u32> {
        let count = self.stream.clone_dtoh(&self.count)?;
        self.wait().map(|()| count[0])
    }
}
