//! The capture window, as `profile.capture` and as options.

use rankscope_spool::capture::{Capture, Trigger};

use super::error::Problem;
use super::mapping;
use super::profile::{self, TIME};
use super::tree::Node;

pub(super) const KEYS: &[&str] = &["delay", "duration", "range", "skip", "iterations", "cuda_profiler"];
const DELAY: &str = "a time, like `0`, `90s` or `10m`";
const NAME: &str = "the name of an NVTX range, of 1 to 200 bytes";

/// What the user has said about the window.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Capture window for GPU work")]
pub struct CaptureOptions {
    /// Begin this long after each rank has started
    #[arg(long = "capture-delay", value_name = "TIME", group = "trigger")]
    #[arg(value_parser = |text: &str| delay_ns(text).ok_or(DELAY))]
    delay_ns: Option<u64>,
    /// End after this long at most
    #[arg(long = "capture-duration", value_name = "TIME", value_parser = |text: &str| duration_ns(text).ok_or(TIME))]
    duration_ns: Option<u64>,
    /// Go by the iterations of this NVTX range
    #[arg(long = "capture-range", value_name = "NAME", group = "trigger")]
    #[arg(value_parser = |text: &str| name(text).ok_or(NAME))]
    range: Option<String>,
    /// Let so many of them pass first [default: 0]
    #[arg(long = "capture-skip", value_name = "N", requires = "range", conflicts_with_all = ["delay_ns", "cuda_profiler"])]
    skip: Option<u64>,
    /// Record so many of them [default: all the rest]
    #[arg(long = "capture-iterations", value_name = "N", requires = "range", conflicts_with_all = ["delay_ns", "cuda_profiler"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// Go by the program's calls to cudaProfilerStart and cudaProfilerStop
    #[arg(long = "capture-cuda-profiler", group = "trigger")]
    cuda_profiler: bool,
}

impl CaptureOptions {
    /// `None` if nothing was said.
    pub(super) fn window(&self) -> Option<Capture> {
        let trigger = match self.range.clone() {
            Some(name) => Trigger::Range {
                name,
                skip: self.skip.unwrap_or(0),
                iterations: self.iterations.map(u64::from),
            },
            None if self.cuda_profiler => Trigger::CudaProfiler,
            None => Trigger::Delay(self.delay_ns.unwrap_or(0)),
        };
        (*self != CaptureOptions::default()).then_some(Capture { trigger, duration_ns: self.duration_ns })
    }
}

pub(super) fn read(section: &Node) -> Result<Option<Capture>, Problem> {
    let (mut given, entries) = (CaptureOptions::default(), mapping::entries(section, "capture")?);
    for entry in &entries {
        let (key, node) = (entry.key.as_str(), entry.node);
        match key {
            _ if node.is_null() && KEYS.contains(&key) => {}
            "delay" => given.delay_ns = Some(node.convert(key, DELAY, delay_ns)?),
            "duration" => given.duration_ns = Some(node.convert(key, TIME, duration_ns)?),
            "range" => given.range = Some(node.convert(key, NAME, name)?),
            "skip" => given.skip = Some(node.convert(key, "a whole number", |text| text.parse().ok())?),
            "iterations" => given.iterations = Some(node.count(key)?),
            "cuda_profiler" => given.cuda_profiler = node.boolean(key)?,
            _ => return Err(entry.unknown(KEYS)),
        }
        if usize::from(given.delay_ns.is_some())
            + usize::from(given.range.is_some())
            + usize::from(given.cuda_profiler)
            > 1
        {
            return Err(entry
                .place
                .problem("only one of `delay`, `range` and `cuda_profiler` can open the window"));
        }
    }
    let counts =
        entries.iter().find(|it| ["skip", "iterations"].contains(&it.key.as_str()) && !it.node.is_null());
    match counts.filter(|_| given.range.is_none()) {
        Some(entry) => Err(entry
            .place
            .problem(format!("`{}` counts an NVTX range. Name one, as in `range: step`", entry.key))),
        None => Ok(given.window()),
    }
}

fn duration_ns(text: &str) -> Option<u64> {
    profile::seconds(text).map(|seconds| (seconds * 1e9).round() as u64)
}

fn delay_ns(text: &str) -> Option<u64> {
    if ["0", "0s"].contains(&text) { Some(0) } else { duration_ns(text) }
}

fn name(text: &str) -> Option<String> {
    (1..=200).contains(&text.len()).then(|| text.into())
}
