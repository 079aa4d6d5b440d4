//! Strokes for GPU work and the CUDA calls behind it.

use super::{MS, Sketch, Stroke, on};
use crate::{Gpu, Kind, Track};

/// A CUDA call on the main thread.
pub fn cuda(name: &str, start: i64, end: i64) -> Stroke {
    on(Track::on_thread(Kind::CudaApi, 1), name, start, end)
}

/// A copy to the rank's own GPU from `pageable` or `pinned` memory.
pub fn upload(memory: &str, bytes: u64, start: i64, end: i64) -> Stroke {
    let mut copy = on(Track::on_stream(Kind::Memcpy, 0, 1), "Memcpy HtoD", start, end);
    copy.event.bytes = Some(bytes);
    copy.detailed(format!(r#"{{"source":"{memory}","destination":"device"}}"#))
}

impl Stroke {
    /// Its times are microseconds.
    pub fn in_micros(mut self) -> Stroke {
        let (start, end) = (self.span.0 * 1000, self.span.1 * 1000);
        self.span = (start.div_euclid(MS), (end + MS - 1).div_euclid(MS));
        self.shift_ns = (start - self.span.0 * MS, end - self.span.1 * MS);
        self
    }

    /// Ties a call to the GPU work that has the same number.
    pub fn correlated(mut self, correlation: u64) -> Stroke {
        self.event.correlation = correlation;
        self
    }

    /// Gives it a JSON object of details.
    pub fn detailed(mut self, json: impl Into<String>) -> Stroke {
        self.details = json.into();
        self
    }

    /// Gives a kernel a grid and block along x, registers and static shared memory.
    pub fn shaped(self, grid: u32, block: u32, registers: u32, shared_bytes: u32) -> Stroke {
        self.detailed(format!(
            r#"{{"grid":[{grid},1,1],"block":[{block},1,1],"registers":{registers},"static_shared_bytes":{shared_bytes},"dynamic_shared_bytes":0}}"#
        ))
    }

    /// Moves GPU work to another of the rank's GPUs.
    pub fn on_gpu(mut self, device: u32) -> Stroke {
        self.track.device = Some(device);
        self
    }
}

impl Sketch {
    /// The last rank sees these GPUs, numbered from zero, in place of one of its own.
    pub fn seeing(self, gpus: impl IntoIterator<Item = Gpu>) -> Sketch {
        let gpus = (0..).zip(gpus).map(|(device, gpu)| Gpu { device, ..gpu }).collect();
        self.change(|process| process.gpus = gpus)
    }
}
