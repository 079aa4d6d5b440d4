//! A process's memory.

use std::io;

const PAGE_BYTES: usize = 4096;
const MOST_PAGES: usize = 64;

/// Where the interpreter's data is.
pub trait Memory {
    /// `None` if any of it cannot be read.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()>;

    /// So many bytes.
    fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// A pointer or a size in a struct.
    fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.bytes(object.checked_add(offset)?).map(u64::from_ne_bytes)
    }

    /// An `int` in a struct.
    fn int(&mut self, object: u64, offset: u64) -> Option<i32> {
        self.bytes(object.checked_add(offset)?).map(i32::from_ne_bytes)
    }
}

/// Read through the kernel, so that a wrong address is an error. Each page stays as it was first read.
#[derive(Default)]
pub struct Remote {
    pid: u32,
    starts: Vec<u64>,
    /// As many as there have ever been starts.
    pages: Vec<[u8; PAGE_BYTES]>,
    /// Whether the kernel has said that this process may not read that one.
    pub is_forbidden: bool,
}

impl Remote {
    /// Forgets all that was read, and turns to a process.
    pub fn of(&mut self, pid: u32) -> &mut Remote {
        self.starts.clear();
        (self.pid, self.is_forbidden) = (pid, false);
        self
    }

    fn page(&mut self, start: u64) -> Option<&[u8; PAGE_BYTES]> {
        if let Some(known) = self.starts.iter().rposition(|&it| it == start) {
            return Some(&self.pages[known]);
        }
        if self.starts.len() == MOST_PAGES {
            self.starts.clear();
        }
        if self.pages.len() == self.starts.len() {
            self.pages.push([0; PAGE_BYTES]);
        }
        let page = &mut self.pages[self.starts.len()];
        let ours = libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: PAGE_BYTES };
        let theirs = libc::iovec { iov_base: start as *mut _, iov_len: PAGE_BYTES };
        // SAFETY: only `page` is written to.
        if unsafe { libc::process_vm_readv(self.pid as libc::pid_t, &ours, 1, &theirs, 1, 0) } < 0 {
            self.is_forbidden |= io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied;
            return None;
        }
        self.starts.push(start);
        Some(page)
    }
}

impl Memory for Remote {
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let within = address as usize % PAGE_BYTES;
            let part = into.split_off_mut(..into.len().min(PAGE_BYTES - within))?;
            part.copy_from_slice(&self.page(address - within as u64)?[within..][..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_may_span_pages_and_a_wild_one_fails() {
        let data: Vec<u8> = (0..3 * PAGE_BYTES).map(|at| (at % 251) as u8).collect();
        let (mut remote, mut copy) = (Remote::default(), vec![0; data.len()]);
        let memory = remote.of(std::process::id());
        assert_eq!(memory.read(data.as_ptr() as u64, &mut copy), Some(()));
        assert_eq!(copy, data);
        assert_eq!([8, u64::MAX - 3].map(|address| memory.word(address, 0)), [None; 2]);
        assert!(!memory.is_forbidden);
    }
}
