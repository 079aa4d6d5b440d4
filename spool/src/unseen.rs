//! Why the probe is not in a program. Whoever starts the program leaves a note in the run directory.
//!
//! That may be a child of `vfork`, so looking and noting allocate nothing.

use std::ffi::CStr;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use crate::mapping::check_file_size;
use crate::stack_text::StackText;

const FOLDER: &str = "unseen";
/// A step ran to its end, and its nodes were to say whether they can load the probe.
const STEP: &str = "step";
/// How a node's answer begins its name. `slurm/task-prolog.sh` writes it.
const NODE: &str = "node@";
const INTERPRETER: u64 = 3;
/// The minor release.
const OLDEST_GLIBC: u32 = 28;

/// A path, of any length that is met in practice.
pub type PathText = StackText<1024>;

/// What keeps the probe out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The environment lacks rankscope's variables.
    Cleared,
    /// The probe's file cannot be read from there.
    OutOfReach,
    /// The program needs no loader.
    Static,
    /// The loader ignores `LD_PRELOAD` for it.
    Setuid,
    /// It has another C library.
    Musl,
    /// It brings a glibc of its own, in which the probe would not load.
    OldGlibc,
    /// It is a 32-bit program.
    Narrow,
}

impl Obstacle {
    const ALL: [Obstacle; 7] = [
        Self::Cleared,
        Self::OutOfReach,
        Self::Static,
        Self::Setuid,
        Self::Musl,
        Self::OldGlibc,
        Self::Narrow,
    ];

    /// The one that lies in a program's own file. `folders` is the value of `PATH`.
    pub fn in_program(name: &CStr, folders: Option<&CStr>) -> Option<Obstacle> {
        let file = open(find_program(name, folders)?.get()?, libc::O_RDONLY)?;
        let number = |offset: u64, length: usize| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes[..length], offset).ok().map(|()| u64::from_le_bytes(bytes))
        };
        match &number(0, 5)?.to_le_bytes()[..5] {
            b"\x7fELF\x01" => return Some(Obstacle::Narrow),
            b"\x7fELF\x02" if changes_user(&file) => return Some(Obstacle::Setuid),
            b"\x7fELF\x02" => {}
            _ => return None,
        }
        let (first, count) = (number(32, 8)?, number(56, 2)?);
        let mut segments = (0..count).map(|index| first.saturating_add(56 * index));
        let Some(loader) = segments.find(|&it| number(it, 4) == Some(INTERPRETER)) else {
            return Some(Obstacle::Static);
        };
        let mut path = [0; 256];
        let path = path.get_mut(..number(loader + 32, 8)? as usize)?;
        file.read_exact_at(path, number(loader + 8, 8)?).ok()?;
        Obstacle::in_loader(CStr::from_bytes_until_nul(path).ok()?)
    }

    /// Up to release 2.33, glibc's loader is a link to a file that is named for the release.
    fn in_loader(path: &CStr) -> Option<Obstacle> {
        let mut target = [0; 256];
        // SAFETY: the path is a string, and the kernel writes no more than there is room for.
        let length = unsafe { libc::readlink(path.as_ptr(), target.as_mut_ptr().cast(), target.len()) };
        let target = usize::try_from(length).map_or(path.to_bytes(), |length| &target[..length]);
        let [name, real_name] = [path.to_bytes(), target].map(|it| it.rsplit(|&byte| byte == b'/').next());
        if name?.starts_with(b"ld-musl") {
            return Some(Obstacle::Musl);
        }
        let release = str::from_utf8(real_name?).ok()?.strip_prefix("ld-2.")?.split('.').next()?;
        (release.parse::<u32>().ok()? < OLDEST_GLIBC).then_some(Obstacle::OldGlibc)
    }

    fn explain(self, program: &str) -> String {
        let what = match self {
            Obstacle::Cleared => "was started with a cleared environment, as by `env -i`",
            Obstacle::OutOfReach => "was started where the probe's file cannot be read, as in a container",
            Obstacle::Static => "is linked statically",
            Obstacle::Setuid => "is a set-user-ID or set-group-ID program",
            Obstacle::Musl => "uses musl and not glibc",
            Obstacle::OldGlibc => "uses a glibc older than 2.28",
            Obstacle::Narrow => "is a 32-bit program",
        };
        format!("`{program:.200}` {what}, so the probe was not in it")
    }
}

/// The file that `execvp` would run.
pub fn find_program(name: &CStr, folders: Option<&CStr>) -> Option<PathText> {
    let has_folder = name.to_bytes().contains(&b'/');
    let folders = folders.filter(|_| !has_folder).unwrap_or_default().to_bytes().split(|&byte| byte == b':');
    folders.into_iter().find_map(|folder| {
        let mut path = PathText::new();
        path.push(&[folder, if folder.is_empty() { b"" } else { b"/" }, name.to_bytes()]);
        let mut status = std::mem::MaybeUninit::<libc::stat64>::uninit();
        // SAFETY: the path is a string, and `status` is read only if the call has filled it.
        let mode = unsafe {
            (libc::stat64(path.get()?.as_ptr(), status.as_mut_ptr()) == 0)
                .then(|| status.assume_init().st_mode)?
        };
        (mode & libc::S_IFMT == libc::S_IFREG && mode & 0o111 != 0).then_some(path)
    })
}

fn changes_user(file: &File) -> bool {
    // SAFETY: these always succeed.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    file.metadata().is_ok_and(|it| {
        it.mode() & libc::S_ISUID != 0 && it.uid() != user
            || it.mode() & libc::S_ISGID != 0 && it.gid() != group
    })
}

fn open(path: &CStr, flags: i32) -> Option<File> {
    // SAFETY: the path is a string, and nobody else has the new descriptor.
    unsafe {
        let descriptor = libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, 0o666);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

/// Keeps the first obstacle of each kind that a rank meets. `launch` tells one step's from another's.
pub fn note(
    run_dir: &[u8],
    rank: Option<u32>,
    launch: &[u8],
    obstacle: Obstacle,
    program: &[u8],
) -> Option<()> {
    check_file_size(program.len() as u64).ok()?;
    let mut path = PathText::new();
    path.push(&[run_dir, b"/", FOLDER.as_bytes()]);
    // SAFETY: the path is a string.
    unsafe { libc::mkdir(path.get()?.as_ptr(), 0o777) };
    let launch = launch.iter().fold(0u32, |sum, &byte| sum.wrapping_mul(131).wrapping_add(byte.into()));
    write!(path, "/{obstacle:?}.{}.{launch:x}", rank.map_or(-1, i64::from)).ok()?;
    open(path.get()?, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL)?.write_all(program).ok()
}

/// Notes that `srun` has run its tasks.
pub fn note_step(run_dir: &Path) {
    let _ = fs::create_dir(run_dir.join(FOLDER));
    let _ = File::create_new(run_dir.join(FOLDER).join(STEP));
}

/// A reason why a rank may be missing, or show no calls.
pub struct Note {
    /// `None` if it holds for any.
    pub rank: Option<u32>,
    /// When it was found; `None` if it holds for the whole run.
    pub time: Option<SystemTime>,
    /// A sentence for the report.
    pub reason: String,
}

/// All of a run's notes.
pub fn read(run_dir: &Path) -> Vec<Note> {
    let entries = fs::read_dir(run_dir.join(FOLDER)).into_iter().flatten().flatten();
    let file = |it: fs::DirEntry| {
        let content = String::from_utf8_lossy(&fs::read(it.path()).ok()?).into_owned();
        Some((it.file_name().into_string().ok()?, content, it.metadata().ok()?.modified().ok()))
    };
    let mut files: Vec<_> = entries.filter_map(file).collect();
    files.sort();
    let of_program = |(name, program, time): &(String, String, _)| {
        let mut parts = name.split('.');
        let (kind, rank) = (parts.next()?, parts.next()?.parse().ok());
        let obstacle = Obstacle::ALL.into_iter().find(|it| format!("{it:?}") == kind)?;
        Some(Note { rank, time: *time, reason: obstacle.explain(program) })
    };
    let answers =
        files.iter().filter_map(|(name, content, _)| Some((name.strip_prefix(NODE)?, content.as_str())));
    let of_nodes = about_nodes(&answers.collect::<Vec<_>>(), files.iter().any(|(name, ..)| name == STEP));
    files
        .iter()
        .filter_map(of_program)
        .chain(of_nodes.map(|reason| Note { rank: None, time: None, reason }))
        .collect()
}

/// Each answer has the number of a step's nodes, their list, and what the loader said against the probe.
fn about_nodes(answers: &[(&str, &str)], has_step: bool) -> Option<String> {
    const CURE: &str = "Choose one that all nodes share, and mount it in any container";
    let line =
        |answer: &str, number| answer.lines().nth(number).filter(|it| !it.is_empty()).map(String::from);
    if let Some((node, complaint)) = answers.iter().find_map(|&(node, answer)| Some((node, line(answer, 2)?)))
    {
        return Some(format!("the probe cannot be loaded on {node}: {complaint:.300}"));
    }
    let steps =
        answers.iter().filter_map(|(_, it)| Some((line(it, 0)?.parse::<usize>().ok()?, line(it, 1)?)));
    match steps.max() {
        None => (has_step && answers.is_empty())
            .then(|| format!("the nodes or containers of the tasks cannot see the run directory. {CURE}")),
        Some((count, nodes)) => (answers.len() < count).then(|| {
            format!("only {} of the nodes {nodes} can see the run directory. {CURE}", answers.len())
        }),
    }
}
