//! Tells from a stack whether a thread is busy with a file.

use rankscope_trace::{Frame, StackId, Timeline, mpi_call};

use crate::measure::hotspots;

/// The system calls, without the prefixes and suffixes of glibc's spellings.
const SYSTEM_CALLS: &str = "read write pread pwrite readv writev preadv pwritev open openat creat close fsync fdatasync \
    sync_file_range msync ftruncate fallocate posix_fallocate lseek stat lstat fstat fstatat statx mkdir unlink rename getdents";
/// How the functions of a language's runtime begin that turn data into text, or buffer it for a file.
const STREAM_FUNCTIONS: &str = "fwrite fread fputs fgets fputc fgetc putc getc puts getline getdelim fflush fopen fclose fseek \
    IO_ [Fortran gfortran_st_ gfortran_transfer_ for_write for_read for_open for_close f90io_ FortranAio std::ostream std::istream \
    std::basic_ostream std::basic_istream std::basic_filebuf std::basic_ofstream std::basic_ifstream std::operator<< std::operator>>";

/// What a thread may do for a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// It is in a language's runtime, which formats or buffers data.
    Text,
    /// It is in a library of file formats or compression.
    Library,
    /// It is in a system call.
    System,
    /// It is in one of MPI's file calls.
    Mpi,
}

impl Layer {
    pub fn is_encoding(self) -> bool {
        self <= Layer::Library
    }
}

#[derive(Clone, Copy)]
pub struct FileStack<'a> {
    /// The innermost.
    pub layer: Layer,
    /// The function that the program called.
    pub entry: Frame<'a>,
    /// The stack of the program's call.
    pub caller: StackId,
    /// The innermost library of file formats or compression, if it is in one.
    pub library: Option<&'a str>,
}

/// `None` if it has nothing to do with files.
pub fn of(timeline: &Timeline, stack: StackId) -> Option<FileStack<'_>> {
    let frames: Vec<Frame> = timeline.frames(stack).collect();
    let is_file_call =
        |frame: &Frame| mpi_call::of_function(frame.function).is_some_and(|name| name.contains("File_"));
    let layer = if frames.iter().any(is_file_call) {
        Layer::Mpi
    } else if hotspots::waiting(timeline, stack).is_some() {
        return None;
    } else if frames.iter().any(is_system_call) {
        Layer::System
    } else if frames.iter().any(hotspots::is_file_library) {
        Layer::Library
    } else {
        Layer::Text
    };
    let is_of_files =
        |it: &Frame| is_file_call(it) || is_system_call(it) || is_stream(it) || hotspots::is_file_library(it);
    let outermost = frames.iter().rposition(is_of_files)?;
    let library = frames.iter().find(|frame| hotspots::is_file_library(frame)).map(Frame::module_name);
    Some(FileStack {
        layer,
        entry: frames[outermost],
        caller: timeline.outer_part(stack, outermost + 1),
        library,
    })
}

fn is_system_call(frame: &Frame) -> bool {
    let name = frame.function.trim_start_matches('_');
    let name = name.strip_prefix("GI___").unwrap_or(name);
    let name =
        name.strip_prefix("libc_").unwrap_or(name).trim_end_matches("_nocancel").trim_end_matches("64");
    hotspots::is_language(frame) && SYSTEM_CALLS.split_whitespace().any(|call| call == name)
}

fn is_stream(frame: &Frame) -> bool {
    let name = frame.function.trim_start_matches('_');
    let is_conversion = ["printf", "scanf", "strtod"].iter().any(|part| name.contains(part));
    hotspots::is_language(frame)
        && (is_conversion || STREAM_FUNCTIONS.split_whitespace().any(|start| name.starts_with(start)))
}
