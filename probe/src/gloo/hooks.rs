//! The functions of PyTorch's that we stand in front of.
//!
//! Each takes only pointers and integers, so one signature passes any of them on. Exceptions pass through.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rankscope_spool::Definition;
use rankscope_spool::clock::now_ns;
use rankscope_spool::gloo::Function;
use rankscope_spool::mpi::{ANY, Action, Part};
use rankscope_spool::nccl::Membership;

use super::flight::{self, Awaited, Wait};
use super::record;
use super::tensors::{self, Tensors};
use crate::linking::{self, Module, Name};
use crate::{contained, loader, python, recorder, usage};

type Real = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
type Arguments = [usize; 8];

#[derive(Clone, Copy)]
enum Hook {
    Construct,
    /// A group's members meet under a key that names it.
    SetKey,
    /// It returns through its first argument, and `this` is the second.
    Collective(Function, Action, Tensors),
    Send,
    Receive {
        is_from_any: bool,
    },
    Enqueue,
    Execute,
    Fail,
    WaitForWork,
    WaitForMessage,
    Sleep,
    Wake,
}

macro_rules! gloo {
    ($name:literal) => {
        concat!("_ZN4c10d16ProcessGroupGloo", $name)
    };
}

/// Without all of these, a part of the calls would be recorded.
const NEEDED: usize = 11;
const HOOKS: [(&str, Hook); 27] = {
    use Action::{AllToAll as Meeting, Collective as Other};
    use Function::*;
    use Tensors::{List, One};
    [
        (gloo!("C1E"), Hook::Construct),
        ("_ZN4c10d11PrefixStore3setE", Hook::SetKey),
        (gloo!("7enqueueE"), Hook::Enqueue),
        (gloo!("9AsyncWork7executeE"), Hook::Execute),
        (gloo!("9AsyncWork19finishWorkGlooErrorE"), Hook::Fail),
        ("_ZN4c10d4Work4waitE", Hook::WaitForWork),
        (gloo!("8SendWork4waitE"), Hook::WaitForWork),
        (gloo!("8RecvWork4waitE"), Hook::WaitForMessage),
        (gloo!("4sendE"), Hook::Send),
        (gloo!("4recvE"), Hook::Receive { is_from_any: false }),
        ("_ZNSt18condition_variable10notify_allE", Hook::Wake),
        (gloo!("13recvAnysourceE"), Hook::Receive { is_from_any: true }),
        // A newer compiler's copy of the first may be linked in, and calls the second.
        ("_ZNSt18condition_variable4waitE", Hook::Sleep),
        ("pthread_cond_wait", Hook::Sleep),
        (gloo!("9allreduceE"), Hook::Collective(AllReduce, Meeting, List(0))),
        (gloo!("16allreduce_sparseE"), Hook::Collective(AllReduce, Meeting, Tensors::None)),
        (gloo!("19allreduce_coalescedE"), Hook::Collective(AllReduce, Meeting, List(0))),
        (gloo!("9allgatherE"), Hook::Collective(AllGather, Meeting, List(1))),
        (gloo!("19allgather_coalescedE"), Hook::Collective(AllGather, Meeting, List(1))),
        (gloo!("7barrierE"), Hook::Collective(Barrier, Meeting, Tensors::None)),
        (gloo!("9broadcastE"), Hook::Collective(Broadcast, Other, List(0))),
        (gloo!("6reduceE"), Hook::Collective(Reduce, Other, List(0))),
        (gloo!("6gatherE"), Hook::Collective(Gather, Other, List(1))),
        (gloo!("7scatterE"), Hook::Collective(Scatter, Other, List(0))),
        (gloo!("8alltoallE"), Hook::Collective(AllToAll, Other, List(1))),
        (gloo!("13alltoall_baseE"), Hook::Collective(AllToAll, Other, One(1))),
        (gloo!("17all_to_all_singleE"), Hook::Collective(AllToAll, Other, One(1))),
    ]
};

macro_rules! stand_ins {
    ($($row:literal)*) => { [$(stand_in::<$row> as Real),*] };
}
const STAND_INS: [Real; HOOKS.len()] =
    stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26);

static REAL: [AtomicUsize; HOOKS.len()] = [const { AtomicUsize::new(0) }; _];
static SOURCE_RANK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The innermost collective that this thread is beginning. Some are made of others.
    static BEGINNING: Cell<Option<(Function, Action, Tensors, Arguments)>> = const { Cell::new(None) };
    /// The `Work` that this thread of gloo's is running.
    static RUNNING: Cell<usize> = const { Cell::new(0) };
    /// Whether it has ever run one. It sleeps between them.
    static IS_GLOOS: Cell<bool> = const { Cell::new(false) };
    /// While a group is being made, the longest key that has been set.
    static KEY: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn is_torchs(module: &Module, name: &str) -> bool {
    module.path().to_string_lossy().rsplit('/').next().is_some_and(|file| file.starts_with(name))
}

pub fn is_loaded() -> bool {
    loader::while_nothing_unloads(|| linking::later_modules().any(|it| is_torchs(it, "libtorch_python")))
}

pub fn install() {
    let is_whole = loader::while_nothing_unloads(|| {
        let modules = || {
            linking::later_modules()
                .filter(|it| is_torchs(it, "libtorch_cpu") || is_torchs(it, "libtorch_python"))
        };
        let function =
            |name: &CStr| modules().map(Module::tables).find_map(|it| it.function(it.find(Name::new(name))?));
        let row =
            |name: &CStr| HOOKS.iter().position(|(start, _)| name.to_bytes().starts_with(start.as_bytes()));
        let slots: Vec<_> = modules().flat_map(|module| linking::slots(module, row)).collect();
        let has = |row| slots.iter().any(|(_, found)| *found == row);
        if !(0..NEEDED).all(has) {
            // It may have been built without gloo.
            return !has(0);
        }
        tensors::find(function);
        SOURCE_RANK
            .store(function(c"_ZNK4c10d16ProcessGroupGloo8RecvWork10sourceRankEv").unwrap_or(0), Relaxed);
        // A name may have several overloads, of which only the first can be passed on.
        for (slot, row) in slots {
            linking::redirect(slot, &REAL[row], STAND_INS[row] as usize);
        }
        true
    });
    if let Some(recorder) = recorder::current().filter(|_| !is_whole) {
        recorder
            .warn("gloo's calls were not recorded: this build of PyTorch hides the functions that make them");
    }
}

unsafe extern "C-unwind" fn stand_in<const ROW: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
) -> usize {
    // SAFETY: PyTorch has called it in place of that row's function.
    unsafe { intercept(ROW, [a, b, c, d, e, f, g, h]) }
}

/// Runs at the end of a scope, even if an exception ends it.
struct Finally<Work: FnMut()>(Work);

impl<Work: FnMut()> Drop for Finally<Work> {
    fn drop(&mut self) {
        contained(&mut self.0);
    }
}

#[inline(never)]
unsafe fn intercept(row: usize, arguments: Arguments) -> usize {
    let [a, b, c, d, e, f, g, h] = arguments;
    // SAFETY: the arguments are those of the real function. An `intrusive_ptr` is passed by its address, and both kinds
    // of `std::string` begin with a pointer to their text.
    unsafe {
        let real = || std::mem::transmute::<usize, Real>(REAL[row].load(Relaxed))(a, b, c, d, e, f, g, h);
        let pointee = |address: usize| *(address as *const usize);
        let wait = |awaited, source: &dyn Fn() -> Option<i32>| {
            let (wait, result) = (contained(|| Wait::begin(awaited)).flatten(), real());
            contained(|| wait.map(|it| it.succeed(source())));
            result
        };
        let message = |action, peer: i32, tag: usize| {
            let (start_ns, result) = (now_ns(), real());
            let part = Part {
                peer,
                tag: tag as i32,
                bytes: Tensors::List(0).bytes(&[c]),
                ..Part::new(action, b as u64)
            };
            let function = if action == Action::Send { Function::Send } else { Function::Receive };
            contained(|| flight::post(pointee(a), function, part, [start_ns, now_ns()]));
            result
        };
        match HOOKS[row].1 {
            Hook::Construct => construct(a, c as u32, d as u32, real),
            Hook::SetKey => {
                let key = || CStr::from_ptr(pointee(b) as *const c_char).to_string_lossy().into_owned();
                contained(|| KEY.with_borrow_mut(|known| known.as_mut().map(|it| keep_key(it, key()))));
                real()
            }
            Hook::Collective(function, action, tensors) => {
                let outer = BEGINNING.replace(Some((function, action, tensors, arguments)));
                let _restore = Finally(|| BEGINNING.set(outer));
                real()
            }
            Hook::Enqueue => {
                let unknown = (Function::Collective, Action::Collective, Tensors::None, arguments);
                let (function, action, tensors, arguments) = BEGINNING.get().unwrap_or(unknown);
                let bytes = tensors.bytes(&arguments[2..]);
                // An empty one waits for nobody.
                let part = Part {
                    bytes,
                    ..Part::new(if bytes == 0 { Action::Collective } else { action }, a as u64)
                };
                contained(|| flight::post(pointee(b), function, part, [now_ns(); 2]));
                real()
            }
            Hook::Execute => {
                RUNNING.set(pointee(a));
                IS_GLOOS.set(true);
                let _finish = Finally(|| flight::finish(RUNNING.take()));
                real()
            }
            Hook::Fail => {
                contained(|| flight::fail(a));
                real()
            }
            Hook::Wake => {
                contained(|| (RUNNING.get() != 0).then(|| flight::wake(RUNNING.get(), a)));
                real()
            }
            Hook::Send => message(Action::Send, d as i32, e),
            Hook::Receive { is_from_any: false } => message(Action::Receive, d as i32, e),
            Hook::Receive { is_from_any: true } => message(Action::Receive, ANY, d),
            Hook::WaitForWork => wait(Awaited::Work(a), &|| None),
            Hook::WaitForMessage => wait(Awaited::Work(a), &|| {
                let ask = std::mem::transmute::<usize, Option<extern "C" fn(usize) -> i32>>(
                    SOURCE_RANK.load(Relaxed),
                );
                ask.map(|ask| ask(a))
            }),
            Hook::Sleep if IS_GLOOS.get() => real(),
            Hook::Sleep => wait(Awaited::Condition(a), &|| None),
        }
    }
}

/// Each store in turn puts its prefix before the first key.
fn keep_key(known: &mut String, key: String) {
    if key.ends_with(known.as_str()) {
        *known = key;
    }
}

fn construct(group: usize, rank: u32, size: u32, real: impl FnOnce() -> usize) -> usize {
    let Some(recorder) = contained(|| recorder::wake("gloo")).flatten() else { return real() };
    let (start_ns, site) = (now_ns(), python::site());
    record::enter(Function::Init, start_ns, site, &[]);
    KEY.set(Some(String::new()));
    let _record = Finally(|| {
        // The last part of the key is this rank's own.
        if let Some((name, _)) = KEY.take().as_ref().and_then(|key| key.rsplit_once('/')) {
            let membership =
                Membership { label: format!("gloo {name}"), rank, size, device: None, launch_order: None };
            recorder.define(&Definition::GlooGroup { time_ns: start_ns, handle: group as u64, membership });
        }
        record::call(Function::Init, [start_ns, now_ns()], site, []);
        record::leave();
        usage::define(recorder);
        recorder.save_unless_attended();
    });
    real()
}
