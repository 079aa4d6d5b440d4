//! The threads of an interpreter, and their frames.

use crate::code::{Code, Signature};
use crate::layout::Layout;
use crate::{Memory, Unsupported};

/// The symbol that only CPython has.
pub const RUNTIME: &str = "_PyRuntime";
/// A longer list is taken for a torn one, which may be a circle.
const LONGEST_LIST: usize = 20_000;
/// Where glibc's `struct pthread` has the kernel's number for the thread.
const ID_IN_PTHREAD: u64 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };
/// From 3.12, the owner of a frame that only marks a call from C is this or higher.
const OWNED_BY_C: u8 = 3;

/// One process's CPython.
#[derive(Clone, Copy)]
pub struct Interpreter {
    layout: Layout,
    runtime: u64,
}

/// What CPython keeps for a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThreadState {
    /// Where.
    pub address: u64,
    interpreter: u64,
}

/// A function that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The address of its code object.
    pub code: u64,
    /// The byte of that code which it has reached. It is negative before the first.
    pub offset: i64,
    /// Whether C called it, so that it begins a call of the interpreter's loop on the native stack.
    pub is_entry: bool,
}

impl Interpreter {
    /// `symbol` gives the address of what the process exports. `None` if it has no CPython, or cannot be read.
    pub fn find(
        symbol: impl Fn(&str) -> Option<u64>,
        memory: &mut impl Memory,
    ) -> Option<Result<Interpreter, Unsupported>> {
        let runtime = symbol(RUNTIME)?;
        let minor = match symbol("Py_Version") {
            Some(version) => (memory.word(version, 0)? >> 16) as u8,
            // These came with the releases that do not state their number.
            None if symbol("Py_NewRef").is_some() => 10,
            None if symbol("PyFrame_GetBack").is_some() => 9,
            None => 0,
        };
        Some(Layout::of(minor, runtime, memory)?.map(|layout| Interpreter { layout, runtime }))
    }

    /// The state of the thread that has this number in its own namespace, if it has any frame.
    pub fn thread(&self, memory: &mut impl Memory, id: u32) -> Option<ThreadState> {
        let Layout { interpreters, next_interpreter, threads, next_thread, .. } = self.layout;
        let (mut interpreter, mut left) = (memory.word(self.runtime, interpreters)?, LONGEST_LIST);
        while interpreter != 0 {
            let mut address = memory.word(interpreter, threads)?;
            while address != 0 {
                let state = ThreadState { address, interpreter };
                if self.is_of(memory, state, id) && self.innermost(memory, address).is_some_and(|it| it != 0)
                {
                    return Some(state);
                }
                (address, left) = (memory.word(address, next_thread)?, left.checked_sub(1)?);
            }
            (interpreter, left) = (memory.word(interpreter, next_interpreter)?, left.checked_sub(1)?);
        }
        None
    }

    /// Whether a state is still that thread's. Early releases of 3.11 keep the parent's number after a fork.
    pub fn is_of(&self, memory: &mut impl Memory, state: ThreadState, id: u32) -> bool {
        self.layout.native_id.and_then(|at| memory.word(state.address, at)) == Some(id.into())
            || memory.word(state.address, self.layout.pthread).and_then(|it| memory.int(it, ID_IN_PTHREAD))
                == Some(id as i32)
    }

    /// Whether any thread of its interpreter is collecting garbage.
    pub fn is_collecting(&self, memory: &mut impl Memory, state: ThreadState) -> bool {
        memory.int(state.interpreter, self.layout.is_collecting) == Some(1)
    }

    /// Visits a thread's frames from the innermost outward, for as long as `visit` wants more. `None` if they could
    /// not be followed.
    pub fn frames(
        &self,
        memory: &mut impl Memory,
        thread_state: u64,
        mut visit: impl FnMut(Frame) -> bool,
    ) -> Option<()> {
        let Layout { minor, caller, code, instruction, owner, instructions, .. } = self.layout;
        let mut address = self.innermost(memory, thread_state)?;
        for _ in 0..LONGEST_LIST {
            if address == 0 {
                return Some(());
            }
            let outer = memory.word(address, caller)?;
            let mut flag = |frame: u64| memory.bytes(frame.checked_add(owner)?).map(|[byte]| byte);
            let is_marker = minor >= 12 && flag(address)? >= OWNED_BY_C;
            let is_entry = match minor {
                ..=10 => true,
                11 => flag(address)? != 0,
                _ => outer == 0 || flag(outer)? >= OWNED_BY_C,
            };
            // From 3.14 the lowest bits of a reference say how it is counted.
            let code = memory.word(address, code)? & !3;
            let offset = match minor {
                9 => memory.int(address, instruction)?.into(),
                10 => 2 * i64::from(memory.int(address, instruction)?),
                _ => memory.word(address, instruction)?.wrapping_sub(code).wrapping_sub(instructions) as i64,
            };
            if !is_marker && !visit(Frame { code, offset, is_entry }) {
                return Some(());
            }
            address = outer;
        }
        None
    }

    /// What tells a code object from another that later has its address.
    pub fn signature(&self, memory: &mut impl Memory, code: u64) -> Option<Signature> {
        Signature::read(&self.layout, memory, code)
    }

    /// `None` if there is no code object at that address.
    pub fn code(&self, memory: &mut impl Memory, code: u64) -> Option<Code> {
        Code::read(&self.layout, memory, code)
    }

    fn innermost(&self, memory: &mut impl Memory, thread_state: u64) -> Option<u64> {
        let frame = memory.word(thread_state, self.layout.frame)?;
        self.layout.frame_in_c_frame.map_or(Some(frame), |at| memory.word(frame, at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every word is drawn from its address, and is often a pointer to another.
    struct Noise(u64);

    impl Memory for Noise {
        fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
            let word = (address ^ self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let word = if word >> 61 == 0 { word } else { word >> 54 << 3 };
            into.iter_mut().zip(word.to_ne_bytes().into_iter().cycle()).for_each(|(to, byte)| *to = byte);
            Some(())
        }
    }

    #[test]
    fn any_bytes_at_all_give_no_code_and_no_endless_walk() {
        for (minor, seed) in (9..=12).flat_map(|minor| (0..50).map(move |seed| (minor, seed))) {
            let memory = &mut Noise(seed);
            let python = Interpreter { layout: Layout::of(minor, 0, memory).unwrap().unwrap(), runtime: 64 };
            let (mut frames, state) =
                (Vec::new(), python.thread(memory, 77).map_or(8 * seed, |it| it.address));
            python.frames(memory, state, |frame| {
                frames.push(frame);
                true
            });
            assert!(frames.len() <= LONGEST_LIST);
            assert!(frames.iter().take(20).all(|frame| python.code(memory, frame.code).is_none()));
        }
    }
}
