//! Finds the CUPTI that fits the application. Two copies in one process fight over the driver, and
//! one that is older than the CUDA runtime cannot name its newer calls.

use std::ffi::{CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::{env, fs};

use super::library::{Cupti, text};
use crate::loader;

/// The user's choice of library, or of the folder that holds it.
const CHOICE: &str = "RANKSCOPE_CUPTI";
const CUPTI: &str = "libcupti.so";
const RUNTIME: &str = "libcudart";

/// Where CUPTI lies, seen from the folder of the CUDA runtime.
const BESIDE_RUNTIME: [&str; 4] = [
    // Conda, distributions, newer toolkits, and the wheels of CUDA 13.
    "",
    // The wheels of CUDA 11 and 12.
    "../../cuda_cupti/lib",
    // A toolkit, entered through lib64 or through targets/<machine>/lib.
    "../extras/CUPTI/lib64",
    "../../../extras/CUPTI/lib64",
];
const IN_TOOLKIT: [&str; 3] = ["extras/CUPTI/lib64", "lib64", "lib"];
const FOR_THE_LOADER: [&str; 4] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8", CUPTI];

/// Loads the first candidate that can be loaded, or says why there is none.
pub fn load() -> Result<Cupti, String> {
    if let Some(choice) = env::var_os(CHOICE).filter(|it| !it.is_empty()).map(PathBuf::from) {
        let path = in_folder(&choice, None).into_iter().next().unwrap_or(choice);
        let library =
            open(&path).map_err(|reason| format!("{CHOICE} names no library that loads: {reason}"))?;
        return Cupti::new(library, path.display().to_string());
    }
    let loaded: Vec<PathBuf> = loader::modules().into_iter().map(|module| module.path.into()).collect();
    let mut first_failure = None;
    for path in candidates(&loaded, &toolkits()) {
        match open(&path) {
            Ok(library) => return Cupti::new(library, path.display().to_string()),
            Err(reason) if path.is_absolute() => drop(first_failure.get_or_insert(reason)),
            Err(_) => {}
        }
    }
    let reason = first_failure.map_or("was not found".into(), |reason| format!("does not load ({reason})"));
    Err(format!("CUPTI {reason}. Load the CUDA toolkit's module, or set {CHOICE} to the path of {CUPTI}"))
}

/// Best first, given the libraries in the process and the toolkits on the machine.
fn candidates(loaded: &[PathBuf], toolkits: &[PathBuf]) -> Vec<PathBuf> {
    let named = |prefix| loaded.iter().filter(move |path| file_name(path).starts_with(prefix));
    // Wheels that bundle a library put a hash in its name, as in libcupti-ae79a72e.so.12.
    if let Some(present) = named("libcupti.").chain(named("libcupti-")).next() {
        return vec![present.clone()];
    }
    let major = named(RUNTIME).find_map(|path| version(path).first().copied());
    let runtime_folders = named(RUNTIME).filter_map(|path| path.parent());
    let beside = runtime_folders.flat_map(|folder| BESIDE_RUNTIME.map(|it| folder.join(it)));
    let installed = toolkits.iter().flat_map(|root| IN_TOOLKIT.map(|it| root.join(it)));
    let mut bare = FOR_THE_LOADER.map(PathBuf::from);
    bare.sort_by_key(|name| !fits(name, major));
    beside.chain(installed).flat_map(|folder| in_folder(&folder, major)).chain(bare).collect()
}

fn toolkits() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let search_path = env::var_os("PATH").unwrap_or_default();
    let nvcc = env::split_paths(&search_path).find_map(|folder| folder.join("nvcc").canonicalize().ok());
    let around_nvcc = nvcc.and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
    // An empty variable must not make us load code from the working directory.
    named.chain(around_nvcc).chain(["/usr/local/cuda".into()]).filter(|root| root.is_absolute()).collect()
}

/// The copies in a folder: those of the runtime's major version first, then newest first.
fn in_folder(folder: &Path, major: Option<u32>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<PathBuf> = entries.filter(|path| file_name(path).starts_with(CUPTI)).collect();
    found.sort_by_cached_key(|path| std::cmp::Reverse((fits(path, major), version(path))));
    found
}

fn fits(path: &Path, major: Option<u32>) -> bool {
    major.is_some_and(|major| version(path).first() == Some(&major))
}

/// The numbers after `.so.`.
fn version(path: &Path) -> Vec<u32> {
    let (_, numbers) = file_name(path).split_once(".so.").unwrap_or_default();
    numbers.split('.').map_while(|number| number.parse().ok()).collect()
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn open(path: &Path) -> Result<NonNull<c_void>, String> {
    let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: `name` is a string. The local scope keeps these symbols from the application.
    NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) }).ok_or_else(|| {
        // SAFETY: the message lasts until this thread next calls the loader.
        String::from_utf8_lossy(unsafe { text(libc::dlerror()) }.unwrap_or_default()).into_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The best candidate on a machine that has `files`, as a path within that machine.
    fn best(files: &[&str], loaded: &[&str]) -> String {
        let machine = tempfile::tempdir().unwrap();
        let root = machine.path().canonicalize().unwrap();
        for file in files.iter().chain(loaded).map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let loaded: Vec<_> = loaded.iter().map(|file| root.join(file)).collect();
        let best = candidates(&loaded, &[root.join("cuda")]).remove(0);
        let best = best.canonicalize().unwrap_or(best);
        best.strip_prefix(&root).unwrap_or(&best).display().to_string()
    }

    const TOOLKIT: &str = "cuda/extras/CUPTI/lib64/libcupti.so.13";

    #[test]
    fn the_copy_beside_the_runtime_comes_before_the_toolkits() {
        for (runtime, cupti) in [
            ("py/nvidia/cuda_runtime/lib/libcudart.so.12", "py/nvidia/cuda_cupti/lib/libcupti.so.12"),
            ("py/nvidia/cuda_runtime/lib/libcudart.so.11.0", "py/nvidia/cuda_cupti/lib/libcupti.so.11.8"),
            ("py/nvidia/cu13/lib/libcudart.so.13", "py/nvidia/cu13/lib/libcupti.so.13"),
            ("old/lib64/libcudart.so.12", "old/extras/CUPTI/lib64/libcupti.so.12"),
            ("old/targets/x86_64-linux/lib/libcudart.so.12", "old/extras/CUPTI/lib64/libcupti.so.12"),
        ] {
            assert_eq!(best(&[TOOLKIT, cupti], &[runtime]), cupti);
        }
    }

    #[test]
    fn a_copy_in_the_process_comes_before_all_others() {
        let bundled = "py/torch/lib/libcupti-ae79a72e.so.12";
        assert_eq!(best(&[TOOLKIT, "lib/libcupti.so.12"], &["lib/libcudart.so.12", bundled]), bundled);
    }

    #[test]
    fn of_several_the_runtimes_major_version_wins() {
        let files = ["lib/libcupti.so.11.8", "lib/libcupti.so.12", "lib/libcupti.so.13"];
        assert_eq!(best(&files, &["lib/libcudart.so.12"]), "lib/libcupti.so.12");
        assert_eq!(best(&[], &["lib/libcudart.so.12"]), "libcupti.so.12");
    }

    #[test]
    fn a_static_runtime_gets_the_toolkits_copy() {
        assert_eq!(best(&[TOOLKIT], &["lib/libc.so.6"]), TOOLKIT);
    }
}
