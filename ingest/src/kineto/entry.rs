//! One item of `traceEvents`, as slices of the buffer.

use std::ops::{Index, IndexMut};

use super::json;

/// The values of an event and of its `args` that are of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Phase,
    Category,
    Name,
    Pid,
    Tid,
    Start,
    Duration,
    /// The name that a metadata event gives.
    Label,
    Device,
    Stream,
    Correlation,
    Bytes,
    Grid,
    Block,
    Registers,
    SharedMemory,
    Graph,
    Collective,
    ElementsIn,
    ElementsOut,
    Datatype,
    Group,
    GroupRanks,
    GroupSize,
    Peer,
    AwaitedStream,
    /// That of the `cudaEventRecord` behind a wait.
    RecordCorrelation,
    /// Takes all the rest.
    Unused,
}

impl Field {
    pub fn of_event(key: &[u8]) -> Field {
        match key {
            b"ph" => Field::Phase,
            b"cat" => Field::Category,
            b"name" => Field::Name,
            b"pid" => Field::Pid,
            b"tid" => Field::Tid,
            b"ts" => Field::Start,
            b"dur" => Field::Duration,
            _ => Field::Unused,
        }
    }

    pub fn of_argument(key: &[u8]) -> Field {
        match key {
            b"name" => Field::Label,
            b"device" | b"inDevice" => Field::Device,
            b"stream" => Field::Stream,
            b"correlation" => Field::Correlation,
            b"bytes" => Field::Bytes,
            b"grid" => Field::Grid,
            b"block" => Field::Block,
            b"registers per thread" => Field::Registers,
            b"shared memory" => Field::SharedMemory,
            b"graph id" => Field::Graph,
            b"Collective name" => Field::Collective,
            b"In msg nelems" => Field::ElementsIn,
            b"Out msg nelems" => Field::ElementsOut,
            b"dtype" => Field::Datatype,
            b"Process Group Name" => Field::Group,
            b"Process Group Ranks" => Field::GroupRanks,
            b"Group size" => Field::GroupSize,
            b"Src Rank" | b"Dst Rank" => Field::Peer,
            b"wait_on_stream" => Field::AwaitedStream,
            b"wait_on_cuda_event_record_corr_id" => Field::RecordCorrelation,
            _ => Field::Unused,
        }
    }
}

/// A field that it lacks is empty.
#[derive(Debug, PartialEq)]
pub struct Entry<'a>([&'a [u8]; Field::Unused as usize + 1]);

impl Default for Entry<'_> {
    #[inline(always)]
    fn default() -> Self {
        Entry([&[]; _])
    }
}

impl<'a> Index<Field> for Entry<'a> {
    type Output = &'a [u8];

    #[inline]
    fn index(&self, field: Field) -> &&'a [u8] {
        &self.0[field as usize]
    }
}

impl<'a> IndexMut<Field> for Entry<'a> {
    #[inline]
    fn index_mut(&mut self, field: Field) -> &mut &'a [u8] {
        &mut self.0[field as usize]
    }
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

impl Entry<'_> {
    /// `None` for arrows, memory samples, the profiler's own work, and the copies of the host's
    /// annotations and waits that it draws on the streams.
    #[inline]
    pub fn class(&self) -> Option<Class> {
        match (self[Field::Phase] == b"X").then_some(self[Field::Category])? {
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

    /// Whether it says which event a stream waits for, as with `enable_cuda_sync_events`.
    pub fn is_stream_wait(&self) -> bool {
        self[Field::Category] == b"cuda_sync" && self[Field::Name] == b"Stream Wait Event"
    }

    /// Its start and end in nanoseconds. `None` also for the zeros of work that CUPTI could not time.
    #[inline]
    pub fn times(&self) -> Option<(i64, i64)> {
        let start = json::nanoseconds(self[Field::Start])?;
        Some((start, start.checked_add(json::nanoseconds(self[Field::Duration])?)?))
            .filter(|&it| it != (0, 0))
    }

    #[inline]
    pub fn number<T: TryFrom<i64>>(&self, field: Field) -> Option<T> {
        json::integer(self[field])?.try_into().ok()
    }

    /// A pid, thread or stream, which may be written as `7`, `"7"` or `"stream 7"`. A thread that the
    /// profiler does not know goes by the low half of its address, which may be negative.
    #[inline]
    pub fn identifier(&self, field: Field) -> Option<u32> {
        let last_word = || json::integer(self[field].rsplit(|&byte| byte == b' ').next()?);
        json::integer(self[field]).or_else(last_word).map(|it| it as u32)
    }
}
