//! Causes in the terms of a PyTorch user.

use rankscope_analysis::{DataLoading, PythonCause, PythonReason};

use super::Explanation;
use super::lateness::call_path;
use crate::words::duration;

const LOADER_ADVICE: &str = "Make that function quicker, do its work once beforehand, or raise the DataLoader's num_workers and \
                             give the workers cores.";

pub(super) fn sentence(PythonReason { cause, behind }: &PythonReason) -> String {
    let behind =
        behind.as_ref().map(|path| (duration((path.late_ns - path.usual_ns) as i64), call_path(path)));
    match (cause, behind) {
        (PythonCause::DataLoader, Some((extra, path))) => {
            format!("That is waiting for the data loader, whose workers spend {extra} more in {path}.")
        }
        (PythonCause::DataLoader, None) => "That is the loading of data.".into(),
        (PythonCause::Gil, Some((extra, path))) => {
            format!("That is waiting for the GIL, while another thread spends {extra} in {path}.")
        }
        (PythonCause::Gil, None) => "That is waiting for the GIL, which another thread holds.".into(),
        (PythonCause::GarbageCollection, _) => "That is Python's garbage collection.".into(),
        (PythonCause::Checkpoint, _) => "That is the saving of a checkpoint.".into(),
        (PythonCause::Compilation, _) => "That is compilation.".into(),
        (PythonCause::LargerBatch, _) => {
            "Both the forward and the backward pass take longer, as with a larger batch or longer sequences."
                .into()
        }
    }
}

pub(super) fn next_step(cause: PythonCause) -> &'static str {
    match cause {
        PythonCause::DataLoader => LOADER_ADVICE,
        PythonCause::Gil => "Move that thread's work to another process, or into code that releases the GIL.",
        PythonCause::GarbageCollection => {
            "Call gc.freeze() once the model and data are built. Or call gc.disable(), and gc.collect() at the same step on all ranks."
        }
        PythonCause::Checkpoint => {
            "Save less often, or in the background and from all ranks, as torch.distributed.checkpoint.async_save does."
        }
        PythonCause::Compilation => {
            "Run with TORCH_LOGS=recompiles to see why it compiles. Pad inputs to a few shapes, or mark their sizes as dynamic."
        }
        PythonCause::LargerBatch => {
            "Give each rank about as many tokens in a step, by sorting or packing the samples. If they have as many already, \
             this rank's processor is slower."
        }
    }
}

pub(super) fn data_loading(loading: &DataLoading) -> Explanation {
    let (least, place) = (duration(loading.least_ns), loading.path.as_ref().map(call_path));
    let text = match (loading.has_workers, place) {
        (true, Some(place)) => {
            format!(
                "Every rank waits at least {least} for its data loader, whose workers spend most of their time in {place}."
            )
        }
        (_, Some(place)) => format!(
            "Every rank spends at least {least} on loading data in the training loop, mostly in {place}."
        ),
        (_, None) => format!("Every rank spends at least {least} on getting batches from its data loader."),
    };
    Explanation::new(text, LOADER_ADVICE)
}
