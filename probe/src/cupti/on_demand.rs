//! `rankscope capture`: records all GPU work for a while in light mode, when the agent says so in the spool.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::{Definition, clock};

use super::Tracer;
use super::light::Light;

/// When the latest capture began and ended.
static LATEST_NS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Whether work that began then is to be kept. Its record may come after the capture has ended.
pub fn covers(start_ns: u64) -> bool {
    (LATEST_NS[0].load(Relaxed)..LATEST_NS[1].load(Relaxed)).contains(&start_ns)
}

impl Tracer {
    /// Makes CUPTI agree with what is asked for, and with the capture window.
    pub(super) fn follow_demand(&self, light: &mut Light, is_open: bool) {
        let time_ns = clock::now_ns();
        let is_on = is_open && time_ns < self.recorder.spool.capture_until_ns();
        if is_on == light.is_suspended {
            return;
        }
        if is_on {
            LATEST_NS.iter().zip([time_ns, u64::MAX]).for_each(|(edge, ns)| edge.store(ns, Relaxed));
            light.is_suspended = true;
            self.follow_launches(light, is_open);
            self.enable_beside_kernels(false);
        } else {
            LATEST_NS[1].store(time_ns, Relaxed);
            self.disable_beside_kernels();
            light.resume();
            self.follow_launches(light, is_open);
            if is_open {
                let _ = self.enable(false);
            }
        }
        self.recorder.define(&Definition::GpuCapture {
            time_ns: if is_on { clock::now_ns() } else { time_ns },
            is_on,
        });
    }
}
