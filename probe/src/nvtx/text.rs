//! The three ways in which a program gives NVTX a name.

use std::ffi::c_char;
use std::mem::offset_of;

use libc::wchar_t;
use rankscope_spool::nvtx::MAX_NAME_BYTES;

use super::kept::{self, Handle, Kept};
use crate::contained;

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: usize,
}

/// A name, which is read only if it is recorded.
#[derive(Clone, Copy)]
pub struct Text(Form);

#[derive(Clone, Copy)]
enum Form {
    Missing,
    Narrow(*const c_char),
    Wide(*const wchar_t),
    Registered(&'static Kept),
}

impl Text {
    /// # Safety
    /// `text` is null, or a string that outlives the result.
    #[inline]
    pub unsafe fn narrow(text: *const c_char) -> Text {
        Text(if text.is_null() { Form::Missing } else { Form::Narrow(text) })
    }

    /// # Safety
    /// As for [`Text::narrow`].
    pub unsafe fn wide(text: *const wchar_t) -> Text {
        Text(if text.is_null() { Form::Missing } else { Form::Wide(text) })
    }

    /// # Safety
    /// `event` is null or valid for the size that it states, and its message outlives the result.
    #[inline]
    pub unsafe fn of(event: *const Attributes) -> Text {
        const _: () =
            assert!(offset_of!(Attributes, message_type) == 32 && offset_of!(Attributes, message) == 40);
        // SAFETY: by the caller's promise. A registered message is a handle that we gave out.
        unsafe {
            if event.is_null() || usize::from((*event).size) < size_of::<Attributes>() {
                return Text(Form::Missing);
            }
            let message = std::ptr::with_exposed_provenance::<Kept>((*event).message);
            match (*event).message_type {
                1 => Text::narrow(message.cast()),
                2 => Text::wide(message.cast()),
                3 => Text(message.as_ref().map_or(Form::Missing, Form::Registered)),
                _ => Text(Form::Missing),
            }
        }
    }

    /// Returns a handle to a copy that is never freed.
    pub fn register(self) -> Handle {
        contained(|| self.read(kept::keep)).flatten().or(Some(&kept::TOO_MANY))
    }

    /// Hands over its first [`MAX_NAME_BYTES`] bytes. A wide one comes as UTF-8.
    #[inline]
    pub fn read<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        match self.0 {
            Form::Missing => take(&[]),
            Form::Registered(kept) => take(kept.bytes()),
            Form::Narrow(text) => {
                // SAFETY: by the promise given when this was made.
                take(unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, MAX_NAME_BYTES)) })
            }
            Form::Wide(text) => {
                let (mut bytes, mut length) = ([0; MAX_NAME_BYTES], 0);
                // SAFETY: likewise, and the reading stops at the final zero.
                let codes = (0..).map(|index| unsafe { *text.add(index) }).take_while(|&code| code != 0);
                for letter in
                    codes.map(|code| char::from_u32(code as _).unwrap_or(char::REPLACEMENT_CHARACTER))
                {
                    if length + letter.len_utf8() > bytes.len() {
                        break;
                    }
                    length += letter.encode_utf8(&mut bytes[length..]).len();
                }
                take(&bytes[..length])
            }
        }
    }
}
