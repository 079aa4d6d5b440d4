//! Where each release keeps the fields that are read. The numbers are `offsetof` in its headers, for 64 bits.
//!
//! From 3.13 a process states them itself, in a table at the start of `_PyRuntime`. Only that table's own layout is fixed.

use std::fmt;

use crate::Memory;

/// Why an interpreter cannot be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unsupported {
    /// It is too old or too new.
    Release,
    /// It has no GIL, and other layouts.
    FreeThreaded,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Unsupported::Release => "only those of CPython 3.9 to 3.15 can be read",
            Unsupported::FreeThreaded => "those of a free-threaded build cannot be read",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// The 12 of 3.12.
    pub minor: u8,
    // In the runtime.
    pub interpreters: u64,
    // In an interpreter.
    pub next_interpreter: u64,
    pub threads: u64,
    pub is_collecting: u64,
    // In a thread state. In 3.11 and 3.12 `frame` leads to a struct on the C stack, which has the frame.
    pub next_thread: u64,
    pub pthread: u64,
    pub native_id: Option<u64>,
    pub frame: u64,
    pub frame_in_c_frame: Option<u64>,
    // In a frame. In 3.11 `owner` is a flag for the first frame of a call from C.
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub owner: u64,
    // In a code object.
    pub name: u64,
    pub file: u64,
    pub first_line: u64,
    pub lines: u64,
    pub instructions: u64,
}

const V9: Layout = Layout {
    minor: 9,
    interpreters: 32,
    next_interpreter: 0,
    threads: 8,
    is_collecting: 816,
    next_thread: 8,
    pthread: 176,
    native_id: None,
    frame: 24,
    frame_in_c_frame: None,
    caller: 24,
    code: 32,
    instruction: 104,
    owner: 0,
    name: 112,
    file: 104,
    first_line: 40,
    lines: 120,
    instructions: 0,
};

const V11: Layout = Layout {
    minor: 11,
    interpreters: 40,
    threads: 16,
    is_collecting: 848,
    pthread: 152,
    native_id: Some(160),
    frame: 56,
    frame_in_c_frame: Some(8),
    caller: 48,
    instruction: 56,
    owner: 68,
    name: 128,
    file: 112,
    first_line: 72,
    lines: 136,
    instructions: 184,
    ..V9
};

const V12: Layout = Layout {
    minor: 12,
    threads: 72,
    is_collecting: 312,
    pthread: 136,
    native_id: Some(144),
    frame_in_c_frame: Some(0),
    caller: 8,
    code: 0,
    owner: 70,
    first_line: 68,
    instructions: 192,
    ..V11
};

impl Layout {
    pub fn of(minor: u8, runtime: u64, memory: &mut impl Memory) -> Option<Result<Layout, Unsupported>> {
        // Where the table has: the interpreter's `gc`, the thread state's `next` and `thread_id`, the frame's `previous`,
        // the code's `filename`, and `collecting`. The other fields are at the same distance from these in all.
        let [gc, thread, ids, frame, code, collecting] = match minor {
            9 => return Some(Ok(V9)),
            10 => return Some(Ok(Layout { minor, instruction: 96, ..V9 })),
            11 => return Some(Ok(V11)),
            12 => return Some(Ok(V12)),
            13 => [80, 168, 192, 232, 280, 576],
            14 => [88, 192, 216, 256, 320, 656],
            15 => [88, 192, 240, 320, 384, 760],
            _ => return Some(Err(Unsupported::Release)),
        };
        let mut at = |place: u64| memory.word(runtime, place);
        if at(16)? != 0 {
            return Some(Err(Unsupported::FreeThreaded));
        }
        Some(Ok(Layout {
            minor,
            interpreters: at(40)?,
            next_interpreter: at(64)?,
            threads: at(72)?,
            is_collecting: at(gc)?.wrapping_add(at(collecting)?),
            next_thread: at(thread)?,
            frame: at(thread + 16)?,
            frame_in_c_frame: None,
            pthread: at(ids)?,
            native_id: Some(at(ids + 8)?),
            caller: at(frame)?,
            code: at(frame + 8)?,
            instruction: at(frame + 16)?,
            owner: at(frame + 32)?,
            file: at(code)?,
            name: at(code + 16)?,
            lines: at(code + 24)?,
            first_line: at(code + 32)?,
            instructions: at(code + 64)?,
        }))
    }
}
