//! Samples and frames.

use serde::{Deserialize, Serialize};

use crate::RunTime;

/// A frame and all that called it. Zero stands for a stack that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

/// A [`Frame`] in a database, counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrameId(pub u32);

/// A line of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    /// As programmers write it. Without a symbol, `libfoo.so+0x1a40`, where the function begins.
    pub function: &'a str,
    /// The path of its source.
    pub file: Option<&'a str>,
    /// The line that was running, or that made the call.
    pub line: Option<u32>,
    /// The path of its executable or library, or [`Frame::PYTHON`].
    pub module: &'a str,
    /// Whether the compiler put it into the next frame outward.
    pub inlined: bool,
    /// Whether `function` comes from a symbol.
    pub named: bool,
}

impl<'a> Frame<'a> {
    /// The module of a Python function.
    pub const PYTHON: &'static str = "[python]";

    /// The innermost frame of a thread that is collecting garbage.
    pub const GARBAGE_COLLECTION: &'static str = "[garbage collection]";
    /// That of one which another thread keeps from running Python.
    pub const GIL: &'static str = "[waiting for the GIL]";

    /// A function with a name and no source.
    pub fn named(function: &'a str, module: &'a str) -> Frame<'a> {
        Frame { function, module, named: true, ..Frame::default() }
    }

    /// The same at a line.
    pub fn at(self, file: &'a str, line: u32) -> Frame<'a> {
        Frame { file: Some(file), line: Some(line), ..self }
    }

    /// `relax.f90:12`, if the file is known.
    pub fn location(&self) -> Option<String> {
        let name = self.file?.rsplit('/').next()?;
        Some(self.line.map_or_else(|| name.into(), |line| format!("{name}:{line}")))
    }

    /// The module without its folder.
    pub fn module_name(&self) -> &'a str {
        self.module.rsplit('/').next().unwrap_or_default()
    }
}

/// `solver::relax (relax.f90:12)`.
impl std::fmt::Display for Frame<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.function)?;
        self.location().map_or(Ok(()), |location| write!(out, " ({location})"))
    }
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// On a CPU, in the program or a library.
    Running,
    /// On a CPU, in a system call or a page fault. It has a stack only where the kernel may be sampled.
    Kernel,
    /// Ready to run while another thread had its core. It has no stack.
    Runnable,
    /// Waiting for a timer, a lock, a pipe, a socket or another process.
    Asleep,
    /// Waiting for a file.
    Io,
}

impl State {
    /// In the order of their numbers.
    pub const ALL: [State; 5] = [State::Running, State::Kernel, State::Runnable, State::Asleep, State::Io];

    /// As it is spelled in SQL.
    pub fn name(self) -> &'static str {
        ["running", "kernel", "runnable", "asleep", "io"][self as usize]
    }

    /// Whether it uses CPU time.
    pub fn is_on_cpu(self) -> bool {
        matches!(self, State::Running | State::Kernel)
    }
}

/// A moment of one thread, which stands for a length of its time. The weights of the samples within
/// any stretches of a thread's time add up, on average, to the length of those stretches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<Time = RunTime> {
    /// The kernel's id of the thread, which may be in a process that the rank started.
    pub thread: u32,
    /// A moment at which it was in this state.
    pub time: Time,
    /// The time that it stands for.
    pub weight_ns: i64,
    /// On the CPU or off it.
    pub state: State,
    /// Where it was.
    pub stack: StackId,
}

/// How a rank was sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    /// `None` if its CPU time was not sampled.
    pub method: Option<Method>,
    /// Why not, if it was wanted.
    pub failure: Option<String>,
    /// Thread time for which samples were lost.
    pub lost_ns: i64,
    /// What makes the names less than complete.
    pub notes: Vec<String>,
    /// Whether hardware counters were missing or refused, or were left to the job.
    pub lacks_counters: bool,
}

/// Where samples come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The kernel's perf events.
    Perf,
    /// Totals, as in `gmon.out`. The samples' times mean nothing, and only [`Calls`] give callers.
    Histogram,
}

/// What hardware counters counted, outside the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Of the core.
    pub cycles: u64,
    /// Those that were completed.
    pub instructions: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.instructions = self.instructions.saturating_add(other.instructions);
    }
}

/// The sampled page faults of one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults<Time = RunTime> {
    /// How many.
    pub samples: u64,
    /// The time of the first.
    pub first: Time,
    /// And of the last.
    pub last: Time,
}

impl<Time: Ord + Copy> std::ops::AddAssign for Faults<Time> {
    fn add_assign(&mut self, other: Faults<Time>) {
        self.samples = self.samples.saturating_add(other.samples);
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
    }
}

/// How often one function called another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    /// `None` if it is not known.
    pub caller: Option<FrameId>,
    /// Any frame of the function that was called.
    pub callee: FrameId,
    /// How often.
    pub count: u64,
}
