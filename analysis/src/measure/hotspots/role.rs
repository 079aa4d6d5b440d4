//! What a stack means: whether it is work or waiting, and which frame the user can do something about.

use std::cell::RefCell;

use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::mpi_call;
use rankscope_trace::{Frame, StackId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Why a sample is not useful work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// It is inside MPI, NCCL or gloo, or on a thread of a communication library.
    Mpi,
    /// It waits for a GPU.
    Gpu,
    /// It spins at an OpenMP barrier or lock, or between parallel regions.
    OpenMp,
    /// It is rankscope's own work.
    Profiler,
}

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Communication,
    OpenMp,
    GpuDriver,
    Language,
    Files,
    Python,
    Probe,
}

/// Libraries, by their names up to the version. One that ends in `*` stands for all that begin so.
const LIBRARIES: [(Library, &str); 6] = [
    (
        Library::Communication,
        "libmpi libmpi_* libmpich* libmpifort* libmpicxx libopen-pal libopen-rte libpmix \
         libpmi libpmi2 libmca_common_* mca_* libucp libucs libuct libuct_* libucc libfabric libpsm2 libhcoll \
         libnccl libnccl-* librccl librccl-*",
    ),
    (Library::OpenMp, "libgomp libomp libiomp5 libnvomp libcraymp"),
    (Library::GpuDriver, "libcuda libcudart libcupti"),
    (
        Library::Language,
        "libc libm libmvec libpthread libdl librt ld ld-linux* ld64 ld-musl* [vdso] libgcc_s \
         libstdc++ libc++ libc++abi libgfortran libquadmath libifcore* libimf libsvml libintlc libirc libnvf libnvc \
         libnvcpumath libpgmath libflang* libffi libjemalloc libtcmalloc* libtbbmalloc*",
    ),
    (
        Library::Files,
        "libhdf5* libnetcdf* libpnetcdf libadios* libcgns libsilo* libexodus* libcfitsio libpng* libjpeg* \
         libz libz-ng libbz2 liblzma libzstd liblz4 libsz libaec libblosc*",
    ),
    (Library::Probe, "librankscope"),
];

/// Whether a stack is waiting, and for what. This walks the stack, so keep the answer for each id.
pub fn waiting(timeline: &Timeline, stack: StackId) -> Option<Wait> {
    wait_of(timeline.frames(stack))
}

/// The frame to show for a stack: the innermost of the user's own code, or else the innermost of all.
/// Application libraries count as the user's. Language runtimes, MPI, OpenMP, the CUDA driver and the
/// Python interpreter do not.
pub fn user_frame(timeline: &Timeline, stack: StackId) -> Option<Frame<'_>> {
    let frames = timeline.frames(stack);
    own_frames(timeline, stack).next().or_else(|| frames.clone().find(|frame| !is_interpreter(frame)))
}

/// The frames of the user's own code, from the innermost outward.
pub fn own_frames(timeline: &Timeline, stack: StackId) -> impl Iterator<Item = Frame<'_>> {
    timeline.frames(stack).filter(is_own)
}

fn wait_of<'a>(frames: impl Iterator<Item = Frame<'a>> + Clone) -> Option<Wait> {
    if frames.clone().any(|frame| is_mpi(&frame)) {
        return Some(Wait::Mpi);
    }
    if frames.clone().any(|frame| is_gpu_wait(frame.function)) {
        return Some(Wait::Gpu);
    }
    if frames.clone().any(|frame| is_in(&frame, Library::Probe)) {
        return Some(Wait::Profiler);
    }
    // The runtime's functions are mostly nameless, and all its time that is not spent in a region's
    // body is spent on getting threads to meet.
    let innermost = frames.clone().find(|frame| !is_in(frame, Library::Language))?;
    is_openmp(&innermost).then_some(Wait::OpenMp)
}

pub(crate) fn is_own(frame: &Frame) -> bool {
    let is_system =
        [Library::Language, Library::GpuDriver, Library::Probe].iter().any(|&it| is_in(frame, it));
    !(is_system || is_glue(frame) || is_mpi(frame) || is_openmp(frame) || is_interpreter(frame))
}

pub(crate) fn is_glue(frame: &Frame) -> bool {
    matches!(frame.function, "_start" | "[plt]")
        || is_standard_template(frame)
        || is_comprehension(frame)
        || frame.function.starts_with("pybind11::")
}

/// Python makes a function of each, which is part of a line of its caller's.
fn is_comprehension(frame: &Frame) -> bool {
    frame.module == Frame::PYTHON && ["<genexpr>", "comp>"].iter().any(|end| frame.function.ends_with(end))
}

pub(crate) fn is_main(frame: &Frame) -> bool {
    matches!(frame.function, "main" | "MAIN__") || frame.function.starts_with("<module ")
}

pub(crate) fn is_language(frame: &Frame) -> bool {
    is_in(frame, Library::Language)
}

/// Those of file formats and of compression.
pub(crate) fn is_file_library(frame: &Frame) -> bool {
    is_in(frame, Library::Files)
}

/// `std::vector::operator[]` says less than the line that it was inlined into.
fn is_standard_template(frame: &Frame) -> bool {
    let is_header = |file: &str| {
        ["/include/c++/", "/lib/gcc/", "/lib/clang/", "/rustc/", "/bits/"].iter().any(|it| file.contains(it))
    };
    frame.inlined && frame.file.is_some_and(is_header)
}

/// CPython's own code, and the import machinery that is frozen into it.
pub(crate) fn is_interpreter(frame: &Frame) -> bool {
    is_in(frame, Library::Python)
        || frame.module == Frame::PYTHON && frame.file.is_some_and(|file| file.starts_with("<frozen "))
}

/// A stack that is cut short may not reach the call, so the libraries count too.
pub(crate) fn is_mpi(frame: &Frame) -> bool {
    is_in(frame, Library::Communication)
        || mpi_call::of_function(frame.function).is_some()
        || ["gloo::", "c10d::ProcessGroupGloo::", "c10d::Work::wait"]
            .iter()
            .any(|it| frame.function.starts_with(it))
}

pub(crate) fn is_openmp(frame: &Frame) -> bool {
    is_in(frame, Library::OpenMp)
        || ["gomp_", "GOMP_", "__kmp"].iter().any(|it| frame.function.starts_with(it))
}

/// The calls that return only when a GPU has caught up. A copy does unless it is asynchronous.
pub(crate) fn is_gpu_wait(function: &str) -> bool {
    GpuCall::of_function(function).is_some_and(|call| call.blocks() || call == GpuCall::Query)
}

fn is_in(frame: &Frame, library: Library) -> bool {
    // There are few modules, and millions of frames to judge.
    thread_local!(static KNOWN: RefCell<FxHashMap<String, Option<Library>>> = RefCell::default());
    let known = KNOWN.with_borrow_mut(|known| match known.get(frame.module) {
        Some(&library) => library,
        None => *known.entry(frame.module.into()).or_insert(library_of(frame.module)),
    });
    known == Some(library)
}

fn library_of(path: &str) -> Option<Library> {
    let file = path.rsplit('/').next()?;
    let rest = file.trim_start_matches("lib").strip_prefix("python");
    if rest.is_some_and(|rest| rest.chars().next().is_none_or(|it| it.is_ascii_digit()))
        || path.contains("/lib-dynload/")
    {
        return Some(Library::Python);
    }
    // Wheels add a hash after a dash, and old glibc its version.
    let name = file.split_once(".so").map(|(name, _)| name).or(file.starts_with('[').then_some(file))?;
    let is_version = |rest: &str| rest.chars().all(|it| it.is_ascii_hexdigit() || it == '.');
    let name = name.rsplit_once('-').filter(|(_, rest)| is_version(rest)).map_or(name, |(name, _)| name);
    let matches = |it: &str| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
    LIBRARIES.iter().find(|(_, names)| names.split(' ').any(matches)).map(|&(library, _)| library)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(stack: &str) -> impl Iterator<Item = Frame<'_>> + Clone {
        stack.split(' ').filter_map(|it| it.split_once('@')).map(|(name, module)| Frame::named(name, module))
    }

    #[test]
    fn waiting_is_told_from_work() {
        for (stack, wait) in [
            ("sched_yield@libc.so.6 x@libopen-pal.so.40 MPI_Wait@libmpi.so.40 main@app", Some(Wait::Mpi)),
            ("x@/lib/openmpi/mca_btl_vader.so", Some(Wait::Mpi)),
            ("sched_yield@libc.so.6 x@libnccl.so.2 start_thread@libc.so.6", Some(Wait::Mpi)),
            ("x@libnccl-net-ofi.so", Some(Wait::Mpi)),
            ("x@librccl.so.1", Some(Wait::Mpi)),
            ("x@libcuda.so.1 cudaStreamSynchronize@app step@app", Some(Wait::Gpu)),
            ("x@libcuda.so.1 cuMemcpyDtoH_v2@libcuda.so.1", Some(Wait::Gpu)),
            ("x@libcuda.so.1 cudaMemcpyAsync@libcudart.so.12 step@app", None),
            ("syscall@libc-2.28.so x@libgomp-a34b3233.so.1 relax@app", Some(Wait::OpenMp)),
            ("sin@libm.so.6 relax@app x@libgomp.so.1", None),
            ("compute@libmpiio_of_mine.so main@mca_model", None),
        ] {
            assert_eq!(wait_of(frames(stack)), wait, "{stack}");
        }
    }

    #[test]
    fn runtimes_are_not_the_users_code_and_application_libraries_are() {
        let own = |stack| frames(stack).find(is_own).map(|it| it.function);
        assert_eq!(own("x@[vdso] clock_gettime@libc.so.6 spin@app"), Some("spin"));
        assert_eq!(own("pow@libm-2.28.so compute@liblammps.so.0 main@lmp"), Some("compute"));
        assert_eq!(
            own("_PyEval_EvalFrameDefault@python3.12 x@libpython3.12.so.1.0 load@[python]"),
            Some("load")
        );
        assert_eq!(own("x@ld-linux-x86-64.so.2 _start@app"), None);
    }
}
