//! A C string that is put together where nothing may be allocated.

use std::ffi::CStr;

/// Holds fewer than `ROOM` bytes.
pub struct StackText<const ROOM: usize> {
    bytes: [u8; ROOM],
    length: usize,
}

impl<const ROOM: usize> StackText<ROOM> {
    /// An empty one.
    #[allow(clippy::new_without_default, reason = "nothing needs one")]
    pub fn new() -> Self {
        StackText { bytes: [0; ROOM], length: 0 }
    }

    /// Adds to its end.
    pub fn push(&mut self, parts: &[&[u8]]) {
        for part in parts {
            if let Some(place) = self.bytes.get_mut(self.length..self.length + part.len()) {
                place.copy_from_slice(part);
            }
            self.length += part.len();
        }
    }

    /// `None` if it did not all fit.
    pub fn get(&self) -> Option<&CStr> {
        CStr::from_bytes_with_nul(self.bytes.get(..=self.length)?).ok()
    }
}

impl<const ROOM: usize> std::fmt::Write for StackText<ROOM> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.push(&[text.as_bytes()]);
        Ok(())
    }
}
