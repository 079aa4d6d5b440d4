//! Turns a trace's entries into events.

use anyhow::Result;
use rankscope_trace::{Event, Kind, NodeTime, StringId, Track, WallAnchor};
use rustc_hash::FxHashMap;

use super::collective::{Call, Groups};
use super::entry::{Class, Entry, identifier};
use super::header::Header;
use super::json::{self, Cursor};
use crate::import::details::{Details, Launch, MEMORY_KINDS, OPERATOR};
use crate::import::recording::Recording;
use crate::import::spelling;

/// A time below this, which is four years, does not count from the Unix epoch.
const RELATIVE_NS: i64 = 1 << 57;

pub struct Converter<'a> {
    header: &'a Header,
    world_size: u32,
    out: &'a mut Recording,
    /// For each class, what follows from a name as it is written.
    names: [FxHashMap<Box<[u8]>, Named>; Class::COUNT],
    groups: Groups,
    /// What is added to each time, which the first one decides.
    shift_ns: Option<i64>,
}

#[derive(Clone, Copy)]
struct Named {
    name: StringId,
    details: StringId,
    /// Other kernels inherit the arguments of a collective, such as the copies around it.
    is_nccl: bool,
}

impl<'a> Converter<'a> {
    pub fn new(header: &'a Header, world_size: u32, out: &'a mut Recording) -> Converter<'a> {
        let (names, groups) = Default::default();
        Converter { header, world_size, out, names, groups, shift_ns: None }
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let Some(class) = entry.class() else {
            if entry.name == b"process_name" && self.out.window.command.is_none() {
                self.out.window.command =
                    entry.argument(b"name").map(|it| json::text(it).chars().take(255).collect());
            }
            return Ok(());
        };
        let named = self.named(class, entry.name);
        let (start, end) = self.times(entry).unwrap_or_default();
        let mut event = Event { name: named.name, start, end, details: named.details, ..Event::default() };
        if class.is_on_gpu() {
            return self.add_work(class, named, entry, event);
        }
        if self.out.window.pid.is_none() {
            self.out.window.pid = identifier(entry.pid);
        }
        let kind = if class == Class::Call { Kind::CudaApi } else { Kind::Range };
        if class == Class::Call {
            event.correlation = entry.argument(b"correlation").and_then(unsigned).unwrap_or(0);
        }
        self.out.add(Track::on_thread(kind, identifier(entry.tid).unwrap_or(0)), event)
    }

    /// Ties the times to the wall clock, by a base that may have come after the events.
    pub fn finish(self, base_ns: Option<i64>) {
        if let Some(shift_ns) = self.shift_ns.filter(|&it| it != 0) {
            let wall_ns = base_ns.unwrap_or(0).clamp(0, 1 << 61);
            self.out.window.wall = WallAnchor { raw: NodeTime(shift_ns), wall_ns };
        }
    }

    #[inline]
    fn times(&mut self, entry: &Entry) -> Option<(NodeTime, NodeTime)> {
        // CUPTI gives these times to work that it could not time.
        let (start, end) = entry.times().filter(|&times| times != (0, 0))?;
        let base_ns = self.header.base_ns.filter(|&base| (RELATIVE_NS..1 << 61).contains(&base));
        // A relative time may be negative, which a node's is not.
        let first = || if start < RELATIVE_NS { base_ns.unwrap_or(RELATIVE_NS) } else { 0 };
        let shift_ns = *self.shift_ns.get_or_insert_with(first);
        Some((NodeTime(start.checked_add(shift_ns)?), NodeTime(end.checked_add(shift_ns)?)))
    }

    fn add_work(
        &mut self,
        class: Class,
        named: Named,
        entry: &Entry,
        mut event: Event<NodeTime>,
    ) -> Result<()> {
        let (mut device, mut stream, mut launch, mut call) = (None, None, Launch::default(), Call::default());
        for (key, value) in entry.arguments() {
            match key {
                b"device" | b"inDevice" => device = identifier(value),
                b"stream" => stream = identifier(value),
                b"correlation" => event.correlation = unsigned(value).unwrap_or(0),
                b"bytes" if class != Class::Kernel => event.bytes = unsigned(value),
                b"grid" => launch.grid = dimensions(value),
                b"block" => launch.block = dimensions(value),
                b"registers per thread" => launch.registers = unsigned(value),
                // Kineto gives only the sum of the two kinds, which is also all that occupancy depends on.
                b"shared memory" => {
                    launch.static_shared_bytes = unsigned(value);
                    launch.dynamic_shared_bytes = launch.static_shared_bytes.and(Some(0));
                }
                b"graph id" => launch.graph = unsigned(value).filter(|&graph| graph != 0),
                _ if named.is_nccl => call.learn(key, value),
                _ => {}
            }
        }
        if named.is_nccl {
            let job = (self.header, self.world_size);
            let known = self.groups.operation(&call, &json::text(entry.name), job, self.out)?;
            launch.nccl = known.map(|(name, _)| name);
            event.operations.extend(known.map(|(_, operation)| operation));
        }
        let kind = match class {
            Class::Copy => Kind::Memcpy,
            Class::Fill => Kind::Memset,
            _ => Kind::Kernel,
        };
        if kind == Kind::Kernel {
            event.details = self.out.details(Details::Kernel(launch));
        }
        let device = device.or_else(|| identifier(entry.pid)).unwrap_or(0);
        let stream = stream.or_else(|| identifier(entry.tid)).unwrap_or(0);
        self.out.add(Track::on_stream(kind, device, stream), event)
    }

    #[inline]
    fn named(&mut self, class: Class, raw: &[u8]) -> Named {
        self.names[class as usize].get(raw).copied().unwrap_or_else(|| {
            let named = self.spell(class, &json::text(raw));
            if self.out.may_keep(raw.len()) {
                self.names[class as usize].insert(raw.into(), named);
            }
            named
        })
    }

    #[cold]
    fn spell(&mut self, class: Class, text: &str) -> Named {
        let out = &mut *self.out;
        let (name, details) = match class {
            Class::Kernel => (spelling::kernel(text), StringId(0)),
            Class::Fill => ("Memset".into(), StringId(0)),
            Class::Copy => {
                let (name, route) = copy(text);
                (name.into(), route.map_or(StringId(0), |route| out.details(route)))
            }
            Class::PythonFunction => (text.into(), out.json(r#"{"domain":"python"}"#)),
            _ if is_operator(class, text) => (text.into(), out.json(OPERATOR)),
            _ => (text.into(), StringId(0)),
        };
        let is_nccl =
            class == Class::Kernel && ["nccl", "rccl", "msccl"].iter().any(|it| name.starts_with(it));
        Named { name: out.name(&name), details, is_nccl }
    }
}

fn is_operator(class: Class, name: &str) -> bool {
    let is_collective = name.starts_with("nccl:") || name.starts_with("gloo:");
    match class {
        // PyTorch's own annotations are like `ProfilerStep#3` and `Optimizer.step#SGD.step`.
        Class::Operator => !name.contains('#'),
        Class::OperatorOrAnnotation => is_collective || name.contains("::") || name.contains("Backward"),
        Class::Annotation => is_collective,
        _ => false,
    }
}

/// Splits `Memcpy HtoD (Pinned -> Device)`. Older ROCm has only names such as `CopyHostToDevice`.
fn copy(text: &str) -> (&str, Option<Details>) {
    let (name, memories) = text.split_once(" (").unwrap_or((text, ""));
    let name = match name {
        "CopyHostToDevice" => "Memcpy HtoD",
        "CopyDeviceToHost" => "Memcpy DtoH",
        "CopyDeviceToDevice" => "Memcpy DtoD",
        other => other,
    };
    let kind = |word: &str| {
        MEMORY_KINDS.iter().position(|kind| kind.eq_ignore_ascii_case(&word.replace(' ', "_"))).unwrap_or(0)
    };
    let route = |(from, to)| Details::Copy { source: kind(from), destination: kind(to), peers: None };
    (name, memories.trim_end_matches(')').split_once(" -> ").map(route))
}

#[inline]
fn unsigned<T: TryFrom<i64>>(raw: &[u8]) -> Option<T> {
    json::integer(raw)?.try_into().ok()
}

fn dimensions(raw: &[u8]) -> Option<[u32; 3]> {
    let mut cursor = Cursor::new(raw.strip_prefix(b"[")?);
    let mut next = || cursor.has_next(b']').ok()?.then(|| unsigned(cursor.value().ok()?))?;
    Some([next()?, next()?, next()?])
}
