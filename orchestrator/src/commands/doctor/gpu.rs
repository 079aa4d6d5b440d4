//! Runs a kernel under the probe, and looks for it and for its GPU's readings in the timeline.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rankscope_report::words::duration;
use rankscope_trace::{Gpu, Kind, Timeline};

use super::Verdict::{self, Absent, Fails, Works};
use super::{profile_trial, try_out};
use crate::commands::trial::{KERNEL_TIME, NO_GPU_CODE};
use crate::run_dir::RunDir;
use crate::trials::gpu::{KERNEL, NO_GPU, has_driver};

const FIND_CUPTI: &str =
    "Load your CUDA module, or set RANKSCOPE_CUPTI to a libcupti.so. PyTorch brings its own.";

/// The verdicts on CUPTI and, if a kernel ran, on NVML.
pub fn check(folder: &Path) -> (Verdict, Option<Verdict>) {
    if !has_driver() {
        return (without_driver(folder), None);
    }
    let manifest = || RunDir::at(&folder.join("kernel"))?.manifest();
    let timeline = match profile_trial(folder, &["kernel"]) {
        Ok(timeline) => timeline,
        Err(_) if manifest().is_ok_and(|manifest| manifest.exit_code == Some(NO_GPU_CODE)) => {
            let text = format!("{NO_GPU}. For GPU jobs, try again in an allocation that has one");
            return (Absent(text), None);
        }
        Err(error) => {
            let remedy = "Check that nvidia-smi works, and that no other job holds the GPU exclusively.";
            return (Fails(format!("no kernel could be run: {error:#}"), remedy.into()), None);
        }
    };
    match kernel_in(&timeline) {
        Ok((gpu, text)) => (Works(text), Some(nvml(&timeline, gpu))),
        Err(error) => (Fails(format!("{error:#}"), FIND_CUPTI.into()), None),
    }
}

fn without_driver(folder: &Path) -> Verdict {
    if std::env::var_os("RANKSCOPE_CUPTI").is_some() {
        return match try_out(folder, &["cupti"]) {
            Ok(_) => Works(
                "it loads and accepts our settings. There is no NVIDIA driver here to run a kernel".into(),
            ),
            Err(error) => Fails(format!("{error:#}"), FIND_CUPTI.into()),
        };
    }
    Absent(match Path::new("/dev/kfd").exists() {
        true => "this machine has AMD GPUs, whose work rankscope does not record".into(),
        false => "there is no NVIDIA driver here. For GPU jobs, try again on a GPU node".into(),
    })
}

/// The GPU that the kernel ran on, and what to say of it.
fn kernel_in(timeline: &Timeline) -> Result<(&Gpu, String)> {
    let rank = timeline.ranks.first().context("the probe did not wake")?;
    let notes: String = rank.warnings.iter().map(|warning| format!(". {warning}")).collect();
    let events: Vec<_> = timeline.events(rank, |_| true).collect::<Result<_>>()?;
    let named = |kind, name| {
        events.iter().rfind(|(track, event)| track.kind == kind && timeline.string(event.name) == name)
    };
    let (track, kernel) = named(Kind::Kernel, KERNEL)
        .with_context(|| format!("a kernel ran, and CUPTI did not report it{notes}"))?;
    let (length_ns, asked_ns) = (kernel.end - kernel.start, KERNEL_TIME.as_nanos() as i64);
    // On some GPUs the kernel's own timer moves in steps of tens of microseconds.
    ensure!(
        length_ns > asked_ns * 9 / 10 && (rank.start_ns..=rank.end_ns).contains(&kernel.start),
        "a kernel ran for {}, and CUPTI says {} from {} into the run{notes}",
        duration(asked_ns),
        duration(length_ns),
        duration(kernel.start.0)
    );
    named(Kind::CudaApi, "cuLaunchKernel")
        .filter(|(_, launch)| launch.correlation == kernel.correlation)
        .with_context(|| format!("CUPTI reported a kernel, but not its launch{notes}"))?;
    let gpu = track.device.and_then(|device| timeline.gpu(device)).context("the kernel has no GPU")?;
    Ok((gpu, format!("recorded a kernel of {} on {}{notes}", duration(length_ns), gpu.name)))
}

fn nvml(timeline: &Timeline, gpu: &Gpu) -> Verdict {
    let Some(reading) = timeline.gpu_readings(gpu.device).filter_map(Result::ok).last() else {
        let notes: String = timeline.job.warnings.iter().map(|warning| format!(". {warning}")).collect();
        return Absent(format!(
            "no readings of that GPU, so reports cannot say whether it was throttled{notes}"
        ));
    };
    let given = [
        (reading.utilisation_percent.is_some(), "utilisation"),
        (reading.memory_used_bytes.is_some(), "memory"),
        (reading.clock_mhz.is_some(), "clocks"),
        (reading.power_mw.is_some(), "power"),
        (reading.energy_mj.is_some(), "energy"),
        (reading.temperature_c.is_some(), "temperature"),
        (reading.throttle.is_some(), "throttle reasons"),
    ];
    let given: Vec<&str> =
        given.into_iter().filter_map(|(is_given, name)| is_given.then_some(name)).collect();
    match given.is_empty() {
        true => Absent("it gives no values for that GPU".into()),
        false => Works(format!("it gives {}", given.join(", "))),
    }
}
