//! The variables by which the probe enters a process.

/// The probe's file.
pub const PROBE: &str = "librankscope.so";
/// The library beside it that starts Slurm's task prolog.
pub const PROLOG_STARTER: &str = "prolog-starter.so";

/// The loader's list.
pub const LD_PRELOAD: &str = "LD_PRELOAD";
/// What stands for the probe in that list. It is a path only once the loader has expanded it.
pub const ENTRY: &str = "RANKSCOPE_PRELOAD";
/// The part of that entry which the loader expands. Without it the entry is a path too.
pub const PLATFORM: &str = "$PLATFORM/";
/// The probe's plain path.
pub const PROBE_PATH: &str = "SLURM_RANKSCOPE_PROBE";
/// Where CUDA and NVTX find their tool.
pub const INJECTIONS: [&str; 2] = ["CUDA_INJECTION64_PATH", crate::settings::NVTX_INJECTION];

fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

/// Whether a list holds the probe, of any run or version.
pub fn has_probe(list: &[u8]) -> bool {
    libraries(list).any(|library| library.ends_with(PROBE.as_bytes()))
}

/// The user's own libraries in a list.
pub fn others(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    libraries(list).filter(|library| !has_probe(library))
}

/// A list's libraries in their order, with `ours` for the probe.
pub fn with_probe_as<'a>(ours: &'a [u8], list: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    libraries(list).map(move |library| if has_probe(library) { ours } else { library })
}

/// `ours`, and then the user's own libraries in `theirs`.
pub fn list(ours: Option<&[u8]>, theirs: &[u8]) -> Vec<u8> {
    ours.into_iter().chain(others(theirs)).collect::<Vec<_>>().join(&b':')
}
