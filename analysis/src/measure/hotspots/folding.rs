//! A stack as the call tree shows it: the program's own functions, and then the one call into a library.

use rankscope_trace::{Frame, StackId, Timeline};

use super::places::interpreter;
use super::role::{self, is_own};
use crate::measure::python;

/// From the outermost frame inward.
pub fn folded(timeline: &Timeline, stack: StackId) -> Vec<Frame<'_>> {
    let mut frames: Vec<Frame> = timeline.frames(stack).collect();
    frames.reverse();
    // Whatever these call is theirs, even if it is the program's own callback.
    let is_closed = |frame: &Frame| {
        role::is_mpi(frame) || role::is_gpu_wait(frame.function) || role::is_file_library(frame)
    };
    frames.truncate(frames.iter().position(is_closed).map_or(frames.len(), |at| at + 1));
    let is_kept = |frame: &Frame| is_own(frame) && !is_closed(frame) && frame.named;
    // The user's code has lines, and the libraries that it calls mostly have none. A program that is all in a library
    // may have a `main` of its own.
    let is_users = |frame: &Frame| {
        let has_source = match python::is_python(frame) {
            true => !python::is_installed(frame),
            false => {
                frame.file.is_some_and(|file| !file.starts_with("/usr/"))
                    && !python::is_installed(frame)
                    && !role::is_main(frame)
            }
        };
        is_kept(frame) && has_source
    };
    let last = frames.iter().rposition(is_users).or_else(|| frames.iter().rposition(is_kept));
    let (own, library) = frames.split_at(last.map_or(0, |at| at + 1));
    let mut path: Vec<Frame> =
        own.iter().copied().filter(|it| is_kept(it) && !python::is_plumbing(it)).collect();
    path.extend(entry(library, path.last(), || interpreter(timeline, stack)));
    // Garbage collection and the GIL are nobody's call.
    path.extend(library.last().filter(|it| python::is_state(it) && path.last() != Some(*it)));
    path
}

/// What stands for the frames under the program's last. `None` if they are part of that function.
fn entry<'a>(
    library: &[Frame<'a>],
    caller: Option<&Frame>,
    interpreter: impl FnOnce() -> Frame<'a>,
) -> Option<Frame<'a>> {
    let is_apart = |frame: &&Frame| {
        let is_callers = !frame.named && caller.is_some_and(|caller| caller.module == frame.module);
        !(is_callers
            || frame.inlined
            || role::is_glue(frame)
            || role::is_openmp(frame)
            || python::is_plumbing(frame))
    };
    // Under a thread's first function or a program's, the C library only starts it.
    let mut frames =
        library.iter().skip_while(|it| caller.is_none() && (role::is_language(it) || role::is_glue(it)));
    let first = frames.find(is_apart)?;
    match (role::is_interpreter(first), first.named) {
        (true, _) => caller.is_none_or(|it| it.module != Frame::PYTHON).then(interpreter),
        (false, true) => Some(Frame::named(first.function, first.module)),
        (false, false) => Some(Frame::named(first.module_name(), first.module)),
    }
}
