//! Tells from its name what a call to CUDA, HIP or OpenACC does.

/// The OpenACC event that starts a kernel.
pub const OPENACC_LAUNCH: &str = "acc launch";
/// The one that announces a copy to the GPU.
pub const OPENACC_UPLOAD: &str = "acc upload";
/// The one that announces a copy from it.
pub const OPENACC_DOWNLOAD: &str = "acc download";

/// A call that is quicker than this did not wait for anything.
const QUICK_CALL_NS: i64 = 30_000;

/// What a CUDA or HIP call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuCall {
    /// Starts a kernel in the usual way, which is also NCCL's.
    KernelLaunch,
    /// Starts a cooperative kernel or a host function, or a kernel through an older interface.
    OtherLaunch,
    /// Starts a graph.
    GraphLaunch,
    /// Queues a fill.
    Fill,
    /// Queues a copy.
    Copy,
    /// Also waits for it.
    BlockingCopy,
    /// Waits for all that was launched before it.
    DeviceSynchronise,
    /// Waits for a stream.
    StreamSynchronise,
    /// Waits for anything else, such as an event.
    OtherSynchronise,
    /// Asks whether a stream or an event is done.
    Query,
    /// Makes a stream wait for an event.
    StreamWait,
    /// None of those.
    Other,
}

impl GpuCall {
    /// Whether a call of this length may have waited for the GPU.
    #[inline]
    pub fn may_wait(self, length_ns: i64) -> bool {
        self.blocks() || length_ns > QUICK_CALL_NS
    }

    /// The name may have the suffixes of its version.
    pub fn of(name: &str) -> GpuCall {
        let has = |word| name.contains(word);
        match () {
            _ if has("GraphLaunch") => GpuCall::GraphLaunch,
            _ if has("StreamWaitEvent") => GpuCall::StreamWait,
            _ if has("LaunchKernel") => GpuCall::KernelLaunch,
            _ if has("Launch") => GpuCall::OtherLaunch,
            _ if has("DeviceSynchronize") || has("CtxSynchronize") || has("ThreadSynchronize") => {
                GpuCall::DeviceSynchronise
            }
            _ if has("StreamSynchronize") => GpuCall::StreamSynchronise,
            _ if has("Synchronize") => GpuCall::OtherSynchronise,
            // These only build a graph.
            _ if has("MemcpyNode") || has("MemsetNode") => GpuCall::Other,
            _ if has("Memcpy") && !has("Async") => GpuCall::BlockingCopy,
            _ if has("Memcpy") => GpuCall::Copy,
            _ if has("Memset") => GpuCall::Fill,
            _ if has("EventQuery") || has("StreamQuery") => GpuCall::Query,
            _ => GpuCall::Other,
        }
    }

    /// For a function on a stack, which may be anybody's. `None` unless it is CUDA's.
    pub fn of_function(function: &str) -> Option<GpuCall> {
        let call = function.strip_prefix("cuda").or(function.strip_prefix("cu"))?;
        call.starts_with(char::is_uppercase).then(|| GpuCall::of(call))
    }

    /// Whether it returns only when the GPU has caught up.
    pub fn blocks(self) -> bool {
        matches!(
            self,
            GpuCall::DeviceSynchronise
                | GpuCall::StreamSynchronise
                | GpuCall::OtherSynchronise
                | GpuCall::BlockingCopy
        )
    }

    /// Whether it is a launch of any kind.
    pub fn launches(self) -> bool {
        matches!(self, GpuCall::KernelLaunch | GpuCall::OtherLaunch | GpuCall::GraphLaunch)
    }

    /// Whether it puts work on a stream.
    pub fn queues_work(self) -> bool {
        self.launches() || matches!(self, GpuCall::Fill | GpuCall::Copy | GpuCall::BlockingCopy)
    }
}

/// Which way a copy between the host and a GPU goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host.
    ToGpu,
    /// To the host.
    FromGpu,
}

impl Direction {
    /// By the name of the copy, or of the OpenACC event that announces it. `None` for any other.
    pub fn of(name: &str) -> Option<Direction> {
        match () {
            _ if name == OPENACC_UPLOAD || name.contains("HtoD") || name.contains("HtoA") => {
                Some(Direction::ToGpu)
            }
            _ if name == OPENACC_DOWNLOAD || name.contains("DtoH") || name.contains("AtoH") => {
                Some(Direction::FromGpu)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_wait_for_the_gpu_block() {
        let blocks = |name| GpuCall::of(name).blocks();
        assert!(["cudaMemcpy_v3020", "cuCtxSynchronize", "hipStreamSynchronize"].into_iter().all(blocks));
        assert!(
            !["cudaMemcpyAsync", "cudaGraphAddMemcpyNode", "cudaStreamWaitEvent"].into_iter().any(blocks)
        );
        assert_eq!(GpuCall::of_function("cuEventQuery"), Some(GpuCall::Query));
        assert_eq!(GpuCall::of_function("curandSynchronize"), None);
    }
}
