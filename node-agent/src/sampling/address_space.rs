//! One process's code, and its stacks as a tree of addresses in that code.

use std::collections::BTreeMap;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use rankscope_cpython::Remote;
use rankscope_spool::clock::now_ns;
use rankscope_symbols::binaries::{self, Opened};
use rankscope_symbols::{Bytes, Elf};
use rankscope_trace::agent_frames::{Code, Numbered};
use rankscope_trace::{Frame, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::perf_map::PerfMap;
use super::procfs::{self, Mapping};
use super::python::{Place, Python, PythonThread};
use super::registers::{self, Cache, Registers, Unwinder};

const MAX_FRAMES: usize = 1024;
/// A stack that has been misread is full of unknown addresses, so they are not all looked into.
/// The period doubles, up to so many times, while rereading finds nothing new.
const REREAD_PERIOD_NS: u64 = 200_000_000;
const MOST_DOUBLINGS: u32 = 7;
/// Past this many, known stacks and addresses are forgotten. One that comes again gets a new number.
const MOST_REMEMBERED: usize = 100_000;
const FORBIDDEN: &str = "the agent may not read the job's memory, as where kernel.yama.ptrace_scope is 2 or more, or 1 in a \
                         container with pids of its own";

/// What all processes' unwinding shares.
#[derive(Default)]
pub struct Unwinding {
    cache: Cache,
    frames: Vec<Place>,
    memory: Remote,
}

/// When a native stack was taken, as seen from the latest reading of its thread's Python frames.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// Just before.
    Running,
    /// In the same sleep.
    Blocked {
        futex: Option<u64>,
    },
    /// Since the reading before.
    Earlier,
    Unread,
}

/// What a mapping turned out to hold, once a stack had led into it.
#[derive(Clone, Copy)]
enum Content {
    /// The number of its code, and what the loader added to the addresses in that.
    File(u32, u64),
    Generated,
}

#[derive(Default)]
pub struct AddressSpace {
    pid: u32,
    mappings: BTreeMap<u64, (Mapping, Option<Content>)>,
    read_ns: u64,
    vain_reads: u32,
    /// Holding them shares them with the other processes that run them.
    files: BTreeMap<u64, Arc<Opened>>,
    unwinder: Unwinder<Bytes>,
    perf_map: PerfMap,
    python: Option<Python>,
    /// The mappings that may hold an interpreter, and have not been looked into.
    maybe_python: Vec<u64>,
    /// Why Python functions have no names, until the journal has been told.
    pub python_failure: Option<String>,
    code_numbers: FxHashMap<Code, u32>,
    /// By address, the number of its code.
    generated: FxHashMap<u64, u32>,
    /// Those of them that stand for a Python function.
    trampolines: FxHashSet<u32>,
    stack_numbers: FxHashMap<(u32, u32, u64), u32>,
    pub codes: Numbered<Code>,
    pub stacks: Numbered<(u32, u32, u64)>,
}

impl AddressSpace {
    pub fn new(pid: u32) -> AddressSpace {
        AddressSpace { pid, ..AddressSpace::default() }
    }

    /// Learns of what was mapped while no event was there to report it.
    pub fn read_maps(&mut self) {
        (self.read_ns, self.vain_reads) = (now_ns(), (self.vain_reads + 1).min(MOST_DOUBLINGS));
        for mapping in procfs::code_in(&procfs::maps(self.pid).unwrap_or_default()) {
            if !self.has(&mapping) {
                self.vain_reads = 0;
                self.map(mapping);
            }
        }
    }

    fn has(&self, mapping: &Mapping) -> bool {
        self.mappings.get(&mapping.start).is_some_and(|(known, _)| known == mapping)
    }

    pub fn map(&mut self, mapping: Mapping) {
        if self.has(&mapping) {
            return;
        }
        while let Some((&start, _)) =
            self.mappings.range(..mapping.end).next_back().filter(|(_, (old, _))| old.end > mapping.start)
        {
            self.mappings.remove(&start);
            self.files.remove(&start);
            self.unwinder.remove_module(start);
        }
        let file = mapping.path.rsplit('/').next().unwrap_or_default();
        self.maybe_python
            .extend(file.trim_start_matches("lib").starts_with("python").then_some(mapping.start));
        self.mappings.insert(mapping.start, (mapping, None));
    }

    /// The process has become another program.
    pub fn exec(&mut self) {
        (self.mappings, self.files, self.unwinder, self.generated, self.read_ns, self.vain_reads) =
            Default::default();
        (self.python, self.maybe_python) = Default::default();
    }

    /// Whether the process has an interpreter whose stacks can be read.
    pub fn find_python(&mut self, Unwinding { memory, .. }: &mut Unwinding) -> bool {
        while let Some(start) = self.maybe_python.pop().filter(|_| self.python.is_none()) {
            let Some((Content::File(code, bias), file)) = self.content_at(start).zip(self.files.get(&start))
            else {
                continue;
            };
            match Python::find(&file.elf, code, bias, memory.of(self.pid)) {
                Some(Ok(python)) => self.python = Some(python),
                Some(Err(why)) => self.give_up_python(why),
                None if memory.is_forbidden => self.give_up_python(FORBIDDEN),
                None => {}
            }
        }
        self.python.is_some()
    }

    fn give_up_python(&mut self, why: impl std::fmt::Display) {
        (self.python, self.python_failure) = (None, Some(format!("Python's functions have no names: {why}")));
    }

    /// Reads the frames of the thread that has this number in its own namespace.
    pub fn read_python(
        &mut self,
        thread: (u32, &mut PythonThread),
        Unwinding { memory, .. }: &mut Unwinding,
    ) {
        let Some(mut python) = self.python.take() else { return };
        python.read(thread, memory.of(self.pid), |code| {
            self.number(Code::Python { name: code.name.clone(), file: code.file.clone() })
        });
        if memory.is_forbidden { self.give_up_python(FORBIDDEN) } else { self.python = Some(python) }
    }

    fn add_python(&mut self, frames: &mut Vec<Place>, thread: &mut PythonThread, moment: Moment) {
        let Some(python) = &self.python else { return };
        let (is_in_loop, is_fresh) = (frames.iter().any(|it| python.is_loop(it)), moment != Moment::Earlier);
        thread.runs_python |= is_in_loop;
        if moment == Moment::Unread || !thread.has_frames(is_fresh) {
            return;
        }
        // A perf map's names would double the frames.
        frames.retain(|(code, _)| !self.trampolines.contains(code));
        let state = match moment {
            Moment::Blocked { futex: Some(address) } if python.runtime.contains(&address) => Some(Frame::GIL),
            Moment::Running | Moment::Earlier
                if thread.is_collecting(is_fresh) && python.is_within(frames) =>
            {
                Some(Frame::GARBAGE_COLLECTION)
            }
            _ => None,
        };
        if state.is_some() {
            frames.drain(..frames.iter().position(|it| python.is_loop(it)).unwrap_or(frames.len()));
        }
        *frames = python.weave(frames, thread, is_fresh);
        if let Some(name) = state {
            frames.insert(0, (self.number(Code::Python { name: name.into(), file: String::new() }), 0));
        }
    }

    /// Follows a stack for as far as `read` and the unwind tables reach.
    pub fn unwind(
        &mut self,
        pc: u64,
        mut registers: Registers,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
        python: Option<(&mut PythonThread, Moment)>,
        Unwinding { cache, frames, .. }: &mut Unwinding,
    ) -> StackId {
        frames.clear();
        let mut next = Some(FrameAddress::InstructionPointer(pc));
        while let Some(frame) = next.filter(|_| frames.len() < MAX_FRAMES) {
            let address = frame.address_for_lookup();
            let (code, place, is_trampoline) = match self.content_at(address) {
                Some(Content::File(code, bias)) => (code, address.wrapping_sub(bias), false),
                Some(Content::Generated) => {
                    let code = self.generated_at(address);
                    (code, 0, self.trampolines.contains(&code) && frame.is_return_address())
                }
                None => break,
            };
            frames.push((code, place));
            let caller = match is_trampoline {
                true => registers::leave_trampoline(&mut registers, &mut *read),
                false => self.unwinder.unwind_frame(frame, &mut registers, cache, read).ok().flatten(),
            };
            next = caller.and_then(FrameAddress::from_return_address);
        }
        if let Some((thread, moment)) = python {
            self.add_python(frames, thread, moment);
        }
        self.number_stack(frames)
    }

    /// A stack of one frame.
    pub fn place(&mut self, address: u64) -> StackId {
        match self.content_at(address) {
            Some(Content::File(code, bias)) => self.number_stack(&[(code, address.wrapping_sub(bias))]),
            _ => StackId(0),
        }
    }

    /// Whether it has loaded a library whose name begins with one of these.
    pub fn has_library(&self, names: &[&str]) -> bool {
        let mut files = self.mappings.values().filter_map(|(mapping, _)| mapping.path.rsplit('/').next());
        files.any(|file| names.iter().any(|name| file.starts_with(name)))
    }

    fn number_stack(&mut self, frames: &[(u32, u64)]) -> StackId {
        if self.stack_numbers.len() > MOST_REMEMBERED {
            self.stack_numbers.clear();
        }
        if self.generated.len() > MOST_REMEMBERED {
            self.generated.clear();
        }
        StackId(frames.iter().rev().fold(0, |caller, &(code, place)| {
            let node = (caller, code, place);
            *self.stack_numbers.entry(node).or_insert_with(|| self.stacks.push(node) + 1)
        }))
    }

    fn content_at(&mut self, address: u64) -> Option<Content> {
        let find = |it: &AddressSpace| {
            let (&start, (mapping, content)) = it.mappings.range(..=address).next_back()?;
            (address < mapping.end).then_some((start, *content))
        };
        let (start, content) = find(self).or_else(|| {
            (now_ns() - self.read_ns > REREAD_PERIOD_NS << self.vain_reads).then(|| self.read_maps())?;
            find(self)
        })?;
        content.or_else(|| {
            let content = self.load(self.mappings.get(&start)?.0.clone());
            self.mappings.get_mut(&start)?.1.replace(content);
            Some(content)
        })
    }

    fn load(&mut self, Mapping { start, end, offset, path }: Mapping) -> Content {
        let is_file = path.starts_with('/')
            && !["//anon", "/memfd:", "/dev/zero"].iter().any(|it| path.starts_with(it));
        if !is_file && path != binaries::VDSO {
            return Content::Generated;
        }
        let (name, mapped) = binaries::open_mapped(self.pid, &path);
        let placed = mapped.and_then(|file| {
            Some((start.wrapping_sub(file.elf.address_of_code(offset..offset + (end - start))?), file))
        });
        let Some((bias, file)) = placed else {
            return Content::File(self.number(Code::Unreadable { path: name }), start.wrapping_sub(offset));
        };
        self.unwinder.add_module(Module::new(String::new(), start..end, bias, unwind_tables(&file.elf)));
        let build = file.build.clone();
        self.files.insert(start, file);
        Content::File(self.number(Code::File { path: name, build }), bias)
    }

    fn generated_at(&mut self, address: u64) -> u32 {
        self.generated.get(&address).copied().unwrap_or_else(|| {
            let name = self.perf_map.name(self.pid, address).unwrap_or_default().to_owned();
            let is_python = name.starts_with("py::");
            let code = self.number(Code::Generated { name });
            self.trampolines.extend(is_python.then_some(code));
            *self.generated.entry(address).or_insert(code)
        })
    }

    fn number(&mut self, code: Code) -> u32 {
        *self.code_numbers.entry(code).or_insert_with_key(|code| self.codes.push(code.clone()))
    }
}

fn unwind_tables(elf: &Arc<Elf>) -> ExplicitModuleSectionInfo<Bytes> {
    let (eh_frame_svma, eh_frame) = elf.section(".eh_frame").unzip();
    let (eh_frame_hdr_svma, eh_frame_hdr) = elf.section(".eh_frame_hdr").unzip();
    ExplicitModuleSectionInfo {
        text_svma: elf.section(".text").map(|(range, _)| range),
        got_svma: elf.section(".got").map(|(range, _)| range),
        debug_frame: eh_frame
            .is_none()
            .then(|| elf.section(".debug_frame"))
            .flatten()
            .map(|(_, bytes)| bytes),
        eh_frame_svma,
        eh_frame,
        eh_frame_hdr_svma,
        eh_frame_hdr,
        ..ExplicitModuleSectionInfo::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgotten_stacks_get_new_numbers() {
        let mut space = AddressSpace::new(0);
        let last = (0..=MOST_REMEMBERED as u64).map(|place| space.number_stack(&[(0, place)])).max().unwrap();
        space.stacks.take();
        assert_eq!(space.number_stack(&[(0, 1), (0, 0)]), StackId(last.0 + 2));
        assert_eq!(space.stacks.items, [(0, 0, 0), (last.0 + 1, 0, 1)]);
        assert_eq!(space.stack_numbers.len(), 2);
    }

    #[test]
    fn rereading_slows_down_until_it_finds_something() {
        let mut space = AddressSpace::new(std::process::id());
        (0..4).for_each(|_| space.read_maps());
        assert_eq!(space.vain_reads, 3);
        space.mappings.pop_first();
        space.read_maps();
        assert_eq!(space.vain_reads, 0);
    }
}
