//! The capture window, as `profile.capture` and as options.

use rankscope_spool::capture::{Capture, Trigger};

use super::error::Problem;
use super::node::{Entry, Node};
use super::scalars::{Count, Delay, LargeNumber, RangeName, Seconds, Switch};

/// What the user has said about the window.
#[derive(clap::Args, Clone, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[command(next_help_heading = "Capture window for GPU work")]
#[schemars(rename = "Capture", deny_unknown_fields)]
pub(super) struct CaptureOptions {
    /// Begin this long after each rank has started
    #[arg(long = "capture-delay", value_name = "TIME", group = "trigger")]
    delay: Option<Delay>,
    /// End after this long at most
    #[arg(long = "capture-duration", value_name = "TIME")]
    duration: Option<Seconds>,
    /// Go by the iterations of this NVTX range
    #[arg(long = "capture-range", value_name = "NAME", group = "trigger")]
    range: Option<RangeName>,
    /// Let so many of them pass first [default: 0]
    #[arg(long = "capture-skip", value_name = "N", requires = "range", conflicts_with_all = ["delay", "cuda_profiler"])]
    skip: Option<LargeNumber>,
    /// Record so many of them [default: all the rest]
    #[arg(long = "capture-iterations", value_name = "N", requires = "range", conflicts_with_all = ["delay", "cuda_profiler"])]
    iterations: Option<Count>,
    /// Go by the program's calls to cudaProfilerStart and cudaProfilerStop
    #[arg(long = "capture-cuda-profiler", group = "trigger", num_args = 0, default_missing_value = "true")]
    cuda_profiler: Option<Switch>,
}

impl CaptureOptions {
    /// `None` if nothing was said.
    pub fn value(self) -> Option<Capture> {
        let ns = |seconds: f64| (seconds * 1e9).round() as u64;
        let trigger = match (self.range, self.delay) {
            (Some(RangeName(name)), _) => Trigger::Range {
                name,
                skip: self.skip.map_or(0, LargeNumber::value),
                iterations: self.iterations.map(|count| count.0.into()),
            },
            _ if self.cuda_profiler == Some(Switch(true)) => Trigger::CudaProfiler,
            (_, Some(Delay(seconds))) => Trigger::Delay(ns(seconds)),
            _ => self.duration.as_ref().map(|_| Trigger::Delay(0))?,
        };
        Some(Capture { trigger, duration_ns: self.duration.map(|seconds| ns(seconds.0)) })
    }

    /// Refuses in a file's `section` the pairs that clap refuses on a command line.
    pub fn check(&self, section: &Node) -> Result<(), Problem> {
        let entries = section.entries("capture")?;
        let given = |keys: &'static [&str]| {
            entries.iter().filter(move |entry| keys.contains(&entry.key.as_str()) && !entry.node.is_null())
        };
        let is_on = |entry: &&Entry| entry.key != "cuda_profiler" || self.cuda_profiler == Some(Switch(true));
        if let Some(second) = given(&["delay", "range", "cuda_profiler"]).filter(is_on).nth(1) {
            return Err(second
                .id
                .problem("only one of `delay`, `range` and `cuda_profiler` can open the window"));
        }
        match given(&["skip", "iterations"]).find(|_| self.range.is_none()) {
            Some(Entry { key, id, .. }) => {
                Err(id.problem(format!("`{key}` counts an NVTX range. Name one, as in `range: step`")))
            }
            None => Ok(()),
        }
    }
}
