//! A process's Python stacks, and how one is woven into a native stack.
//!
//! Python's frames are on the heap, so the kernel's copy of a stack lacks them. They are read when a sample wakes the
//! agent, some tens of microseconds after it was taken.

use std::ops::Range;

use rankscope_cpython::{Code, Frame, Interpreter, Remote, ThreadState, Unsupported};
use rankscope_symbols::Elf;
use rustc_hash::FxHashMap;

const LOOP: &str = "_PyEval_EvalFrameDefault";
const MOST_FRAMES: usize = 512;
const MOST_CODES: usize = 50_000;

/// A code's number, and an address or a line in it.
pub type Place = (u32, u64);

pub struct Python {
    interpreter: Interpreter,
    /// The number of the interpreter's own code, and the addresses of its loop in that.
    code: u32,
    in_loop: Range<u64>,
    /// Where the runtime's data lies. The only futexes in it that a thread sleeps on are the GIL's.
    pub runtime: Range<u64>,
    /// By address, each with its number.
    codes: FxHashMap<u64, (Code, u32)>,
}

/// What is known of one thread.
#[derive(Default)]
pub struct PythonThread {
    state: Option<ThreadState>,
    /// As last read, from the outermost inward.
    frames: Vec<(Frame, Place)>,
    /// How many of those the read before had too.
    lasting: usize,
    /// How many reads in a row, up to the last, found it collecting garbage in one place.
    collecting_reads: u8,
    /// Whether it has been seen in the interpreter.
    pub runs_python: bool,
}

impl Python {
    /// `None` if the file holds no interpreter, or the process cannot be read.
    pub fn find(elf: &Elf, code: u32, bias: u64, memory: &mut Remote) -> Option<Result<Python, Unsupported>> {
        let (runtime, in_loop) = (elf.export(rankscope_cpython::RUNTIME)?, elf.export(LOOP)?);
        let runtime = runtime.start.wrapping_add(bias)..runtime.end.wrapping_add(bias);
        let found = Interpreter::find(|name| Some(elf.export(name)?.start.wrapping_add(bias)), memory)?;
        Some(found.map(|interpreter| Python {
            interpreter,
            code,
            in_loop,
            runtime,
            codes: FxHashMap::default(),
        }))
    }

    /// Reads a thread's frames as they are now. A torn read leaves it with none.
    pub fn read(
        &mut self,
        (id, thread): (u32, &mut PythonThread),
        memory: &mut Remote,
        number: impl FnMut(&Code) -> u32,
    ) {
        let earlier = std::mem::take(&mut thread.frames);
        let python = self.interpreter;
        thread.state =
            thread.state.filter(|&it| python.is_of(memory, it, id)).or_else(|| python.thread(memory, id));
        let is_collecting = thread.state.is_some_and(|state| python.is_collecting(memory, state));
        thread.frames =
            thread.state.and_then(|it| self.frames(it, &earlier, memory, number)).unwrap_or_default();
        thread.runs_python |= !thread.frames.is_empty();
        thread.state.take_if(|_| thread.frames.is_empty());
        let same = thread.frames.iter().zip(&earlier).take_while(|(now, before)| now.0 == before.0).count();
        // The function in which the two part ways was running all along, though on another line.
        let is_shared = thread.frames.get(same).zip(earlier.get(same)).is_some_and(|(a, b)| a.1.0 == b.1.0);
        thread.lasting = same + usize::from(is_shared);
        // No frame moves during a collection.
        let has_moved = same < thread.frames.len().max(earlier.len());
        let reads_before = if has_moved { 0 } else { thread.collecting_reads };
        thread.collecting_reads = if is_collecting { reads_before.saturating_add(1) } else { 0 };
    }

    fn frames(
        &mut self,
        state: ThreadState,
        earlier: &[(Frame, Place)],
        memory: &mut Remote,
        mut number: impl FnMut(&Code) -> u32,
    ) -> Option<Vec<(Frame, Place)>> {
        let mut frames = Vec::with_capacity(earlier.len() + 8);
        self.interpreter.frames(memory, state.address, |frame| {
            frames.push(frame);
            frames.len() < MOST_FRAMES
        })?;
        if self.codes.len() > MOST_CODES {
            self.codes.clear();
        }
        // Frames that have not moved need no second look at their code.
        let unmoved = frames.iter().rev().zip(earlier).take_while(|(now, before)| **now == before.0).count();
        let mut named = earlier[..unmoved].to_vec();
        for &frame in frames.iter().rev().skip(unmoved) {
            let signature = self.interpreter.signature(memory, frame.code)?;
            if self.codes.get(&frame.code).is_none_or(|(code, _)| code.signature != signature) {
                let code = self.interpreter.code(memory, frame.code)?;
                let number = number(&code);
                self.codes.insert(frame.code, (code, number));
            }
            let (code, number) = &self.codes[&frame.code];
            named.push((frame, (*number, code.line(frame.offset)?.into())));
        }
        Some(named)
    }

    pub fn is_loop(&self, &(code, address): &Place) -> bool {
        code == self.code && self.in_loop.contains(&address)
    }

    /// Whether a native stack is in the interpreter's own code, and not in a library that it has called. One frame of
    /// the C library's does not count.
    pub fn is_within(&self, native: &[Place]) -> bool {
        native.iter().take_while(|it| !self.is_loop(it)).skip(1).all(|&(code, _)| code == self.code)
    }

    /// Both stacks are from the innermost outward. Each call of the interpreter's loop gives way to the Python frames
    /// that it runs, and the interpreter's other frames are left out but for the innermost. Without `is_fresh` the
    /// frames were read well after the sample, and only those that have lasted since the read before are used.
    pub fn weave(&self, native: &[Place], thread: &PythonThread, is_fresh: bool) -> Vec<Place> {
        let frames = &thread.frames[..if is_fresh { thread.frames.len() } else { thread.lasting }];
        let mut calls = frames.chunk_by(|_, inner| !inner.0.is_entry).rev();
        let places = |call: &[(Frame, Place)]| Vec::from_iter(call.iter().rev().map(|&(_, place)| place));
        let mut parts = native.split(|it| self.is_loop(it));
        let loops = parts.clone().count() - 1;
        let mut woven = parts.next().unwrap_or_default().to_vec();
        // The native stack may be cut short, but more loops than calls means that the thread has moved on.
        let fits = loops <= calls.clone().count() && frames.len() == thread.frames.len();
        if loops == 0 {
            // The rarely run parts of the loop lie elsewhere, and have no name.
            woven.truncate(woven.iter().position(|it| it.0 == self.code).map_or(woven.len(), |at| at + 1));
        }
        let is_whole = loops == calls.clone().count();
        for (nth, part) in (1..).zip(parts).filter(|_| fits) {
            woven.extend(calls.next().map(places).unwrap_or_default());
            // Nothing says where the outermost part belongs among the calls that are left.
            woven.extend(part.iter().filter(|(code, _)| *code != self.code && (nth < loops || is_whole)));
        }
        woven.extend(calls.flat_map(places));
        woven
    }
}

impl PythonThread {
    pub fn has_frames(&self, is_fresh: bool) -> bool {
        if is_fresh { !self.frames.is_empty() } else { self.lasting > 0 }
    }

    /// Like a frame, a collection holds for a sample that was read late only if it has lasted since the read before.
    pub fn is_collecting(&self, is_fresh: bool) -> bool {
        self.collecting_reads > u8::from(!is_fresh)
    }
}
