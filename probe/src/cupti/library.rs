//! The CUPTI functions that we call. Their signatures and constants are the same in the headers of
//! every release from 11.8 to 13.5.
//!
//! They are not called through cudarc, which chooses its own copy of the library and panics if a function is missing.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use cudarc::cupti::sys::{
    CUpti_ActivityAttribute, CUpti_ActivityThreadIdType, CUpti_CallbackDomain, CUptiResult,
};
use rankscope_spool::clock;
use rankscope_spool::gpu::Api;

use crate::loader;

/// Values of `CUpti_ActivityKind`, as numbers, since newer releases have more than the enum can hold.
pub mod kind {
    use cudarc::cupti::sys::CUpti_ActivityKind::*;

    pub const MEMCPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY as u32;
    pub const MEMSET: u32 = CUPTI_ACTIVITY_KIND_MEMSET as u32;
    pub const DRIVER: u32 = CUPTI_ACTIVITY_KIND_DRIVER as u32;
    pub const RUNTIME: u32 = CUPTI_ACTIVITY_KIND_RUNTIME as u32;
    pub const DEVICE: u32 = CUPTI_ACTIVITY_KIND_DEVICE as u32;
    pub const CONCURRENT_KERNEL: u32 = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
    pub const PEER_MEMCPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY2 as u32;
    pub const CUDA_EVENT: u32 = CUPTI_ACTIVITY_KIND_CUDA_EVENT as u32;
    pub const SYNCHRONIZATION: u32 = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION as u32;
}

/// What `cuptiGetVersion` gives: 18 for 11.8 to 12.1, up to 28 for 12.9, then 13xxyy for 13.xx.
const VERSIONS: Range<u32> = 18..140_000;
/// The layouts of records have been checked up to 13.5.
const FIRST_UNTESTED_VERSION: u32 = 130_600;
/// 12.6. The functions that enable single calls exist in 12.5 too, but were not tried there.
const FIRST_LEAN_VERSION: u32 = 24;
/// 12.8 and 12.9 have the GPU take the time of every event that they record, and cannot be told not to.
const VERSIONS_THAT_TIME_EVENTS: Range<u32> = 26..130_000;

const ZEROED_OUT_BUFFERS: u32 =
    CUpti_ActivityAttribute::CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER as u32;
const SUCCESS: Status = CUptiResult::CUPTI_SUCCESS as u32;
const NO_MORE_RECORDS: Status = CUptiResult::CUPTI_ERROR_MAX_LIMIT_REACHED as u32;
const DEFAULT_THREAD_IDS: u32 = CUpti_ActivityThreadIdType::CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT as u32;
const SYSTEM_THREAD_IDS: u32 = CUpti_ActivityThreadIdType::CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM as u32;

/// A clock cannot be unregistered, so for the next tool ours turns into CUPTI's default.
static TELLS_WALL_TIME: AtomicBool = AtomicBool::new(false);

type Status = u32;
type EnableCall = unsafe extern "C" fn(u32, u8) -> Status;
type Clock = extern "C" fn() -> u64;
pub type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub type Lend = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type TakeBack = extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// A loaded CUPTI of a version whose records we can read. It is never unloaded.
pub struct Cupti {
    pub path: String,
    version: u32,
    library: AtomicPtr<c_void>,
    /// Null unless we hold the one subscription.
    subscriber: AtomicPtr<c_void>,
    result_string: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
    callback_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> Status,
    register_clock: unsafe extern "C" fn(Clock) -> Status,
    set_thread_id_type: unsafe extern "C" fn(u32) -> Status,
    register_buffers: unsafe extern "C" fn(Lend, TakeBack) -> Status,
    enable: unsafe extern "C" fn(u32) -> Status,
    disable: unsafe extern "C" fn(u32) -> Status,
    enable_runtime_call: Option<EnableCall>,
    enable_driver_call: Option<EnableCall>,
    flush: unsafe extern "C" fn(u32) -> Status,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> Status,
    dropped: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> Status,
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn function<F>(library: *mut c_void, path: &str, name: &CStr) -> Result<F, String> {
    let address = loader::lookup(library, name).ok_or_else(|| {
        format!("{path} is no CUPTI that rankscope can use: it lacks {}", name.to_string_lossy())
    })?;
    // SAFETY: by the caller's promise.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// # Safety
/// `pointer` is null, or a string that outlives the result.
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: by the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

fn domain(api: Api) -> u32 {
    match api {
        Api::Runtime => CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RUNTIME_API as u32,
        Api::Driver => CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u32,
    }
}

impl Cupti {
    /// `library` is what `dlopen` gave for `path`.
    pub fn new(library: NonNull<c_void>, path: String) -> Result<Cupti, String> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each is assigned to a place whose type follows CUPTI's declaration.
                unsafe { function(library.as_ptr(), &path, $name) }
            };
        }
        let get_version: unsafe extern "C" fn(*mut u32) -> Status = find!(c"cuptiGetVersion")?;
        let mut version = 0;
        // SAFETY: `version` is a valid place to write.
        let status = unsafe { get_version(&mut version) };
        if status != SUCCESS {
            return Err(format!("cuptiGetVersion in {path} failed with error {status}"));
        }
        if !VERSIONS.contains(&version) {
            let age = if version < VERSIONS.start { "older" } else { "newer" };
            return Err(format!(
                "{path} has CUPTI API version {version}, which is {age} than the releases that rankscope can \
                 read, 11.8 to 13.x. Set RANKSCOPE_CUPTI to one of those"
            ));
        }
        let is_lean = version >= FIRST_LEAN_VERSION;
        Ok(Cupti {
            result_string: find!(c"cuptiGetResultString")?,
            callback_name: find!(c"cuptiGetCallbackName")?,
            register_clock: find!(c"cuptiActivityRegisterTimestampCallback")?,
            set_thread_id_type: find!(c"cuptiSetThreadIdType")?,
            register_buffers: find!(c"cuptiActivityRegisterCallbacks")?,
            enable: find!(c"cuptiActivityEnable")?,
            disable: find!(c"cuptiActivityDisable")?,
            enable_runtime_call: find!(c"cuptiActivityEnableRuntimeApi").ok().filter(|_| is_lean),
            enable_driver_call: find!(c"cuptiActivityEnableDriverApi").ok().filter(|_| is_lean),
            flush: find!(c"cuptiActivityFlushAll")?,
            next_record: find!(c"cuptiActivityGetNextRecord")?,
            dropped: find!(c"cuptiActivityGetNumDroppedRecords")?,
            version,
            library: AtomicPtr::new(library.as_ptr()),
            subscriber: AtomicPtr::default(),
            path,
        })
    }

    /// What to tell the user about a release that is newer than any whose records we have checked.
    pub fn doubt(&self) -> Option<String> {
        (self.version >= FIRST_UNTESTED_VERSION).then(|| {
            format!(
                "CUPTI {}.{} is newer than 13.5, the last that rankscope was checked against. Its records were \
                 read as that release's, so GPU figures may be wrong. RANKSCOPE_CUPTI chooses another",
                self.version / 10_000,
                self.version / 100 % 100
            )
        })
    }

    /// Whether events can be recorded with no change to what the GPU does.
    pub fn records_events_unfelt(&self) -> bool {
        !VERSIONS_THAT_TIME_EVENTS.contains(&self.version)
    }

    /// The address of any of its functions.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        loader::lookup(self.library.load(SeqCst), name)
    }

    /// # Safety
    /// As for [`function`].
    unsafe fn rarely_used<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: by the caller's promise.
        unsafe { function(self.library.load(SeqCst), &self.path, name) }
    }

    /// Has `callback` called within these calls. It fails if another tool has subscribed.
    pub fn subscribe(
        &self,
        callback: Callback,
        calls: impl Iterator<Item = (Api, u32)>,
    ) -> Result<(), String> {
        type Subscribe = unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> Status;
        type Enable = unsafe extern "C" fn(u32, *mut c_void, u32, u32) -> Status;
        // SAFETY: the types follow CUPTI's declarations, and our code is never unloaded.
        unsafe {
            let subscribe: Subscribe = self.rarely_used(c"cuptiSubscribe")?;
            let enable: Enable = self.rarely_used(c"cuptiEnableCallback")?;
            let mut subscriber = null_mut();
            self.check("cuptiSubscribe", subscribe(&mut subscriber, callback, null_mut()))?;
            self.subscriber.store(subscriber, SeqCst);
            calls
                .map(|(api, id)| enable(1, subscriber, domain(api), id))
                .try_for_each(|status| self.check("cuptiEnableCallback", status))
                .inspect_err(|_| self.unsubscribe())
        }
    }

    pub fn is_subscribed(&self) -> bool {
        !self.subscriber.load(SeqCst).is_null()
    }

    pub fn unsubscribe(&self) {
        type Unsubscribe = unsafe extern "C" fn(*mut c_void) -> Status;
        if let Some(subscriber) = NonNull::new(self.subscriber.swap(null_mut(), SeqCst)) {
            // SAFETY: the type follows CUPTI's declaration, and the handle is used up here.
            let _ = unsafe {
                self.rarely_used::<Unsubscribe>(c"cuptiUnsubscribe").map(|it| it(subscriber.as_ptr()))
            };
        }
    }

    /// Leaves the driver, which takes only one copy of CUPTI. Other threads may be in CUDA calls only if
    /// this comes from within a callback.
    pub fn finalize(&self) {
        // SAFETY: the type follows CUPTI's declaration.
        let _ =
            unsafe { self.rarely_used::<unsafe extern "C" fn() -> Status>(c"cuptiFinalize").map(|it| it()) };
    }

    /// On, CUPTI does not clear each buffer within a launch, and keeps no record of a poll that finds
    /// work unfinished. Neither is needed, so a release that lacks one is no error.
    pub fn save_effort(&self, on: bool) {
        type SetAttribute = unsafe extern "C" fn(u32, *mut usize, *mut u8) -> Status;
        type RecordPolls = unsafe extern "C" fn(u8) -> Status;
        // SAFETY: the types follow CUPTI's declarations, and this attribute is one byte.
        unsafe {
            let set = self.rarely_used::<SetAttribute>(c"cuptiActivitySetAttribute");
            let _ = set.map(|set| set(ZEROED_OUT_BUFFERS, &mut 1, &mut u8::from(on)));
            let _ = self
                .rarely_used::<RecordPolls>(c"cuptiActivityEnableAllSyncRecords")
                .map(|it| it((!on).into()));
        }
    }

    /// Undoes [`Cupti::use_raw_clock`], [`Cupti::use_kernel_thread_ids`] and [`Cupti::save_effort`].
    pub fn restore_defaults(&self) {
        self.save_effort(false);
        TELLS_WALL_TIME.store(true, SeqCst);
        // SAFETY: takes only a number.
        unsafe { (self.set_thread_id_type)(DEFAULT_THREAD_IDS) };
    }

    /// Puts all times, the GPU's included, on our clock.
    pub fn use_raw_clock(&self) -> Result<(), String> {
        extern "C" fn now_ns() -> u64 {
            if TELLS_WALL_TIME.load(SeqCst) { clock::wall_ns() } else { clock::now_ns() }
        }
        // SAFETY: our code is never unloaded.
        self.check("cuptiActivityRegisterTimestampCallback", unsafe { (self.register_clock)(now_ns) })
    }

    /// Without this a thread is half of its `pthread_self`, which matches no other source's.
    pub fn use_kernel_thread_ids(&self) -> Result<(), String> {
        // SAFETY: takes only a number.
        self.check("cuptiSetThreadIdType", unsafe { (self.set_thread_id_type)(SYSTEM_THREAD_IDS) })
    }

    pub fn use_buffers(&self, lend: Lend, take_back: TakeBack) -> Result<(), String> {
        // SAFETY: our code is never unloaded.
        self.check("cuptiActivityRegisterCallbacks", unsafe { (self.register_buffers)(lend, take_back) })
    }

    /// Asks for all records of one [`kind`].
    pub fn enable(&self, kind: u32) -> Result<(), String> {
        // SAFETY: takes only a number.
        self.check("cuptiActivityEnable", unsafe { (self.enable)(kind) })
    }

    pub fn disable(&self, kind: u32) {
        // SAFETY: takes only a number.
        unsafe { (self.disable)(kind) };
    }

    /// Switches the records of one function. False if this CUPTI cannot or will not.
    pub fn enable_call(&self, api: Api, id: u32, on: bool) -> bool {
        let enable = if api == Api::Runtime { self.enable_runtime_call } else { self.enable_driver_call };
        // SAFETY: takes only numbers.
        enable.is_some_and(|enable| unsafe { enable(id, on.into()) } == SUCCESS)
    }

    /// The name of the function that records know by `id`.
    pub fn call_name(&self, api: Api, id: u32) -> Option<String> {
        let (domain, mut name) = (domain(api), null());
        // SAFETY: `name` is a valid place to write, and stays null or becomes a constant string.
        let name = unsafe { ((self.callback_name)(domain, id, &mut name) == SUCCESS).then(|| text(name))?? };
        Some(String::from_utf8_lossy(name).into_owned())
    }

    /// Has finished buffers handed back. Forcing gets the others too, and gives up the times of
    /// work that is still running.
    pub fn flush(&self, forced: bool) -> Result<(), String> {
        // SAFETY: takes only a number, in which 1 is the flag that forces.
        self.check("cuptiActivityFlushAll", unsafe { (self.flush)(forced.into()) })
    }

    /// Visits each record of a buffer that CUPTI has filled, or of a copy of one, with all the bytes that follow it.
    /// Returns false if it had to stop at one that CUPTI cannot step over.
    pub fn walk(&self, filled: &mut [u8], mut visit: impl FnMut(&[u8])) -> bool {
        let (start, length, mut record) = (filled.as_mut_ptr(), filled.len(), null_mut());
        if length == 0 {
            return true;
        }
        loop {
            // SAFETY: `record` is null or what the previous call gave for this buffer.
            let status = unsafe { (self.next_record)(start, length, &mut record) };
            let Some(rest) =
                length.checked_sub(record.addr().wrapping_sub(start.addr())).filter(|_| status == SUCCESS)
            else {
                return status == NO_MORE_RECORDS;
            };
            // SAFETY: these bytes lie within `filled`.
            visit(unsafe { std::slice::from_raw_parts(record, rest) });
        }
    }

    /// How many records CUPTI has had no room for since the last call.
    pub fn take_dropped(&self) -> u64 {
        let mut count = 0;
        // SAFETY: `count` is a valid place to write. All buffers belong to the null context.
        unsafe { (self.dropped)(null_mut(), 0, &mut count) };
        count as u64
    }

    fn check(&self, function: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: `name` is a valid place to write, and stays null or becomes a constant string.
        let name = unsafe {
            (self.result_string)(status, &mut name);
            text(name)
        };
        let name = String::from_utf8_lossy(name.unwrap_or(b"an error"));
        Err(format!("{function} in {} failed with {name} ({status})", self.path))
    }
}
