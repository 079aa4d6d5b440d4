//! Findings about GPUs.

use rankscope_analysis::{
    BlockingCopies, ExposedCommunication, Finding, LaunchBound, SharedGpu, SlowGpu, SlowGpuReason,
    Synchronisation, Throttling,
};
use rankscope_trace::Throttle;

use super::Explanation;
use crate::words::{capitalised, counted, duration, numbered, percent};

/// The templates of PyTorch and CUTLASS run to thousands of characters.
const MAX_NAME: usize = 60;

/// A name that fits in a sentence.
fn short(name: &str) -> String {
    let name = name.strip_prefix("void ").unwrap_or(name);
    name.char_indices().nth(MAX_NAME).map_or_else(|| name.into(), |(cut, _)| format!("{}…", &name[..cut]))
}

/// Nothing if there is no name.
fn optional(lead: &str, name: &Option<String>) -> String {
    name.as_ref().map(|name| format!("{lead} {}", short(name))).unwrap_or_default()
}

/// `rank 2`, or `each of ranks 0-3`.
fn each(Finding { ranks, .. }: &Finding) -> String {
    format!("{}{}", if ranks.len() > 1 { "each of " } else { "" }, numbered("rank", ranks.clone()))
}

pub(super) fn blocking_copies(finding: &Finding, copies: &BlockingCopies) -> Explanation {
    let text = format!(
        "On {}, copies that block the host take {} while nothing computes. The largest part is {} x {} {}{}{}, \
         at {:.1} GB/s.",
        each(finding),
        duration(copies.exposed_ns),
        copies.count,
        short(&copies.copy),
        if copies.is_pageable { "with pageable memory" } else { "done synchronously" },
        optional(", by", &copies.call),
        optional(" in the range", &copies.range),
        copies.gb_per_s,
    );
    let next_step = if copies.is_pageable {
        "Keep the data on the GPU if you can. If not, pin the host's memory (cudaMallocHost, or pin_memory=True \
         in PyTorch) and copy asynchronously on another stream, while kernels run."
    } else {
        "Keep the data on the GPU if you can. If not, use cudaMemcpyAsync on another stream, while kernels run."
    };
    Explanation::new(text, next_step)
}

pub(super) fn exposed_communication(finding: &Finding, exposed: &ExposedCommunication) -> Explanation {
    let text = format!(
        "On {}, kernels exchange data for {} while nothing computes{}. That leaves out waiting for late ranks. \
         Compute takes {}.",
        each(finding),
        duration(finding.saving_ns),
        optional(", mostly in", &exposed.kernel),
        duration(exposed.compute_ns),
    );
    let next_step = if exposed.compute_ns >= finding.saving_ns {
        "Communicate on another stream while the rest is still being computed. With PyTorch's DDP, a smaller \
         bucket_cap_mb starts that sooner."
    } else {
        "There is too little compute to hide it behind. Compute more between collectives (a larger batch, or \
         gradient accumulation), send less, and check with NCCL_DEBUG=INFO that the fastest links are used."
    };
    Explanation::new(text, next_step)
}

pub(super) fn launch_bound(finding: &Finding, late: &LaunchBound) -> Explanation {
    let text = format!(
        "On {}, the GPU idles for {} because the host cannot launch work fast enough, most of all {} {}. \
         In {}, {} launches run for {} each and come {} late.",
        each(finding),
        duration(late.idle_ns),
        if late.is_range { "in the range" } else { "before" },
        short(&late.name),
        if late.stretches == 1 { "one stretch".into() } else { format!("{} stretches", late.stretches) },
        late.launches,
        duration(late.work_ns / late.launches),
        duration(late.idle_ns / late.launches),
    );
    let next_step = "Launch less often: capture the stretch in a CUDA graph, fuse its kernels (torch.compile does \
                     both with mode=\"reduce-overhead\"), or give each kernel more to do.";
    Explanation::new(text, next_step)
}

pub(super) fn synchronisation(finding: &Finding, waits: &Synchronisation) -> Explanation {
    let text = format!(
        "On {}, the host waits {} for the GPU, and the GPU then idles for {} while the host does what it \
         could have done meanwhile. That follows {}, most of all {}{}.",
        each(finding),
        duration(waits.waiting_ns),
        duration(finding.saving_ns),
        counted(waits.waits, "wait"),
        short(&waits.call),
        optional(" in the range", &waits.range),
    );
    let next_step = "Unless the host needs the result there, drop the wait or move it after the host's work, and \
                     prepare the next input while the GPU runs. In PyTorch, .item(), .cpu() and printing a \
                     tensor all wait.";
    Explanation::new(text, next_step)
}

pub(super) fn shared_gpu(SharedGpu { gpu, node, ranks, idle, other_nodes }: &SharedGpu) -> Explanation {
    let who = capitalised(&numbered("rank", ranks.clone()));
    let idle = match &idle[..] {
        [one] => format!("{one} sits"),
        _ => format!("{} other GPUs sit", idle.len()),
    };
    let mut text = format!("{who} share {gpu} on {node} and take turns on it, while {idle} idle there.");
    if *other_nodes > 0 {
        text += &format!(" It is the same on {}.", counted(*other_nodes, "other node"));
    }
    let next_step = "Give each rank a GPU of its own: srun --gpus-per-task=1, or select it by the local rank, with \
                     cudaSetDevice or torch.cuda.set_device.";
    Explanation::new(text, next_step)
}

pub(super) fn slow_gpu(slow: &SlowGpu) -> Explanation {
    let SlowGpu { gpu, node, rank, slowdown, other_ranks, .. } = slow;
    let mut text = format!(
        "{gpu} on {node} (rank {rank}) takes {slowdown:.2}x as long as the median GPU over the same kernels: \
         {} for {} against {}.",
        duration(slow.launch_ns),
        short(&slow.kernel),
        duration(slow.usual_launch_ns),
    );
    if slow.kernels > 1 {
        text += &format!(" It is slower in {} of {}.", slow.slower_kernels, counted(slow.kernels, "kernel"));
    }
    let reason = why_slow(slow);
    text += &reason.text;
    if !other_ranks.is_empty() {
        let verb = if other_ranks.len() == 1 { "is" } else { "are" };
        text +=
            &format!(" {} {verb} also on a slow GPU.", capitalised(&numbered("rank", other_ranks.clone())));
    }
    if slow.explains_lateness {
        text += " This is why it is late, so the two savings do not add up.";
    }
    Explanation { text, ..reason }
}

fn why_slow(slow: &SlowGpu) -> Explanation {
    let clocks = match (slow.clock_mhz, slow.usual_clock_mhz) {
        (Some(own), Some(peer)) => format!(" Its clock averages {own:.0} MHz against {peer:.0} MHz."),
        (Some(own), None) => format!(" Its clock averages {own:.0} MHz."),
        _ => String::new(),
    };
    let avoid = format!("Until then, sbatch --exclude={} avoids the node.", slow.node);
    match &slow.reason {
        &SlowGpuReason::Throttled(Throttling { reason, share, hottest_celsius }) => {
            let cause =
                Throttle::REASONS.iter().find(|(bit, _)| *bit == reason).map_or("", |(_, cause)| cause);
            let heat = hottest_celsius.map(|degrees| format!(", at up to {degrees} °C")).unwrap_or_default();
            let remedy = match reason {
                0x20 | 0x40 => "Have its cooling checked.",
                0x4 | 0x80 | 0x200 => {
                    "Have its power limit and supply checked: nvidia-smi -q -d POWER shows the limit."
                }
                0x2 | 0x100 => "Have its clock settings reset: nvidia-smi -q -d CLOCK shows them.",
                _ => "Have it checked: nvidia-smi -q -d PERFORMANCE shows the reasons.",
            };
            let text =
                format!(" It is throttled by {cause} in {} of its readings{heat}.{clocks}", percent(share));
            Explanation::new(text, format!("{remedy} {avoid}"))
        }
        SlowGpuReason::Model(own, peer) => Explanation::new(
            format!(" Its model is {own}, against {peer}."),
            "Ask for GPUs of one model, as with sbatch --constraint, or give this one less.",
        ),
        SlowGpuReason::Unknown { has_readings, points_at_gpu } => {
            let text = match has_readings {
                true => format!(" NVML shows no throttling that explains it.{clocks}"),
                false => format!(" NVML did not say whether it is throttled.{clocks}"),
            };
            let next_step = match points_at_gpu {
                true => {
                    &format!("Look at its clocks and at other processes on it with nvidia-smi -q. {avoid}")
                }
                false => {
                    "A kernel's time can also depend on its data. Run this rank on another GPU: if it stays \
                     slow, even out the data."
                }
            };
            Explanation::new(text, next_step)
        }
    }
}
