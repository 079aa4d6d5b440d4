//! `profile.gpu: light`. CUPTI traces kernels only while NCCL is launching one, so that all other launches
//! cost the job nothing.

use rankscope_spool::clock;

use super::calls::Group;
use super::library::kind;
use super::{Tracer, notice, tracer};
use crate::contained;
use crate::recorder::{self, loaded_ns};

/// Switching may take up this fraction of the job's time. Past that, tracing every kernel is cheaper.
const MOST_SWITCHING_DIVISOR: u64 = 50;
/// CUPTI sets itself up the first time.
const FREE_SWITCHING_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Light {
    /// How many threads are in NCCL's launches.
    launchers: u32,
    /// What is to stay on between them.
    kept: Traced,
    traced: Traced,
    switching_ns: u64,
    /// Whether everything is traced for a while.
    pub is_suspended: bool,
}

impl Light {
    /// Ends that. All calls have been switched off.
    pub fn resume(&mut self) {
        (self.is_suspended, self.traced.launch_calls) = (false, false);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Traced {
    kernels: bool,
    launch_calls: bool,
}

/// NCCL may launch kernels on this thread, until [`launching_ends`].
#[inline]
pub fn launching_begins() {
    change(|light| light.launchers += 1);
}

#[inline]
pub fn launching_ends() {
    change(|light| light.launchers = light.launchers.saturating_sub(1));
}

/// One of NCCL's kernels has become part of a graph, which the program launches unseen.
pub fn note_capture() {
    change(|light| light.kept.kernels = true);
}

/// NCCL has left a launch to a thread of its own, and may not say when that comes.
pub fn note_background_launch() {
    change(|light| light.kept = Traced { kernels: true, launch_calls: true });
}

#[inline]
fn change(how: impl FnOnce(&mut Light)) {
    if recorder::current().is_some_and(|recorder| recorder.is_gpu_light) {
        contained(|| {
            let tracer = tracer()?;
            let mut state = tracer.switch.hold()?;
            how(&mut state.light);
            let is_open = state.is_window_open();
            tracer.follow_launches(&mut state.light, is_open);
            Some(())
        });
    }
}

impl Tracer {
    /// Makes CUPTI agree with what NCCL is doing, and with the capture window.
    pub(super) fn follow_launches(&self, light: &mut Light, is_open: bool) {
        let began_ns = clock::now_ns();
        let Light { launchers, kept, traced, switching_ns, is_suspended } = light;
        let is_wanted = |is_kept| is_open && (is_kept || *launchers > 0 || *is_suspended);
        let wanted = Traced { kernels: is_wanted(kept.kernels), launch_calls: is_wanted(kept.launch_calls) };
        match (traced.kernels, wanted.kernels) {
            (false, true) => {
                // It would fail again at every launch.
                if let Err(reason) = self.cupti.enable(kind::CONCURRENT_KERNEL) {
                    kept.kernels = true;
                    notice::give(format!("GPU work was not recorded: {reason}"));
                }
            }
            (true, false) => self.cupti.disable(kind::CONCURRENT_KERNEL),
            _ => {}
        }
        match (traced.launch_calls, wanted.launch_calls) {
            (false, true) => drop(self.calls.enable(&self.cupti, Group::KernelLaunches)),
            (true, false) => self.calls.disable(&self.cupti, Group::KernelLaunches),
            _ => {}
        }
        *traced = wanted;
        let now_ns = clock::now_ns();
        *switching_ns += now_ns - began_ns;
        if *switching_ns > FREE_SWITCHING_NS + (now_ns - loaded_ns()) / MOST_SWITCHING_DIVISOR {
            // The calls follow only if switching them alone is still too slow.
            *kept = Traced { kernels: true, launch_calls: kept.kernels };
            *switching_ns = 0;
        }
    }
}
