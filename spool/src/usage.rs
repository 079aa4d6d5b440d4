//! The kernel's counts of a process's memory, and of what it reads and writes.
//!
//! The second count takes in sockets, and all that MPI reads while it starts. So a process keeps a tally of such
//! transfers in its spool, and whoever reads the kernel's count takes that off.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// Bytes read, bytes written, calls that read and calls that write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfers(pub [u64; 4]);

impl Transfers {
    /// Those of the process or thread with this folder in `/proc`. A process's take in the children that it has waited for.
    pub fn of(folder: &str) -> Option<Transfers> {
        let text = std::fs::read_to_string(format!("/proc/{folder}/io")).ok()?;
        let [read, written, reads, writes] =
            ["rchar", "wchar", "syscr", "syscw"].map(|name| number(&text, name));
        Some(Transfers([read?, written?, reads?, writes?]))
    }
}

impl Add for Transfers {
    type Output = Transfers;

    fn add(self, other: Transfers) -> Transfers {
        Transfers(std::array::from_fn(|at| self.0[at].saturating_add(other.0[at])))
    }
}

impl Sub for Transfers {
    type Output = Transfers;

    fn sub(self, other: Transfers) -> Transfers {
        Transfers(std::array::from_fn(|at| self.0[at].saturating_sub(other.0[at])))
    }
}

/// A value in one of the kernel's files of lines such as `VmHWM:  4 kB` and `anon 4096`. A size is in bytes.
pub fn number(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', ' ']))?.trim();
    match rest.strip_suffix(" kB") {
        Some(size) => size.parse::<u64>().ok()?.checked_mul(1024),
        None => rest.parse().ok(),
    }
}

/// The text of `status` in a folder of `/proc`. The name in it may be any bytes.
pub fn status(folder: &str) -> Option<String> {
    std::fs::read(format!("/proc/{folder}/status")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_matched_whole() {
        let text = "anon_thp 7\nanon 4096\nVmHWM:\t    12 kB\n";
        assert_eq!(["anon", "VmHWM", "Vm"].map(|name| number(text, name)), [Some(4096), Some(12288), None]);
    }
}
