//! Numbers the functions and lines that time is counted for, and says which of them a stack counts for.

use std::rc::Rc;

use rankscope_trace::{Frame, StackId, State, Timeline};
use rustc_hash::FxHashMap;

use super::role;

/// Stands in for the interpreter in a stack whose Python function is not known. Freeing PyTorch can take a second.
pub fn interpreter(timeline: &Timeline, stack: StackId) -> Frame<'static> {
    let is_exit = timeline.frames(stack).any(|frame| frame.function.contains("Py_Finalize"));
    Frame::named(if is_exit { "[Python's exit]" } else { "[Python code]" }, Frame::PYTHON)
}

/// A function has a frame without a line here.
#[derive(Default)]
pub struct Places<'a> {
    pub frames: Vec<Frame<'a>>,
    /// The function of each place, which for a function is itself.
    pub functions: Vec<usize>,
    numbers: FxHashMap<Frame<'a>, usize>,
    stacks: FxHashMap<(StackId, State), Rc<Credits>>,
}

/// The places that a stack's time goes to.
#[derive(Default)]
pub struct Credits {
    /// The function, and perhaps the line, whose self time it is.
    pub selves: Vec<usize>,
    /// Each function and line in it once, however deep it recurses.
    pub totals: Vec<usize>,
    /// Each function with its nearest caller that is not itself.
    pub calls: Vec<(usize, usize)>,
    /// The innermost function of the user's own.
    pub owner: Option<usize>,
}

impl<'a> Places<'a> {
    pub fn function(&mut self, frame: Frame<'a>) -> usize {
        // Two Python files may each have a `forward`.
        let file = frame.file.filter(|_| frame.module == Frame::PYTHON);
        self.number(Frame { file, line: None, inlined: false, ..frame }, None)
    }

    fn line(&mut self, frame: Frame<'a>) -> Option<usize> {
        frame.file.zip(frame.line)?;
        let function = self.function(frame);
        Some(self.number(Frame { inlined: false, ..frame }, Some(function)))
    }

    fn number(&mut self, frame: Frame<'a>, function: Option<usize>) -> usize {
        *self.numbers.entry(frame).or_insert_with(|| {
            self.functions.push(function.unwrap_or(self.frames.len()));
            self.frames.push(frame);
            self.frames.len() - 1
        })
    }

    pub fn credits(&mut self, timeline: &'a Timeline, (stack, state): (StackId, State)) -> Rc<Credits> {
        if let Some(known) = self.stacks.get(&(stack, state)) {
            return known.clone();
        }
        let kernel = (state == State::Kernel).then(|| Frame::named("[kernel]", "[kernel]"));
        let is_bare = kernel.is_some() && stack == StackId(0);
        let inner: Vec<Frame> =
            kernel.into_iter().chain(leaf(timeline, stack).filter(|_| !is_bare)).collect();
        let own: Vec<Frame> = role::own_frames(timeline, stack).collect();
        let chain: Vec<usize> = inner.iter().chain(&own).map(|&frame| self.function(frame)).collect();
        let lines: Vec<Option<usize>> = own.iter().map(|&frame| self.line(frame)).collect();
        let mut credits = Credits {
            selves: chain.first().copied().into_iter().chain(lines.first().copied().flatten()).collect(),
            totals: chain.iter().copied().chain(lines.into_iter().flatten()).collect(),
            calls: chain.windows(2).map(|pair| (pair[0], pair[1])).filter(|(a, b)| a != b).collect(),
            owner: chain.get(inner.len()).copied(),
        };
        credits.totals.sort_unstable();
        credits.totals.dedup();
        credits.calls.sort_by_key(|&(callee, _)| callee);
        credits.calls.dedup_by_key(|&mut (callee, _)| callee);
        self.stacks.entry((stack, state)).or_insert(Rc::new(credits)).clone()
    }
}

/// The function that is running, unless the innermost frame of the user's own stands for it.
fn leaf(timeline: &Timeline, stack: StackId) -> Option<Frame<'_>> {
    let inner = || timeline.frames(stack).take_while(|frame| !role::is_own(frame));
    let has_own = role::own_frames(timeline, stack).next().is_some();
    if inner().any(|frame| role::is_interpreter(&frame)) {
        return (!has_own).then(|| interpreter(timeline, stack));
    }
    let functions = || inner().filter(|frame| !frame.inlined && frame.function != "[plt]");
    // Most of a system library's functions have no name, but the one that the program called has.
    let found = functions().find(|frame| frame.named).or_else(|| functions().next());
    found.or_else(|| (!has_own).then(|| Frame::named("[unknown]", "[unknown]")))
}
