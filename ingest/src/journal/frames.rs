//! Gives addresses their functions, files and lines, as frames of a rank database.

use std::collections::BTreeSet;
use std::sync::Arc;

use rankscope_spool::Module;
use rankscope_symbols::{Binary, Location, binaries};
use rankscope_trace::agent_frames::Code;
use rankscope_trace::{Frame, FrameId, RankWriter, StringId};
use rustc_hash::FxHashMap;

use crate::source_lines::frame_at;

/// The C library and CPython. Nobody can change their lines, which take longer to read than a short job runs.
const RUNTIMES: [&str; 8] =
    ["libc.so", "libc-2", "libm.so", "libm-2", "ld-", "libpthread", "libpython3", "python3"];

/// By path, the build that a rank was seen to run.
pub type Builds = FxHashMap<String, String>;

#[derive(Default)]
pub struct Namer {
    /// By code and address, from the outermost frame inward.
    known: FxHashMap<(usize, u64), Vec<FrameId>>,
    codes: Vec<(Code, Option<Arc<Binary>>)>,
    /// The file and line of the frames that have them.
    pub lines: FxHashMap<FrameId, (String, u32)>,
    /// Which files could not be used, and why.
    pub notes: BTreeSet<String>,
}

impl Namer {
    /// The number by which [`Namer::frames`] knows a code.
    pub fn add(&mut self, code: Code) -> usize {
        let (binary, hint) = match &code {
            Code::File { path, build } => match binaries::find(path, Some(build)) {
                Ok(binary) => (Some(binary), None),
                // Another kernel's is of no interest.
                Err(_) if path == binaries::VDSO => (None, None),
                Err(why) => (None, Some(format!("{path} {why}, so its functions show as offsets"))),
            },
            Code::Unreadable { path } => {
                (None, Some(format!("{path} could not be read, so its functions show as offsets")))
            }
            Code::Generated { .. } | Code::Python { .. } => (None, None),
        };
        self.notes.extend(hint);
        self.codes.push((code, binary));
        self.codes.len() - 1
    }

    /// The builds among the codes.
    pub fn builds(&self) -> Builds {
        let files = self.codes.iter().filter_map(|(code, _)| match code {
            Code::File { path, build } => Some((path.clone(), build.clone())),
            _ => None,
        });
        files.collect()
    }

    /// From the outermost inward.
    pub fn frames(&mut self, writer: &mut RankWriter, code: usize, address: u64) -> &[FrameId] {
        self.known.entry((code, address)).or_insert_with(|| {
            let (module, locations) = match &self.codes[code] {
                (Code::Generated { name }, _) => generated(name),
                (Code::Python { name, file }, _) => (Frame::PYTHON, vec![python(name, file, address as u32)]),
                (Code::File { path, .. }, Some(binary)) => (path.as_str(), locate(binary, path, address)),
                (Code::File { path, .. } | Code::Unreadable { path }, _) => {
                    let function = format!("{}+{address:#x}", file_name(path));
                    (path.as_str(), vec![Location { function, ..Location::default() }])
                }
            };
            let store = |location: &Location| {
                let id = writer.frame(frame_at(location, module));
                self.lines.extend(location.file.clone().zip(location.line).map(|line| (id, line)));
                id
            };
            locations.iter().rev().map(store).collect()
        })
    }
}

/// Names a call site by file and address within it, which is the same on every rank, and finds its line.
pub fn name_site(writer: &mut RankWriter, id: StringId, address: u64, modules: &[Module], builds: &Builds) {
    let Some(module) = modules.iter().rfind(|module| (module.start..module.end).contains(&address)) else {
        return writer.set_string(id, format!("{address:#x}"));
    };
    let address = address.wrapping_sub(module.bias);
    writer.set_string(id, format!("{}+{address:#x}", module.path));
    // The sampler knows a library by the file that its links lead to.
    let path =
        std::fs::canonicalize(&module.path).map_or(module.path.clone(), |it| it.to_string_lossy().into());
    let Ok(binary) = binaries::find(&path, builds.get(&path).map(String::as_str)) else { return };
    let locations = binary.locate(address.wrapping_sub(1));
    // MPI's C++ bindings and Boost.MPI are inlined from headers.
    let is_own = |it: &&Location| {
        !(it.inlined && ["MPI::", "boost::mpi::"].iter().any(|name| it.function.starts_with(name)))
    };
    if let Some(location) = locations.iter().find(is_own) {
        let frame = writer.frame(frame_at(location, &path));
        writer.set_site(id, frame);
    }
}

fn locate(binary: &Binary, path: &str, address: u64) -> Vec<Location> {
    if RUNTIMES.iter().any(|name| file_name(path).starts_with(name)) {
        return vec![binary.function_at(address)];
    }
    binary.locate(address)
}

/// CPython writes `py::Class.method:/path/file.py`.
fn generated(name: &str) -> (&'static str, Vec<Location>) {
    let (module, function) = match name.strip_prefix("py::").and_then(|it| it.split_once(':')) {
        Some((function, file)) => return (Frame::PYTHON, vec![python(function, file, 0)]),
        None if name.is_empty() => ("[generated]", "[generated code]".into()),
        None => ("[generated]", rankscope_symbols::demangle(name)),
    };
    (module, vec![Location { function, named: !name.is_empty(), ..Location::default() }])
}

fn python(function: &str, file: &str, line: u32) -> Location {
    Location {
        // Every file's top level has this name.
        function: if function == "<module>" {
            format!("<module {}>", file_name(file))
        } else {
            function.into()
        },
        file: Some(file.into()).filter(|_| !file.is_empty()),
        line: Some(line).filter(|&line| line > 0),
        named: true,
        inlined: false,
    }
}

/// Names a call site by its line of Python.
pub fn name_python_site(writer: &mut RankWriter, id: StringId, function: &str, file: &str, line: u32) {
    writer.set_string(id, format!("{file}:{line}"));
    let frame = writer.frame(frame_at(&python(function, file, line), Frame::PYTHON));
    writer.set_site(id, frame);
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
