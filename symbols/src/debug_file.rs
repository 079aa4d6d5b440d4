//! Finds debug information that lies in a file of its own, in the places where GDB looks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Elf;

/// More folders like `/usr/lib/debug`, separated by colons.
const FOLDERS: &str = "RANKSCOPE_DEBUG_DIRS";

/// The debug file of the binary at `path`, by its build id or else by `.gnu_debuglink`.
pub fn find(binary: &Elf, path: &Path) -> Option<(Elf, PathBuf)> {
    by_build_id(binary.build_id()).or_else(|| {
        let (name, checksum) = binary.file()?.gnu_debuglink().ok()??;
        let (name, folder) = (OsStr::from_bytes(name), path.parent()?);
        let mirrors = roots().into_iter().map(|root| root.join(folder.strip_prefix("/").unwrap_or(folder)));
        let belongs = |debug: &Elf| match binary.build_id() {
            [] => crc32fast::hash(debug.bytes()) == checksum,
            id => id == debug.build_id(),
        };
        let places = [folder.into(), folder.join(".debug")].into_iter().chain(mirrors);
        first_of(places.map(|place| place.join(name)).filter(|it| it != path), belongs)
    })
}

/// The file into which `dwz` has moved what several debug files share.
pub fn supplement(debug: &Elf, path: &Path) -> Option<Elf> {
    let (name, id) = debug.file()?.gnu_debugaltlink().ok()??;
    let named = path.canonicalize().ok()?.parent()?.join(OsStr::from_bytes(name));
    Some(first_of([named], |it| it.build_id() == id).or_else(|| by_build_id(id))?.0)
}

fn by_build_id(id: &[u8]) -> Option<(Elf, PathBuf)> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let paths = roots().into_iter().map(|root| root.join(format!(".build-id/{first:02x}/{rest}.debug")));
    first_of(paths, |debug| debug.build_id() == id)
}

fn first_of(
    paths: impl IntoIterator<Item = PathBuf>,
    belongs: impl Fn(&Elf) -> bool,
) -> Option<(Elf, PathBuf)> {
    paths.into_iter().find_map(|path| Some((Elf::open(&path).ok().filter(&belongs)?, path)))
}

fn roots() -> Vec<PathBuf> {
    let given = std::env::var_os(FOLDERS);
    given.iter().flat_map(std::env::split_paths).chain(["/usr/lib/debug".into()]).collect()
}
