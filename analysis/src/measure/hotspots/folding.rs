//! A stack as the call tree shows it: the program's own functions, and then the one call into a library.

use rankscope_trace::{Frame, StackId, State, Timeline};

use super::places::interpreter;
use super::role::{self, Wait, is_own};
use crate::measure::python;
use crate::measure::threads::stack::in_runtime;

const IDLE: &str = "[waiting in OpenMP]";

/// The place in a path of the function to name it by: the innermost of the user's own, or else the innermost.
/// A thread that waits for the others is not at work in its region.
pub fn top_of(path: &[Frame]) -> usize {
    let is_function = |frame: &Frame| !frame.function.starts_with('[');
    let is_users = |frame: &Frame| {
        frame.function == IDLE
            || is_function(frame) && is_own(frame) && !python::is_installed(frame) && !role::is_main(frame)
    };
    path.iter().rposition(is_users).or_else(|| path.iter().rposition(is_function)).unwrap_or(path.len() - 1)
}

/// What stands for a thread's state, where its stack does not say it.
pub fn of_state(state: State) -> Frame<'static> {
    let name = match state {
        State::Running => "[unknown]",
        State::Kernel => "[kernel]",
        State::Runnable => "[no core]",
        State::Asleep => "[asleep]",
        State::Io => "[waiting for files]",
    };
    Frame::named(name, "")
}

/// From the outermost frame inward. An OpenMP worker has no callers of its own, and `callers` gives some for its region.
pub fn call_path<'a>(
    timeline: &'a Timeline,
    stack: StackId,
    kept: &[&str],
    callers: impl FnOnce(Option<Frame<'a>>) -> Vec<Frame<'a>>,
) -> Vec<Frame<'a>> {
    let (mut path, place) = (folded(timeline, stack, kept), in_runtime(timeline, stack));
    match &place {
        Some(place) if place.callers.is_empty() => drop(path.splice(..0, callers(place.region))),
        _ if is_cut_short(timeline, stack) => path.insert(0, Frame::named("[callers not seen]", "")),
        _ => {}
    }
    if place.is_some_and(|place| place.wait == Some(Wait::OpenMp)) {
        path.truncate(path.iter().rposition(|it| is_own(it) && !it.inlined).map_or(0, |last| last + 1));
        path.push(Frame::named(IDLE, ""));
    }
    // Of a function's frames, the innermost has the line that runs.
    path.dedup_by(|inner, outer| (inner.function == outer.function).then(|| *outer = *inner).is_some());
    if path.is_empty() { vec![of_state(State::Running)] } else { path }
}

/// A whole stack begins in the C library, or at `main` where nothing calls that.
fn is_cut_short(timeline: &Timeline, stack: StackId) -> bool {
    let frames: Vec<Frame> = timeline.frames(stack).collect();
    !frames.iter().rev().take(3).any(|frame| role::is_language(frame) || role::is_main(frame))
}

fn folded<'a>(timeline: &'a Timeline, stack: StackId, kept: &[&str]) -> Vec<Frame<'a>> {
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
    // The interpreter's frames are part of a line of Python, but a call that they make to MPI is not.
    let closing = || {
        library.last().filter(|it| it.named && is_closed(it)).map(|it| Frame::named(it.function, it.module))
    };
    path.extend(entry(library, path.last(), || interpreter(timeline, stack)).or_else(closing));
    path.extend(library.iter().filter(|it| kept.contains(&it.function) && !python::is_state(it)));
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
