//! What Python stacks say: what a thread is doing in the terms of a PyTorch user, and when a script starts and ends.

pub mod life;

use rankscope_trace::{Frame, StackId, Timeline};

/// What a Python stack is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Doing {
    GarbageCollection,
    Gil,
    Compilation,
    Checkpoint,
    /// A loader's worker makes a batch.
    Fetch,
    /// A loader's worker has nothing to do, or hands a batch over.
    WorkerUpkeep,
    /// The training loop asks its loader for a batch.
    Loading,
    Backward,
    Forward,
}

/// A part of a file's path and the end of a function's name. The first row that any frame fits counts, so garbage
/// collection is part of a checkpoint, and no part of a forward pass. Classes are left out, since Python before 3.11 does not name them.
const SIGNS: [(Doing, &str, &str); 20] = [
    (Doing::Gil, "", Frame::GIL),
    (Doing::Compilation, "/torch/_dynamo/convert_frame.py", ""),
    // That file also has the wrappers through which compiled code runs.
    (Doing::Compilation, "/torch/_inductor/compile_fx.py", "compile_fx"),
    (Doing::Compilation, "/torch/_inductor/compile_fx.py", "compile_fx_inner"),
    (Doing::Compilation, "/torch/_inductor/async_compile.py", ""),
    (Doing::Compilation, "/triton/compiler/", ""),
    (Doing::Compilation, "/triton/runtime/autotuner.py", "_bench"),
    (Doing::Compilation, "/jax/_src/compiler.py", ""),
    (Doing::Checkpoint, "/torch/serialization.py", "save"),
    (Doing::Checkpoint, "/torch/distributed/checkpoint/", "save"),
    (Doing::Checkpoint, "/safetensors/", "save_file"),
    (Doing::Checkpoint, "", "save_checkpoint"),
    (Doing::Checkpoint, "", "save_pretrained"),
    (Doing::Fetch, "/torch/utils/data/_utils/fetch.py", "fetch"),
    (Doing::GarbageCollection, "", Frame::GARBAGE_COLLECTION),
    (Doing::WorkerUpkeep, "/torch/utils/data/_utils/worker.py", "_worker_loop"),
    (Doing::Loading, "/torch/utils/data/dataloader.py", ""),
    (Doing::Backward, "/torch/autograd/", "backward"),
    (Doing::Forward, "/torch/nn/modules/module.py", "_call_impl"),
    (Doing::Forward, "/torch/nn/functional.py", ""),
];

/// This walks the stack, so keep the answer for each id.
pub fn doing(timeline: &Timeline, stack: StackId) -> Option<Doing> {
    let sign = |frame: Frame| {
        SIGNS.iter().position(|(_, file, end)| {
            frame.file.unwrap_or_default().contains(file) && frame.function.ends_with(end)
        })
    };
    timeline.frames(stack).filter(is_python).filter_map(sign).min().map(|row| SIGNS[row].0)
}

pub fn is_python(frame: &Frame) -> bool {
    frame.module == Frame::PYTHON
}

/// Whether it came with Python or with a package. Conda puts PyTorch's libraries among the system's.
pub fn is_installed(frame: &Frame) -> bool {
    match is_python(frame) {
        true => frame.file.is_none_or(rankscope_cpython::is_installed),
        false => {
            rankscope_cpython::is_installed(frame.module)
                || ["libtorch", "libc10"].iter().any(|it| frame.module_name().starts_with(it))
        }
    }
}

/// Garbage collection, or a wait for the GIL.
pub fn is_state(frame: &Frame) -> bool {
    is_python(frame) && frame.file.is_none()
}

/// What packages put between a call and its function: a decorator's wrapper, or PyTorch's way to a module's `forward`.
pub fn is_plumbing(frame: &Frame) -> bool {
    is_python(frame)
        && is_installed(frame)
        && (frame.function.contains("<locals>") || frame.function.ends_with("_call_impl"))
}

/// Whether any stack of the run has a Python function.
pub fn is_used(timeline: &Timeline) -> bool {
    timeline.find_string(Frame::PYTHON).is_some()
}
