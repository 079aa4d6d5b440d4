//! One item of `traceEvents`, as slices of the buffer. A field that it lacks is empty.

use super::json::{self, Cursor, Stop};

#[derive(Default)]
pub struct Entry<'a> {
    pub phase: &'a [u8],
    pub category: &'a [u8],
    pub name: &'a [u8],
    pub pid: &'a [u8],
    pub tid: &'a [u8],
    pub start: &'a [u8],
    pub duration: &'a [u8],
    /// Most events' are of no use, so they are left for [`Entry::arguments`].
    arguments: &'a [u8],
}

/// The events that are imported.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Operator,
    /// Until 2022, operators and annotations had one category.
    OperatorOrAnnotation,
    Annotation,
    PythonFunction,
    Call,
    Kernel,
    Copy,
    Fill,
}

impl Class {
    pub const COUNT: usize = Class::Fill as usize + 1;

    pub fn is_on_gpu(self) -> bool {
        matches!(self, Class::Kernel | Class::Copy | Class::Fill)
    }
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn scan(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        cursor.expect(b'{')?;
        while let Some(key) = cursor.next_key()? {
            let value = cursor.value()?;
            match key {
                b"ph" => self.phase = value,
                b"cat" => self.category = value,
                b"name" => self.name = value,
                b"pid" => self.pid = value,
                b"tid" => self.tid = value,
                b"ts" => self.start = value,
                b"dur" => self.duration = value,
                b"args" => self.arguments = value,
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` for arrows, memory samples, the profiler's own work, and the copies of the host's
    /// annotations and waits that it draws on the streams.
    #[inline]
    pub fn class(&self) -> Option<Class> {
        match (self.phase == b"X").then_some(self.category)? {
            b"cpu_op" => Some(Class::Operator),
            b"Operator" => Some(Class::OperatorOrAnnotation),
            b"user_annotation" => Some(Class::Annotation),
            b"python_function" => Some(Class::PythonFunction),
            b"kernel" | b"Kernel" => Some(Class::Kernel),
            b"gpu_memcpy" | b"Memcpy" => Some(Class::Copy),
            b"gpu_memset" | b"Memset" => Some(Class::Fill),
            b"Runtime" => Some(Class::Call),
            other => (other.ends_with(b"_runtime") || other.ends_with(b"_driver")).then_some(Class::Call),
        }
    }

    /// Its start and end in nanoseconds.
    #[inline]
    pub fn times(&self) -> Option<(i64, i64)> {
        let start = json::nanoseconds(self.start)?;
        Some((start, start.checked_add(json::nanoseconds(self.duration)?)?))
    }

    /// The keys and values of its `args`.
    #[inline]
    pub fn arguments(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let mut cursor = Cursor::new(self.arguments.strip_prefix(b"{").unwrap_or_default());
        std::iter::from_fn(move || Some((cursor.next_key().ok()??, cursor.value().ok()?)))
    }

    pub fn argument(&self, wanted: &[u8]) -> Option<&'a [u8]> {
        self.arguments().find(|&(key, _)| key == wanted).map(|(_, value)| value)
    }
}

/// A pid, thread or stream, which may be written as `7`, `"7"` or `"stream 7"`. A thread that the
/// profiler does not know goes by the low half of its address, which may be negative.
#[inline]
pub fn identifier(raw: &[u8]) -> Option<u32> {
    let number = json::integer(raw).or_else(|| json::integer(raw.rsplit(|&byte| byte == b' ').next()?));
    number.map(|it| it as u32)
}
