//! What the probe does in a Python process: it lets the agent read the stacks, and finds the line that makes a call.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::OnceLock;

use rankscope_cpython::{Code, Frame, Interpreter, Memory, Remote, is_installed};
use rankscope_spool::{Definition, PYTHON_SITES, SpoolDirectory, tracer};

use crate::recorder::{self, Recorder};
use crate::{contained, errno, linking, loader, lock};

/// A script that makes code as it goes must not fill the memory.
const MOST_KNOWN: usize = 20_000;
/// Marks the libraries that only pass a call from Python on. Any other caller says more than the Python line does.
const BINDINGS: [&str; 5] = [".cpython-", ".abi3.so", "/libtorch", "/libffi", "/jaxlib/"];

static AGENT_LOCK: OnceLock<CString> = OnceLock::new();
static IS_PYTHON: OnceLock<bool> = OnceLock::new();

/// The sites that a recorder has defined.
#[derive(Default)]
pub struct Sites {
    /// By return address.
    is_binding: BTreeMap<u64, bool>,
    /// By address, each with whether it is the user's own.
    codes: BTreeMap<u64, (Code, bool)>,
    /// By a code's address and line.
    numbers: BTreeMap<(u64, u32), u64>,
    count: u64,
    remote: Remote,
}

/// This comes before any code of the job's, so a later choice of its own, as by an MPI library, still holds.
pub fn on_load() -> Option<()> {
    IS_PYTHON.get_or_init(|| linking::symbol_from_the_start(c"_PyRuntime").is_some()).then_some(())?;
    let path = SpoolDirectory::of_run(&recorder::settings_for("cpu")?.run_id).lock_path();
    AGENT_LOCK.set(CString::new(path.into_os_string().into_encoded_bytes()).ok()?).ok()?;
    admit_agent();
    // SAFETY: the handler only makes system calls. The kernel does not pass the right on to a child.
    unsafe { libc::pthread_atfork(None, None, Some(admit_agent)) };
    Some(())
}

extern "C" fn admit_agent() {
    errno::kept(|| AGENT_LOCK.get().and_then(|lock| tracer::admit_agent(lock)));
}

/// The Python line behind a call that returns to `native`, or else that address.
#[inline(always)]
pub fn site_for(native: u64) -> u64 {
    if IS_PYTHON.get() == Some(&true) { find(Some(native)).unwrap_or(native) } else { native }
}

/// The line that this thread is running, or zero.
pub fn site() -> u64 {
    find(None).unwrap_or(0)
}

#[inline(never)]
fn find(native: Option<u64>) -> Option<u64> {
    let recorder = recorder::current()?;
    let look = || {
        let mut sites = lock(&recorder.python_sites);
        let is_binding = |address| {
            loader::module_at(address).is_some_and(|it| BINDINGS.iter().any(|part| it.path.contains(part)))
        };
        native.is_none_or(|it| *sites.is_binding.entry(it).or_insert_with(|| is_binding(it))).then_some(())?;
        sites.of_this_thread(recorder)
    };
    errno::kept(|| contained(look)).flatten()
}

impl Sites {
    /// The innermost line of the user's own. Where all the code is installed, the innermost outside PyTorch.
    fn of_this_thread(&mut self, recorder: &Recorder) -> Option<u64> {
        let (python, state) = this_thread(&mut self.remote)?;
        if self.codes.len() + self.numbers.len() > MOST_KNOWN {
            (self.codes, self.numbers) = Default::default();
        }
        let (mut own, mut other) = (None, None);
        python.frames(&mut Own, state, |frame| {
            match self.code(python, frame) {
                Some((_, true)) => own = Some(frame),
                Some((code, _)) if other.is_none() && !code.file.contains("/torch/") => other = Some(frame),
                _ => {}
            }
            own.is_none()
        })?;
        let frame = own.or(other)?;
        let (code, _) = self.codes.get(&frame.code)?;
        let line = code.line(frame.offset)?;
        Some(*self.numbers.entry((frame.code, line)).or_insert_with(|| {
            self.count += 1;
            let (site, function, file) = (PYTHON_SITES + self.count, code.name.clone(), code.file.clone());
            recorder.define(&Definition::PythonSite { site, function, file, line });
            site
        }))
    }

    fn code(&mut self, python: &Interpreter, frame: Frame) -> Option<&(Code, bool)> {
        let known = self.codes.get(&frame.code).map(|(code, _)| code.signature);
        if known.is_none() || known != python.signature(&mut Own, frame.code) {
            self.numbers.retain(|&(code, _), _| known.is_none() || code != frame.code);
            self.codes.remove(&frame.code);
            let code = python.code(self.remote.of(std::process::id()), frame.code)?;
            let is_own = !is_installed(&code.file);
            self.codes.insert(frame.code, (code, is_own));
        }
        self.codes.get(&frame.code)
    }
}

/// The interpreter and this thread's state in it, once a walk through the kernel has shown that the layout is right.
fn this_thread(remote: &mut Remote) -> Option<(&'static Interpreter, u64)> {
    type Functions = (extern "C" fn() -> c_int, extern "C" fn() -> u64);
    static FUNCTIONS: OnceLock<Option<Functions>> = OnceLock::new();
    static CHECKED: OnceLock<Option<Interpreter>> = OnceLock::new();
    let symbol = |name: &str| linking::symbol_from_the_start(&CString::new(name).ok()?).map(|it| it as u64);
    let (is_initialised, own_state) = (*FUNCTIONS.get_or_init(|| {
        let addresses = [symbol("Py_IsInitialized")?, symbol("PyGILState_GetThisThreadState")?];
        // SAFETY: those are their types. Neither needs the GIL.
        Some(unsafe { std::mem::transmute::<[u64; 2], Functions>(addresses) })
    }))?;
    let state = (is_initialised() != 0).then(|| own_state()).filter(|&state| state != 0)?;
    let check = || {
        let (memory, mut frames) = (remote.of(std::process::id()), Vec::new());
        let python = Interpreter::find(symbol, memory)?.ok()?;
        python.frames(memory, state, |frame| {
            frames.push(frame);
            true
        })?;
        frames.iter().all(|frame| python.code(memory, frame.code).is_some()).then_some(python)
    };
    Some((CHECKED.get_or_init(check).as_ref()?, state))
}

/// Only for the frames of the calling thread and their code, which cannot change while it is in a call.
struct Own;

impl Memory for Own {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: see above.
        (address >= 4096).then(|| unsafe { (address as *const u8).copy_to(into.as_mut_ptr(), into.len()) })
    }
}
