//! The profiling interface of OpenACC 2.6 and later, as far as we read it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;

use rankscope_spool::openacc::Action;

pub type Callback = unsafe extern "C" fn(*const ProfInfo, *const EventInfo, *const c_void);
/// `acc_prof_reg`: an `acc_event_t`, its callback, and an `acc_register_t`.
pub type Register = unsafe extern "C" fn(c_int, Callback, c_int);

/// `acc_reg`.
pub const REGISTER: c_int = 0;

/// The `acc_event_t` that starts each thing. The next number ends it.
pub const STARTS: [(c_int, Action); 9] = [
    (1, Action::Init),
    (10, Action::EnterData),
    (12, Action::ExitData),
    (14, Action::Update),
    (16, Action::Compute),
    (18, Action::Launch),
    (20, Action::Upload),
    (22, Action::Download),
    (24, Action::Wait),
];

/// `acc_construct_data` and `acc_construct_host_data`.
const STRUCTURED_DATA: [c_int; 2] = [3, 6];
/// `acc_async_noval` in GCC and NVHPC. Lower values mean no `async` clause.
const DEFAULT_QUEUE: isize = -1;

/// `acc_prof_info`, up to its line.
#[repr(C)]
pub struct ProfInfo {
    event_type: c_int,
    valid_bytes: c_int,
    _version: c_int,
    _device_type: c_int,
    _device_number: c_int,
    _thread_id: c_int,
    async_value: isize,
    _async_queue: isize,
    src_file: *const c_char,
    func_name: *const c_char,
    line_no: c_int,
}

/// What the members of the union `acc_event_info` begin with. Only a data or a launch event has
/// `name`, and only in the first is `bytes` a size.
#[repr(C)]
pub struct EventInfo {
    _event_type: c_int,
    valid_bytes: c_int,
    parent_construct: c_int,
    implicit: c_int,
    _tool_info: *mut c_void,
    name: *const c_char,
    bytes: usize,
}

/// A field, if it lies within the bytes that the runtime says it has filled in.
macro_rules! valid {
    ($pointer:ident: $type:ty, $field:ident: $field_type:ty) => {{
        let end = offset_of!($type, $field) + size_of::<$field_type>();
        // SAFETY: by the promise made to `Event::read`, and within `valid_bytes`.
        unsafe {
            (!$pointer.is_null() && (*$pointer).valid_bytes >= end as c_int).then(|| (*$pointer).$field)
        }
    }};
}

/// What the runtime says about a place. The strings live only as long as the callback.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Source<'a> {
    pub file: Option<&'a CStr>,
    pub line: Option<u32>,
    pub function: Option<&'a CStr>,
    pub subject: Option<&'a CStr>,
}

pub struct Event<'a> {
    /// The number of the event that starts this thing.
    pub number: c_int,
    pub is_end: bool,
    pub action: Action,
    pub is_implicit: bool,
    pub queue: Option<i64>,
    pub bytes: Option<u64>,
    pub source: Source<'a>,
}

impl<'a> Event<'a> {
    /// # Safety
    /// The pointers are null, or the arguments of a callback that lasts for `'a`.
    pub unsafe fn read(info: *const ProfInfo, event: *const EventInfo) -> Option<Event<'a>> {
        let given = valid!(info: ProfInfo, event_type: c_int)?;
        let (number, action) = STARTS.into_iter().find(|&(start, _)| given == start || given == start + 1)?;
        let is_structured =
            valid!(event: EventInfo, parent_construct: c_int).is_some_and(|it| STRUCTURED_DATA.contains(&it));
        let is_copy = matches!(action, Action::Upload | Action::Download);
        let has_name = is_copy || action == Action::Launch;
        let text = |pointer: Option<*const c_char>| {
            // SAFETY: the runtime gives a C string or null.
            pointer
                .filter(|it| !it.is_null())
                .map(|it| unsafe { CStr::from_ptr(it) })
                .filter(|it| !it.is_empty())
        };
        Some(Event {
            number,
            is_end: given != number,
            action: match action {
                Action::EnterData if is_structured => Action::Data,
                Action::ExitData if is_structured => Action::EndData,
                other => other,
            },
            is_implicit: valid!(event: EventInfo, implicit: c_int).is_some_and(|it| it != 0),
            queue: valid!(info: ProfInfo, async_value: isize)
                .filter(|&it| it >= DEFAULT_QUEUE)
                .map(|it| it as i64),
            bytes: if is_copy { valid!(event: EventInfo, bytes: usize).map(|it| it as u64) } else { None },
            source: Source {
                file: text(valid!(info: ProfInfo, src_file: *const c_char)),
                line: valid!(info: ProfInfo, line_no: c_int).filter(|&it| it > 0).map(|it| it as u32),
                function: text(valid!(info: ProfInfo, func_name: *const c_char)),
                subject: if has_name { text(valid!(event: EventInfo, name: *const c_char)) } else { None },
            },
        })
    }
}
