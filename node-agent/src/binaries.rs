//! The executables and libraries that this process has opened, each once for all ranks.
//!
//! The sampler opens a file while its rank runs. So the agent can still name its functions after it has
//! been rebuilt or deleted, or where it lay in a container.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rankscope_symbols::{Binary, Elf};

/// The kernel's code for reading clocks, which is the same in every process.
pub const VDSO: &str = "[vdso]";

struct Opened {
    elf: Arc<Elf>,
    build: String,
    binary: OnceLock<Arc<Binary>>,
}

/// A file's device, inode and time of change.
type Identity = (u64, u64, i64, i64);

static OPENED: Mutex<BTreeMap<(String, Identity), Arc<Opened>>> = Mutex::new(BTreeMap::new());

/// A file that a process has mapped: its name, and its content and build if it can be read.
pub fn open_mapped(pid: u32, path: &str) -> (String, Option<(Arc<Elf>, String)>) {
    let name = path.trim_end_matches(" (deleted)");
    let program = format!("/proc/{pid}/exe");
    let link =
        fs::read_link(&program).map(|link| link.to_string_lossy().trim_end_matches(" (deleted)") == name);
    let places = [
        link.unwrap_or(false).then_some(program),
        Some(format!("/proc/{pid}/root{path}")),
        Some(path.into()),
    ];
    let opened = places.into_iter().flatten().find_map(|place| open(name, &place));
    (name.into(), opened.map(|it| (it.elf.clone(), it.build.clone())))
}

/// The given build of a file, or else whichever is known. The error says what is wrong with it.
pub fn find(path: &str, build: Option<&str>) -> Result<Arc<Binary>, &'static str> {
    let is_wanted = |opened: &Arc<Opened>| build.is_none_or(|build| build == opened.build);
    let all = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    let known = all.iter().filter(|((name, _), _)| name == path).map(|(_, it)| it.clone()).find(is_wanted);
    drop(all);
    let opened = known.or_else(|| open(path, path)).ok_or("could not be read")?;
    if !is_wanted(&opened) {
        return Err("was replaced before its names were read");
    }
    Ok(opened.binary.get_or_init(|| Arc::new(Binary::new(Path::new(path), opened.elf.clone()))).clone())
}

fn open(name: &str, place: &str) -> Option<Arc<Opened>> {
    let file = if name == VDSO { None } else { Some(fs::metadata(place).ok()?) };
    let identity = |it: &Metadata| (it.dev(), it.ino(), it.mtime(), it.mtime_nsec());
    let key = (name.to_owned(), file.as_ref().map(identity).unwrap_or_default());
    let mut all = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = all.get(&key) {
        return Some(known.clone());
    }
    let elf = if file.is_some() { Elf::open(Path::new(place)) } else { Elf::from_image(own_vdso()?) }.ok()?;
    let build = match (elf.build_id(), &file) {
        ([], Some(file)) => format!("{} bytes at {}", file.len(), file.mtime()),
        (id, _) => id.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    Some(
        all.entry(key)
            .or_insert(Arc::new(Opened { elf: Arc::new(elf), build, binary: OnceLock::new() }))
            .clone(),
    )
}

fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let (start, end) = maps.lines().find(|line| line.ends_with(VDSO))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut image = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some(image)
}
