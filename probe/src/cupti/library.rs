//! The CUPTI functions that we call. Their signatures and constants are the same in the headers of
//! every release from 11.8 to 13.5.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};

use rankscope_spool::gpu::Api;

use crate::loader;

/// Values of `CUpti_ActivityKind`.
pub mod kind {
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER: u32 = 4;
    pub const RUNTIME: u32 = 5;
    pub const DEVICE: u32 = 8;
    pub const CONCURRENT_KERNEL: u32 = 10;
    pub const PEER_MEMCPY: u32 = 22;
}

/// What `cuptiGetVersion` gives: 18 for 11.8 to 12.1, up to 28 for 12.9, then 13xxyy for 13.xx.
const VERSIONS: Range<u32> = 18..140_000;
/// 12.6. The functions that enable single calls exist in 12.5 too, but were not tried there.
const FIRST_LEAN_VERSION: u32 = 24;

const SUCCESS: Status = 0;
const NO_MORE_RECORDS: Status = 12;
const SYSTEM_THREAD_IDS: u32 = 1;

type Status = u32;
type EnableCall = unsafe extern "C" fn(u32, u8) -> Status;
pub type Clock = extern "C" fn() -> u64;
pub type Lend = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type TakeBack = extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// A loaded CUPTI of a version whose records we can read. It is never unloaded.
pub struct Cupti {
    path: String,
    result_string: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
    callback_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> Status,
    register_clock: unsafe extern "C" fn(Clock) -> Status,
    set_thread_id_type: unsafe extern "C" fn(u32) -> Status,
    register_buffers: unsafe extern "C" fn(Lend, TakeBack) -> Status,
    enable: unsafe extern "C" fn(u32) -> Status,
    enable_runtime_call: Option<EnableCall>,
    enable_driver_call: Option<EnableCall>,
    flush: unsafe extern "C" fn(u32) -> Status,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> Status,
    dropped: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> Status,
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn function<F>(library: NonNull<c_void>, path: &str, name: &CStr) -> Result<F, String> {
    let address = loader::lookup(library.as_ptr(), name).ok_or_else(|| {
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

impl Cupti {
    /// `library` is what `dlopen` gave for `path`.
    pub fn new(library: NonNull<c_void>, path: String) -> Result<Cupti, String> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each is assigned to a place whose type follows CUPTI's declaration.
                unsafe { function(library, &path, $name) }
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
            enable_runtime_call: find!(c"cuptiActivityEnableRuntimeApi").ok().filter(|_| is_lean),
            enable_driver_call: find!(c"cuptiActivityEnableDriverApi").ok().filter(|_| is_lean),
            flush: find!(c"cuptiActivityFlushAll")?,
            next_record: find!(c"cuptiActivityGetNextRecord")?,
            dropped: find!(c"cuptiActivityGetNumDroppedRecords")?,
            path,
        })
    }

    /// Puts all times, the GPU's included, on `clock`.
    pub fn use_clock(&self, clock: Clock) -> Result<(), String> {
        // SAFETY: our code is never unloaded.
        self.check("cuptiActivityRegisterTimestampCallback", unsafe { (self.register_clock)(clock) })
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

    /// Asks for the records of one function. False if this CUPTI cannot or will not.
    pub fn enable_call(&self, api: Api, id: u32) -> bool {
        let enable = if api == Api::Runtime { self.enable_runtime_call } else { self.enable_driver_call };
        // SAFETY: takes only numbers.
        enable.is_some_and(|enable| unsafe { enable(id, 1) } == SUCCESS)
    }

    /// The name of the function that records know by `id`.
    pub fn call_name(&self, api: Api, id: u32) -> Option<String> {
        let (domain, mut name) = (if api == Api::Runtime { 2 } else { 1 }, null());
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

    /// Visits each record of a buffer that CUPTI has filled, with all the bytes that follow it.
    /// Returns false if it had to stop at one that CUPTI cannot step over.
    pub fn walk(&self, filled: &mut [u8], mut visit: impl FnMut(&[u8])) -> bool {
        let (start, length, mut record) = (filled.as_mut_ptr(), filled.len(), null_mut());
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
