//! Gets the run's variables to the ranks that Open MPI starts over ssh, which inherit nothing.
//!
//! Its own ways of naming variables will not do. Open MPI 4 refuses to start if two are in use, in Open MPI 5
//! one hides or overrules another, and a script or a module may choose one at the last moment. So the probe,
//! which is in `mpirun` too, adds to the list that `mpirun` has made of them all. The job's own values win.

use std::env;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;

use rankscope_spool::preload;
use rankscope_spool::settings::{self, Settings};

use crate::{contained, loader};

/// `NAME=value` strings and a null pointer, all from `malloc`. It may be null itself.
type List = *mut *mut c_char;

/// Open MPI's and PMIx's plain failure.
const ERROR: c_int = -1;

/// `pmix_app_t` of the PMIx standard.
#[repr(C)]
struct App {
    command: *mut c_char,
    arguments: List,
    environment: List,
    folder: *mut c_char,
    most_processes: c_int,
    info: *mut c_void,
    info_count: usize,
}

/// Open MPI 4 collects the `-x` lines of its files with this. It must find none if there is an `env_list`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mca_base_var_process_env_list_from_file(list: *mut List) -> c_int {
    let Some(next) = loader::next(c"mca_base_var_process_env_list_from_file") else { return ERROR };
    // SAFETY: that is its type in `mca_base_var.h`, and it leaves a list.
    unsafe {
        let status =
            std::mem::transmute::<*mut c_void, extern "C" fn(*mut List) -> c_int>(next.as_ptr())(list);
        if status == 0 && env_list().is_null() {
            contained(|| complete(&mut *list));
        }
        status
    }
}

/// Open MPI 4 expands its `env_list` with this. Its ranks call it too, but with no text.
#[unsafe(no_mangle)]
unsafe extern "C" fn mca_base_var_process_env_list(text: *mut c_char, list: *mut List) -> c_int {
    type Next = extern "C" fn(*mut c_char, *mut List) -> c_int;
    let Some(next) = loader::next(c"mca_base_var_process_env_list") else { return ERROR };
    // SAFETY: as above.
    unsafe {
        let status = std::mem::transmute::<*mut c_void, Next>(next.as_ptr())(text, list);
        if status == 0 && !text.is_null() && text == env_list() {
            contained(|| complete(&mut *list));
        }
        status
    }
}

/// Open MPI 5 starts its job with this.
#[unsafe(no_mangle)]
unsafe extern "C" fn PMIx_Spawn_nb(
    info: *const c_void,
    info_count: usize,
    apps: *mut App,
    app_count: usize,
    callback: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Next = extern "C" fn(*const c_void, usize, *mut App, usize, *const c_void, *mut c_void) -> c_int;
    let Some(next) = loader::next(c"PMIx_Spawn_nb") else { return ERROR };
    // Another caller's lists need not come from `malloc`.
    if loader::lookup(libc::RTLD_DEFAULT, c"prte_init").is_some() {
        for index in 0..app_count {
            // SAFETY: PRRTE passes so many, and owns their lists.
            contained(|| unsafe { complete(&mut (*apps.add(index)).environment) });
        }
    }
    // SAFETY: that is its type in `pmix.h`.
    let next = unsafe { std::mem::transmute::<*mut c_void, Next>(next.as_ptr()) };
    next(info, info_count, apps, app_count, callback, argument)
}

fn env_list() -> *mut c_char {
    // SAFETY: the name ends with a zero.
    unsafe { libc::getenv(c"OMPI_MCA_mca_base_env_list".as_ptr()) }
}

/// Adds those of the run's variables that a [`List`] lacks.
unsafe fn complete(list: &mut List) {
    let Some(names) = Settings::from_env().and(env::var(settings::VARIABLES).ok()) else { return };
    // SAFETY: the caller vouches for the list, which is read up to its null pointer.
    let entry = |index| (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|it| !it.is_null());
    let mut entries: Vec<*mut c_char> = (0..).map_while(entry).collect();
    for name in names.split(',') {
        let prefix = [name.as_bytes(), b"="].concat();
        // SAFETY: each entry is a string.
        let value_in =
            |&entry: &*mut c_char| unsafe { CStr::from_ptr(entry) }.to_bytes().strip_prefix(&prefix[..]);
        let theirs = entries.iter().enumerate().find_map(|(at, entry)| Some((at, value_in(entry)?)));
        let Some(value) = value_to_send(name, theirs.map(|(_, value)| value)) else { continue };
        let Ok(entry) = CString::new([prefix, value].concat()) else { continue };
        // SAFETY: it is a string.
        match (unsafe { libc::strdup(entry.as_ptr()) }, theirs) {
            (copy, _) if copy.is_null() => {}
            (copy, Some((at, _))) => entries[at] = copy,
            (copy, None) => entries.push(copy),
        }
    }
    entries.push(std::ptr::null_mut());
    // SAFETY: the list is from `malloc`, and stays as it was unless there is room for all entries.
    unsafe {
        let grown: List = libc::realloc(list.cast(), size_of_val(&entries[..])).cast();
        if !grown.is_null() {
            grown.copy_from_nonoverlapping(entries.as_ptr(), entries.len());
            *list = grown;
        }
    }
}

/// `None` if the job's own value is to stay. A tool that it preloads stays too, behind the probe.
fn value_to_send(name: &str, theirs: Option<&[u8]>) -> Option<Vec<u8>> {
    let ours = env::var_os(name)?.into_vec();
    let Some(theirs) = theirs else { return Some(ours) };
    let lacks_probe = name == preload::LD_PRELOAD && !preload::has_probe(theirs);
    let entry = env::var_os(preload::ENTRY).filter(|_| lacks_probe)?.into_vec();
    Some(preload::list(Some(&entry), theirs))
}
