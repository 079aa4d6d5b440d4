//! The files of `/proc` and `/sys`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// They state no size, so `fs::read` would take most of them in eight calls.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}
