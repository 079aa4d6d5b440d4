//! The names of code that a process makes while it runs, from `/tmp/perf-PID.map`. CPython 3.12 and
//! later write a line there for each Python function if `PYTHONPERFSUPPORT` is 1.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use super::container;

#[derive(Default)]
pub struct PerfMap {
    file: Option<BufReader<File>>,
    /// A line that is not complete yet.
    line: Vec<u8>,
    /// By start: the end and the name.
    functions: BTreeMap<u64, (u64, String)>,
}

impl PerfMap {
    pub fn name(&mut self, pid: u32, address: u64) -> Option<&str> {
        if self.known(address).is_none() {
            self.read_on(pid);
        }
        self.known(address)
    }

    fn known(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    fn read_on(&mut self, pid: u32) {
        if self.file.is_none() {
            let name = format!("/tmp/perf-{}.map", container::own_id(pid, pid).unwrap_or(pid));
            self.file = open_own(&format!("/proc/{pid}/root{name}")).or_else(|| open_own(&name));
        }
        let Some(file) = &mut self.file else { return };
        while file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let text = String::from_utf8_lossy(&self.line);
            let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
            if let &[start, size, name] = &text.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..]
                && let Some((start, size)) = hex(start).zip(hex(size))
            {
                self.functions.insert(start, (start.saturating_add(size), name.into()));
            }
            self.line.clear();
        }
    }
}

/// Anyone can put anything into /tmp.
fn open_own(path: &str) -> Option<BufReader<File>> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let status = file.metadata().ok()?;
    // SAFETY: always succeeds.
    (status.is_file() && status.uid() == unsafe { libc::geteuid() }).then(|| BufReader::new(file))
}
