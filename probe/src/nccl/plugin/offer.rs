//! Lets NCCL find the plugin, if it would find no other.
//!
//! NCCL opens what `NCCL_PROFILER_PLUGIN` names, or else `libnccl-profiler.so`, or else it asks its network
//! plugin. We load a library of that default name, which the loader then gives to NCCL without a search.
//! So the variable stays the user's, whether a script, the program or `nccl.conf` sets it. The tables are
//! not in the probe itself, whose symbols would hide those of a plugin that is linked into the program.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use rankscope_spool::nccl::PLUGIN_FILE;

use super::TABLE;
use super::interface::{TABLES, Table};
use crate::{loader, recorder};

const DEFAULT_NAME: &CStr = c"libnccl-profiler.so";

/// For when CUDA starts, which it does before NCCL looks.
pub fn offer() {
    if recorder::settings_for(crate::nccl::NAME).is_some() && !has_other_plugin() {
        load();
    }
}

fn load() -> Option<()> {
    let probe = loader::module_at(load as *const () as u64)?.path;
    let path = CString::new(Path::new(&probe).with_file_name(PLUGIN_FILE).as_os_str().as_bytes()).ok()?;
    // The library is never closed, so NCCL's own dlclose leaves it and its tables in place.
    let library = open(&path, libc::RTLD_NOW | libc::RTLD_LOCAL).ok()??;
    for table in TABLES.iter().filter_map(|name| loader::lookup(library.as_ptr(), name)) {
        // SAFETY: `tables.c` has room for it, and NCCL cannot get this far before CUDA has started.
        unsafe { table.cast::<Table>().write(TABLE) };
    }
    Some(())
}

fn has_other_plugin() -> bool {
    let is_named = std::env::var_os("NCCL_PROFILER_PLUGIN").is_some_and(|name| !name.is_empty());
    // With RTLD_NOLOAD the loader searches as ever, but runs nothing of what it finds.
    if is_named || open(DEFAULT_NAME, libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_ok() {
        return true;
    }
    let folders = search_folders();
    // A name that is a path takes the folder's place.
    let find = |name: &OsStr| folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    let is_profiler = |path: PathBuf| {
        const SYMBOL: &[u8] = b"ncclProfiler_v";
        std::fs::read(path).is_ok_and(|bytes| bytes.windows(SYMBOL.len()).any(|text| text == SYMBOL))
    };
    find(OsStr::from_bytes(DEFAULT_NAME.to_bytes())).is_some()
        || network_plugins().iter().filter_map(|name| find(name.as_ref())).any(is_profiler)
}

/// The names that NCCL may try.
fn network_plugins() -> Vec<String> {
    let list = std::env::var("NCCL_NET_PLUGIN").unwrap_or_else(|_| "libnccl-net.so".into());
    let here = std::env::current_dir().unwrap_or_default();
    let forms = |name: &str| match name.contains('/') {
        true => vec![here.join(name).to_string_lossy().into_owned()],
        false => vec![name.into(), format!("libnccl-net-{name}.so")],
    };
    list.split(',').filter(|name| !name.is_empty()).flat_map(forms).collect()
}

/// Where the loader would search for NCCL, or for the program that it is linked into. Either may name
/// folders of its own. Any other library may hold NCCL too, and would name its own folder.
fn search_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for path in loader::modules().into_iter().map(|module| PathBuf::from(module.path)) {
        if path.file_name().is_none_or(|name| name.as_bytes().starts_with(b"libnccl")) {
            let path = CString::new(path.as_os_str().as_bytes()).ok();
            folders.extend(path.and_then(|path| folders_of(&path)).unwrap_or_default());
        }
        folders.extend(path.parent().filter(|folder| folder.is_absolute()).map(PathBuf::from));
    }
    let mut seen = BTreeSet::new();
    folders.retain(|folder| seen.insert(folder.clone()));
    folders
}

/// The empty path is the program's.
fn folders_of(path: &CStr) -> Option<Vec<PathBuf>> {
    /// `Dl_serinfo`, which its folders and their names follow.
    #[repr(C)]
    #[derive(Clone, Copy, Default)]
    struct SearchInfo {
        bytes: usize,
        count: c_uint,
    }
    /// `Dl_serpath`.
    #[repr(C)]
    struct SearchFolder {
        name: *const c_char,
        flags: c_uint,
    }
    let library = open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()??.as_ptr();
    let ask = |request, info: *mut SearchInfo| {
        // SAFETY: the first request writes one `SearchInfo`, and the second as many bytes as that says.
        unsafe { libc::dlinfo(library, request, info.cast()) == 0 }
    };
    let read = || {
        let mut size = [SearchInfo::default(); 2];
        ask(libc::RTLD_DI_SERINFOSIZE, size.as_mut_ptr()).then_some(())?;
        let mut info = vec![size[0]; size[0].bytes / size_of::<SearchInfo>() + 1];
        ask(libc::RTLD_DI_SERINFO, info.as_mut_ptr()).then_some(())?;
        // SAFETY: the loader has written that many folders after the head, with names within the buffer.
        unsafe {
            let first = info.as_ptr().add(1).cast::<SearchFolder>();
            let folders = std::slice::from_raw_parts(first, info[0].count as usize).iter();
            Some(
                folders
                    .map(|folder| OsStr::from_bytes(CStr::from_ptr(folder.name).to_bytes()).into())
                    .collect(),
            )
        }
    };
    let folders = read();
    // SAFETY: gives back the reference taken above.
    unsafe { libc::dlclose(library) };
    folders
}

struct NotFound;

/// `Ok(None)` for a library that was found and not loaded. It leaves no message for the application.
fn open(path: &CStr, flags: i32) -> Result<Option<NonNull<c_void>>, NotFound> {
    // SAFETY: the only library that this loads is ours, and has no code.
    unsafe {
        libc::dlerror();
        let library = NonNull::new(libc::dlopen(path.as_ptr(), flags));
        if library.is_some() || libc::dlerror().is_null() { Ok(library) } else { Err(NotFound) }
    }
}
