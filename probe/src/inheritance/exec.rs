//! Keeps `LD_PRELOAD` right as one program starts another.
//!
//! A script, a wrapper or `mpirun -x` may replace it with a tool of the user's, and the probe is then put back
//! in front. Where the probe's file is out of reach, as after `chroot`, or the program's glibc is too old for
//! it, it is taken out, since the loader would complain. An environment without rankscope's variables was
//! cleared on purpose, and stays so.
//!
//! This may run in a child of `vfork` or in a signal handler, so it allocates nothing and takes no lock.

use std::ffi::{CStr, c_char, c_int, c_void};

use rankscope_spool::preload::{self, ENTRY, LD_PRELOAD, PROBE_PATH};
use rankscope_spool::settings::{RANK_PARENT, RUN_DIR};
use rankscope_spool::stack_text::StackText;
use rankscope_spool::unseen::{self, Obstacle};

use super::own_view::PUT_BACK;
use super::variables::{List, Variables, value_of};
use crate::linking::Next;
use crate::{contained, errno};

/// The innermost launcher comes first, with a variable that it sets in every rank and nowhere else.
const RANK_VARIABLES: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

type Path = *const c_char;
type Opaque = *const c_void;

macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) $symbol:literal runs $program:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* variables: List) -> c_int {
            static NEXT: Next = Next::new($symbol);
            // SAFETY: the next function of this name, with the application's own arguments.
            unsafe {
                let next = std::mem::transmute::<usize, unsafe extern "C" fn($($type,)* List) -> c_int>(NEXT.address());
                start($program, Variables(variables), &|variables| next($($argument,)* variables))
            }
        }
    )*};
}

export! {
    execve(path: Path, words: List) c"execve" runs path;
    execvpe(path: Path, words: List) c"execvpe" runs path;
    fexecve(file: c_int, words: List) c"fexecve" runs std::ptr::null();
    posix_spawn(pid: Opaque, path: Path, actions: Opaque, settings: Opaque, words: List) c"posix_spawn" runs path;
    posix_spawnp(pid: Opaque, path: Path, actions: Opaque, settings: Opaque, words: List) c"posix_spawnp" runs path;
}

/// These take the process's own environment. With a changed one they become the function that takes a list.
macro_rules! export_plain {
    ($($name:ident $symbol:literal or $with_list:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(path: Path, words: List) -> c_int {
            static NEXT: [Next; 2] = [Next::new($symbol), Next::new($with_list)];
            type Either = unsafe extern "C" fn(Path, List, List) -> c_int;
            let own = Variables::current();
            // SAFETY: as above, and the plain function ignores a third argument.
            unsafe {
                start(path, own, &|variables| {
                    let next = NEXT[usize::from(variables != own.0)].address();
                    std::mem::transmute::<usize, Either>(next)(path, words, variables)
                })
            }
        }
    )*};
}

export_plain! {
    execv c"execv" or c"execve";
    execvp c"execvp" or c"execvpe";
}

#[derive(Clone, Copy)]
enum Change<'a> {
    /// The list has the probe, by a name that may not be this entry.
    Respell(&'a CStr),
    PutBack(&'a CStr),
    TakeOut,
}

/// # Safety
/// `program` is null or a string.
unsafe fn start(program: Path, variables: Variables, call: &dyn Fn(List) -> c_int) -> c_int {
    let look = || {
        // SAFETY: the caller's promise.
        let program = (!program.is_null()).then(|| unsafe { CStr::from_ptr(program) });
        let obstacle = obstacle(program, variables);
        obstacle.zip(program).and_then(|(obstacle, program)| note(obstacle, program, variables));
        needed_change(variables, obstacle)
    };
    let Some(change) = errno::kept(|| contained(look)).flatten() else { return call(variables.0) };
    // The list is copied to the stack, which may be small.
    match variables.entries().count() {
        0..250 => start_changed::<256>(change, variables, call),
        250..1000 => start_changed::<1024>(change, variables, call),
        1000..3000 => start_changed::<3072>(change, variables, call),
        3000..8000 => start_changed::<8192>(change, variables, call),
        _ => call(variables.0),
    }
}

fn obstacle(program: Option<&CStr>, variables: Variables) -> Option<Obstacle> {
    if variables.get(RUN_DIR).is_none() {
        return Some(Obstacle::Cleared);
    }
    // SAFETY: the path is a string.
    if unsafe { libc::access(variables.get(PROBE_PATH)?.as_ptr(), libc::R_OK) } != 0 {
        return Some(Obstacle::OutOfReach);
    }
    Obstacle::in_program(program?, Variables::current().get("PATH"))
}

fn needed_change<'a>(variables: Variables, obstacle: Option<Obstacle>) -> Option<Change<'a>> {
    let entry = variables.get(RUN_DIR).filter(|it| !it.is_empty()).and(variables.get(ENTRY))?;
    let is_listed = variables.get(LD_PRELOAD).is_some_and(|list| preload::has_probe(list.to_bytes()));
    match obstacle {
        Some(Obstacle::OutOfReach | Obstacle::OldGlibc) => is_listed.then_some(Change::TakeOut),
        _ if is_listed => Some(Change::Respell(entry)),
        _ => Some(Change::PutBack(entry)),
    }
}

#[inline(never)]
fn start_changed<const ROOM: usize>(
    change: Change,
    variables: Variables,
    call: &dyn Fn(List) -> c_int,
) -> c_int {
    let theirs = variables.get(LD_PRELOAD).unwrap_or_default().to_bytes();
    let mut entry = StackText::<4096>::new();
    let mut list = |libraries: &mut dyn Iterator<Item = &[u8]>| {
        for (place, library) in libraries.enumerate() {
            entry.push(&[if place == 0 { b"LD_PRELOAD=" } else { b":" }, library]);
        }
    };
    match change {
        Change::Respell(ours) => list(&mut preload::with_probe_as(ours.to_bytes(), theirs)),
        Change::TakeOut => list(&mut preload::others(theirs)),
        Change::PutBack(ours) => entry.push(&[b"LD_PRELOAD=", ours.to_bytes(), PUT_BACK, theirs]),
    }
    let Some(entry) = entry.get() else { return call(variables.0) };
    let others = variables.entries().filter(|it| value_of(it, LD_PRELOAD).is_none());
    let mut list = [std::ptr::null(); ROOM];
    for (place, entry) in list[..ROOM - 1].iter_mut().zip(others.chain((!entry.is_empty()).then_some(entry)))
    {
        *place = entry.as_ptr();
    }
    call(list.as_ptr())
}

/// Tells the report, if the probe will not be in a program that a rank runs.
fn note(obstacle: Obstacle, program: &CStr, variables: Variables) -> Option<()> {
    let first = Variables::first();
    let run_dir = first.get(RUN_DIR).filter(|it| !it.is_empty())?;
    let rank = rank_in(variables).or_else(|| rank_in(first));
    // The system's own tools are no ranks: Python runs `ldconfig` to find a library. Nor are a batch script's helpers.
    let is_tool = [&b"/sbin/"[..], b"/usr/sbin/"].iter().any(|it| program.to_bytes().starts_with(it));
    if is_tool || rank.is_none() && !matches!(obstacle, Obstacle::Cleared | Obstacle::OutOfReach) {
        return None;
    }
    let either = |name| variables.get(name).or_else(|| first.get(name));
    let launch = either("PMIX_NAMESPACE").or_else(|| either("SLURM_STEP_ID")).unwrap_or_default();
    unseen::note(run_dir.to_bytes(), rank, launch.to_bytes(), obstacle, program.to_bytes())
}

fn rank_in(variables: Variables) -> Option<u32> {
    let number = |name| variables.get(name)?.to_str().ok()?.parse::<u32>().ok();
    let launched = RANK_VARIABLES.iter().find_map(|(rank, size)| number(size).and(number(rank)));
    launched.or_else(|| number(RANK_PARENT).filter(|&pid| pid != u32::MAX).map(|_| 0))
}
