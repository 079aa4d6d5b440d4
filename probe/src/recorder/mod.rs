//! The process's one spool, from waking to exit, and what every source records through.

pub mod core_speed;
mod drain_thread;
pub mod lane;
mod stop_watch;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use rankscope_spool::settings::{ALL_GPU_WORK, Settings};
use rankscope_spool::{Definition, Drain, Geometry, Producer, Spool, SpoolDirectory, budget, clock, journal};

use self::drain_thread::DrainThread;
use self::lane::Lane;
use crate::pool::Pool;
use crate::{identity, loader, lock, usage};

/// An agent that has not looked at the spool for this long is taken to be gone.
const HEARTBEAT_LIMIT_NS: u64 = 250_000_000;
const EXIT_PATIENCE_NS: u64 = 50_000_000;

static CURRENT: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
/// Heads a list of every recorder that there has been, so that a leak checker in the job finds none.
static LATEST: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
/// A lock that a forked child can reset.
static WAKING: AtomicBool = AtomicBool::new(false);
static LOADED_NS: AtomicU64 = AtomicU64::new(0);

/// Never freed: other threads may still be recording while the process exits.
pub struct Recorder {
    pub settings: Settings,
    /// Whether, of the GPUs' work, only the kernels that communicate are wanted.
    pub is_gpu_light: bool,
    pub spool: &'static Spool,
    pub lanes: Pool<Lane>,
    /// Whether the report has been told why this process shows no GPU work.
    pub has_explained_gpus: AtomicBool,
    pub python_sites: Mutex<crate::python::Sites>,
    awake: bool,
    directory: SpoolDirectory,
    definitions: Mutex<Producer<'static>>,
    known_modules: Mutex<BTreeSet<u64>>,
    drain: Mutex<Drain>,
    drain_thread: DrainThread,
    _earlier: AtomicPtr<Recorder>,
}

/// Registers a launcher's task, so that a rank shows up even if it never uses a source.
pub fn on_load() {
    let Some(settings) = Settings::from_env() else { return };
    LOADED_NS.store(clock::now_ns(), Relaxed);
    identity::note_load();
    usage::note_load();
    if current().is_none() && identity::is_task() {
        Recorder::install(settings, false);
    }
}

pub fn on_exit() {
    let Some(recorder) = current() else { return };
    if recorder.awake {
        recorder.define_new_modules();
    }
    crate::before_last_save(recorder);
    recorder.save_for_exit();
}

/// The child has neither the spool's memory nor our threads. It starts again, asleep.
extern "C" fn on_fork_in_child() {
    CURRENT.store(std::ptr::null_mut(), Relaxed);
    WAKING.store(false, Relaxed);
    LOADED_NS.store(clock::now_ns(), Relaxed);
    crate::on_fork_in_child();
}

/// When this process began.
pub fn loaded_ns() -> u64 {
    LOADED_NS.load(Relaxed)
}

/// This process's recorder, if it has one.
pub fn current() -> Option<&'static Recorder> {
    // SAFETY: the pointer is null or comes from `Box::leak`.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// `None` if the user does not want this source.
pub fn settings_for(source: &str) -> Option<Settings> {
    // An application may clear its environment once it runs.
    current().map(|it| it.settings.clone()).or_else(Settings::from_env).filter(|it| it.records(source))
}

/// Starts recording, if it has not begun. `None` if the user does not want this source.
pub fn wake(source: &str) -> Option<&'static Recorder> {
    let settings = settings_for(source)?;
    while WAKING.swap(true, Acquire) {
        std::thread::yield_now();
    }
    let start =
        || Recorder::install(settings, true).inspect(|recorder| recorder.drain_thread.start(recorder));
    let recorder = current().filter(|it| it.awake).or_else(|| crate::contained(start).flatten());
    WAKING.store(false, Release);
    recorder
}

impl Recorder {
    fn install(settings: Settings, awake: bool) -> Option<&'static Recorder> {
        prepare_process();
        let directory = SpoolDirectory::of_run(&settings.run_id);
        let wanted = Geometry::with_ring_bytes(settings.buffer_bytes);
        let geometry = if awake { wanted.within_limits() } else { Geometry::DORMANT };
        let shared = directory.has_agent().then(|| Spool::shared(directory.path(), geometry).ok()).flatten();
        let spool: &Spool = Box::leak(Box::new(shared.or_else(|| Spool::private(geometry).ok())?));
        usage::carry_over(current().map(|it| it.spool), spool);
        let share = budget::share(&settings.run_dir, settings.budget_bytes, identity::launch_size());
        let wants_samples = settings.records("cpu");
        if wants_samples {
            spool.request_sampling(share / budget::SAMPLES_DIVISOR);
        }
        if awake {
            spool.set_allowance(share);
        }
        let recorder = Box::leak(Box::new(Recorder {
            definitions: Mutex::new(spool.add_ring()?),
            known_modules: Mutex::default(),
            python_sites: Mutex::default(),
            drain: Mutex::default(),
            drain_thread: DrainThread::default(),
            lanes: Pool::new(),
            is_gpu_light: !settings.records(ALL_GPU_WORK),
            settings,
            spool,
            has_explained_gpus: AtomicBool::new(false),
            awake,
            directory,
            _earlier: AtomicPtr::new(LATEST.load(Relaxed)),
        }));
        LATEST.store(recorder, Relaxed);
        let start_ns = Some(LOADED_NS.load(Relaxed)).filter(|&ns| ns > 0).unwrap_or_else(clock::now_ns);
        recorder.define(&Definition::Process(identity::describe(start_ns, awake, wants_samples)));
        crate::on_new_recorder(recorder);
        spool.call_agent();
        recorder.save_unless_attended();
        CURRENT.store(recorder, Release);
        Some(recorder)
    }

    /// Records a definition. This takes a lock: not for hot paths.
    pub fn define(&self, definition: &Definition) {
        let record = definition.to_record();
        let mut ring = lock(&self.definitions);
        if !ring.try_push(&record) {
            self.save_soon();
            if !ring.try_push(&record) {
                self.spool.count_unrecorded(1);
            }
        }
        if matches!(
            definition,
            Definition::Communicator(_) | Definition::Dependent(_) | Definition::Freed { .. }
        ) {
            self.spool.count_meaning();
        }
    }

    /// Whether a source has been used, so that threads can have rings.
    pub fn is_awake(&self) -> bool {
        self.awake
    }

    /// Tells the report's reader what could not be recorded, and why.
    pub fn warn(&self, text: impl Into<String>) {
        self.define(&Definition::Warning(text.into()));
    }

    /// Records where code has been loaded since the last call, so that call sites can be named.
    pub fn define_new_modules(&self) {
        let modules = loader::modules();
        let mut known = lock(&self.known_modules);
        for mut module in modules.into_iter().filter(|module| known.insert(module.start)) {
            if module.path.is_empty() {
                module.path = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
            }
            self.define(&Definition::Module(module));
        }
    }

    /// Whether an agent has looked at the spool lately.
    pub fn is_attended(&self, now_ns: u64) -> bool {
        let heartbeat_ns = self.spool.heartbeat_ns();
        heartbeat_ns > 0 && now_ns.saturating_sub(heartbeat_ns) < HEARTBEAT_LIMIT_NS
    }

    /// For moments after which the process may be gone.
    pub fn save_unless_attended(&self) {
        if !(self.is_attended(clock::now_ns()) && self.directory.has_agent()) {
            self.save_soon();
            self.unlink_if_orphaned();
        }
    }

    /// Leaves the writing to the drain thread if there is one, since a disk may stall.
    fn save_soon(&self) {
        if !self.drain_thread.ask_for_save() {
            self.save();
        }
    }

    /// Gives the agent a moment to take the last records, since it might be killed before it has.
    fn save_for_exit(&self) {
        usage::define(self);
        self.spool.mark_exited();
        let began_ns = clock::now_ns();
        let is_worth_waiting = |now_ns| self.is_attended(now_ns) && now_ns - began_ns < EXIT_PATIENCE_NS;
        while self.spool.has_unsaved_exit() && is_worth_waiting(clock::now_ns()) {
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        // An agent that has seen the exit is only waiting for a disk, which we would wait for too.
        let is_in_hand = self.spool.heartbeat_ns() > self.spool.exited_ns() && self.directory.has_agent();
        if self.spool.has_unsaved_exit() && !is_in_hand {
            self.save();
        }
        self.unlink_if_orphaned();
    }

    /// With its agent dead, nobody else would free the spool's memory.
    pub fn unlink_if_orphaned(&self) {
        if self.spool.heartbeat_ns() > 0 && !self.directory.has_agent() {
            self.spool.unlink();
            self.spool.beat(0);
            self.directory.remove_if_empty();
        }
    }

    /// Drains the spool to a journal of the process's own. The file is opened each time, since
    /// applications close descriptors that they did not open.
    pub fn save(&self) {
        let host = rankscope_spool::settings::host_name();
        let path = journal::path(&self.settings.run_dir, &host, &format!("pid{}", self.spool.key().pid));
        let mut drain = lock(&self.drain);
        let aside = usage::Aside::for_thread(self.spool);
        // On failure the records stay in the spool, and what does not fit there is counted.
        let _ = journal::Writer::open(&path).and_then(|mut journal| drain.pass(self.spool, &mut journal));
        aside.into_iter().for_each(usage::Aside::end);
    }
}

fn prepare_process() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, AcqRel) {
        // The hook is this library's own. The default one would write to the job's stderr.
        std::panic::set_hook(Box::new(|_| current().map_or((), |it| it.spool.count_unrecorded(1))));
        #[cfg(target_env = "gnu")]
        note_exit_code();
        // SAFETY: the handler only stores to atomics and thread-local cells.
        unsafe { libc::pthread_atfork(None, None, Some(on_fork_in_child)) };
    }
}

#[cfg(target_env = "gnu")]
fn note_exit_code() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(code: c_int, _: *mut c_void) {
        crate::contained(|| {
            let recorder = current()?;
            recorder.define(&Definition::ExitCode(code as u8));
            // A handler that was registered before `main` began runs after the libraries' destructors.
            recorder.save_for_exit();
            Some(())
        });
    }
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}
