//! Says why a rank's GPU work is missing, where CUDA will never call us to find out.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::Module;

use crate::loader;
use crate::recorder::Recorder;

const AMD_RUNTIMES: [&str; 2] = ["libamdhip64", "libhsa-runtime64"];

/// For when a recorder starts, and again at exit for what has been loaded since.
pub fn explain(recorder: &Recorder) {
    if !recorder.settings.records("gpu") || recorder.has_explained_gpus.load(Relaxed) {
        return;
    }
    let modules = loader::modules();
    let is_amds = |module: &Module| AMD_RUNTIMES.iter().any(|runtime| module.name().starts_with(runtime));
    let probe = modules.iter().find(|module| module.holds(explain as *const () as u64));
    let injected = std::env::var_os("CUDA_INJECTION64_PATH").filter(|path| !path.is_empty());
    let injected = injected.as_ref().and_then(|path| Path::new(path).file_name());
    let text = if modules.iter().any(is_amds) {
        "AMD's ROCm runtime is loaded. rankscope does not record work on AMD GPUs, so time spent waiting \
         for one counts as useful"
            .into()
    } else if let Some((other, _)) = injected.zip(probe).filter(|&(name, ours)| name != ours.name())
        && super::TRACER.get().is_none()
    {
        format!(
            "GPU work was not recorded: CUDA loads one tool, and CUDA_INJECTION64_PATH names {}, as under \
             Nsight. Run without that tool to see it here",
            other.display()
        )
    } else {
        return;
    };
    recorder.has_explained_gpus.store(true, Relaxed);
    recorder.warn(text);
}
