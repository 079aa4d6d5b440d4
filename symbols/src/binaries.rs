//! The executables and libraries that this process has opened, each once for all ranks.
//!
//! The sampler opens a file while its rank runs. A small one is copied, so the agent can still name its
//! functions after it has been rebuilt or deleted. A large one is mapped, and let go with the last process
//! that runs it: the job may go on to write into it, or to remove its folder, which NFS would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use crate::{Binary, Elf};

/// The kernel's code for reading clocks, which is the same in every process.
pub const VDSO: &str = "[vdso]";
/// Copies beyond this are let go as mappings are.
const MOST_COPIED_BYTES: u64 = 256 << 20;

/// A file, which stays open while somebody holds this.
pub struct Opened {
    /// Its content.
    pub elf: Arc<Elf>,
    /// What tells this build from a later one at the same path.
    pub build: String,
    binary: OnceLock<Arc<Binary>>,
    /// The file behind a mapping, and what it was then.
    mapped: Option<(File, Identity)>,
}

/// A file's device, inode, size and time of change.
type Identity = (u64, u64, u64, i64, i64);

struct Known {
    build: String,
    opened: Weak<Opened>,
    kept: Option<Arc<Opened>>,
}

type Files = BTreeMap<(String, Identity), Known>;

fn files() -> MutexGuard<'static, Files> {
    static FILES: Mutex<Files> = Mutex::new(BTreeMap::new());
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file that a process has mapped: its name, and its content if it can be read.
pub fn open_mapped(pid: u32, path: &str) -> (String, Option<Arc<Opened>>) {
    let name = path.trim_end_matches(" (deleted)");
    let program = format!("/proc/{pid}/exe");
    let link =
        fs::read_link(&program).map(|link| link.to_string_lossy().trim_end_matches(" (deleted)") == name);
    let places = [
        link.unwrap_or(false).then_some(program),
        Some(format!("/proc/{pid}/root{path}")),
        Some(path.into()),
    ];
    (name.into(), places.into_iter().flatten().find_map(|place| open(name, &place)))
}

/// The given build of a file, or else the only one that is known. It stays open, for the other ranks. The
/// error says what is wrong with it.
pub fn find(path: &str, build: Option<&str>) -> Result<Arc<Binary>, &'static str> {
    const REPLACED: &str = "was replaced before its names were read";
    let all = files();
    let of_path = || all.iter().filter(|((name, _), _)| name == path).map(|(_, known)| known);
    let mut builds: BTreeSet<String> = match build {
        Some(build) => [build.into()].into(),
        None => of_path().map(|it| it.build.clone()).collect(),
    };
    let build = builds.pop_first();
    if !builds.is_empty() {
        return Err(REPLACED);
    }
    let is_wanted =
        |it: &Arc<Opened>| build.as_ref().is_none_or(|build| *build == it.build) && it.is_intact();
    let known = of_path().filter_map(|it| it.opened.upgrade()).find(is_wanted);
    drop(all);
    let opened = known.or_else(|| open(path, path)).ok_or("could not be read")?;
    if !is_wanted(&opened) {
        return Err(REPLACED);
    }
    if let Some(known) = files().values_mut().find(|it| it.opened.as_ptr() == Arc::as_ptr(&opened)) {
        known.kept = Some(opened.clone());
    }
    Ok(opened.binary.get_or_init(|| Arc::new(Binary::new(Path::new(path), opened.elf.clone()))).clone())
}

impl Opened {
    /// Reading a mapping that has been written into gives wrong names, or SIGBUS.
    fn is_intact(&self) -> bool {
        self.mapped
            .as_ref()
            .is_none_or(|(file, then)| file.metadata().is_ok_and(|now| identity(&now) == *then))
    }
}

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

fn open(name: &str, place: &str) -> Option<Arc<Opened>> {
    let file = if name == VDSO { None } else { Some(fs::metadata(place).ok()?) };
    let id = file.as_ref().map(identity).unwrap_or_default();
    let (key, mut all) = ((name.to_owned(), id), files());
    if let Some(opened) = all.get(&key).and_then(|known| known.opened.upgrade()) {
        return Some(opened);
    }
    let elf = if file.is_some() { Elf::open(Path::new(place)) } else { Elf::from_image(own_vdso()?) }.ok()?;
    let build: String = match (elf.build_id(), &file) {
        ([], Some(file)) => format!("{} bytes at {}", file.len(), file.mtime()),
        (id, _) => id.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    let mapped = if elf.is_mapped() { Some((File::open(place).ok()?, id)) } else { None };
    let is_kept = if elf.is_mapped() {
        // One that lies in a container could not be opened again.
        !fs::metadata(name).is_ok_and(|it| identity(&it) == id)
    } else {
        let copies = all.iter().filter(|(_, it)| it.kept.as_ref().is_some_and(|it| it.mapped.is_none()));
        copies.map(|((_, (_, _, bytes, ..)), _)| bytes).sum::<u64>() < MOST_COPIED_BYTES
    };
    let opened =
        Arc::new(Opened { elf: Arc::new(elf), build: build.clone(), binary: OnceLock::new(), mapped });
    all.insert(key, Known { build, opened: Arc::downgrade(&opened), kept: is_kept.then(|| opened.clone()) });
    Some(opened)
}

fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let (start, end) = maps.lines().find(|line| line.ends_with(VDSO))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut image = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a copy of a program that has been padded to a size, as the sampler would.
    fn sampled(folder: &Path, bytes: u64) -> (String, Arc<Opened>) {
        let path = folder.canonicalize().unwrap().join("app");
        fs::write(&path, fs::read("/bin/true").unwrap()).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(bytes).unwrap();
        let (name, opened) = open_mapped(std::process::id(), path.to_str().unwrap());
        (name, opened.unwrap())
    }

    #[test]
    fn a_small_file_keeps_its_content_when_it_is_written_into() {
        let folder = tempfile::tempdir().unwrap();
        let (name, opened) = sampled(folder.path(), 12 << 20);
        let (build, code) = (opened.build.clone(), opened.elf.section(".text").unwrap().1.to_vec());
        drop(opened);
        fs::write(&name, fs::read("/bin/sh").unwrap()).unwrap();
        assert!(*find(&name, Some(&build)).unwrap().elf().section(".text").unwrap().1 == *code);
        open_mapped(std::process::id(), &name);
        assert!(find(&name, None).is_err(), "either build could be meant");
    }

    #[test]
    fn a_large_file_is_let_go_with_its_last_user_and_not_read_once_changed() {
        let folder = tempfile::tempdir().unwrap();
        let (name, opened) = sampled(folder.path(), 64 << 20);
        let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains(&name);
        let build = opened.build.clone();
        assert!(is_mapped());
        drop(opened);
        assert!(!is_mapped());
        assert!(find(&name, Some(&build)).is_ok());
        fs::write(&name, "").unwrap();
        assert!(find(&name, Some(&build)).is_err());
    }
}
