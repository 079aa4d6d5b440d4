//! Turns a trace's entries into events.

use std::path::Path;

use anyhow::Result;
use rankscope_trace::communicating_kernel::{CommunicatingKernel, Exchange};
use rankscope_trace::details::{Memory, RangeDetails, RangeForm, WorkDetails};
use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::{Event, Kind, NodeTime, StringId, Track, WallAnchor};
use rustc_hash::FxHashMap;

use super::collective::Groups;
use super::entry::{Class, Entry, Field};
use super::gloo::GlooCalls;
use super::grids::Grids;
use super::header::Header;
use super::json;
use crate::import::recording::{RELATIVE_NS, Recording};
use crate::import::spelling;
use crate::import::stream_waits::{HeldCalls, Record};

pub struct Converter<'a> {
    path: &'a Path,
    header: &'a Header,
    world_size: u32,
    out: &'a mut Recording,
    /// For each class, what follows from a name as it is written.
    names: [FxHashMap<Box<[u8]>, Named>; Class::COUNT],
    groups: Groups,
    stream_waits: HeldCalls,
    gloo: GlooCalls,
    /// What is added to a time that counts from a base, since it may be negative and a node's is not.
    shift_ns: i64,
    /// How many more times count from a base than from the Unix epoch.
    relative_lead: i64,
    /// Once the trace has shown to be of AMD's GPUs.
    rocm_grids: Option<Grids>,
}

#[derive(Clone, Copy)]
struct Named {
    name: StringId,
    details: StringId,
    /// For a kernel that communicates.
    exchange: Option<Exchange>,
    is_stream_wait: bool,
}

impl<'a> Converter<'a> {
    pub fn new(path: &'a Path, header: &'a Header, world_size: u32, out: &'a mut Recording) -> Converter<'a> {
        let (names, groups, stream_waits, relative_lead, rocm_grids) = Default::default();
        let shift_ns =
            header.base_ns.filter(|base| (RELATIVE_NS..1 << 61).contains(base)).unwrap_or(RELATIVE_NS);
        out.window.times.is_dense = true;
        Converter {
            path,
            header,
            world_size,
            out,
            names,
            groups,
            stream_waits,
            gloo: GlooCalls::default(),
            shift_ns,
            relative_lead,
            rocm_grids,
        }
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let Some(class) = entry.class() else {
            if entry[Field::Name] == b"process_name" && self.out.window.command.is_none() {
                self.out.window.command = Some(json::text(entry[Field::Label]).chars().take(255).collect());
            }
            return if entry.is_stream_wait() { self.add_stream_wait(entry) } else { Ok(()) };
        };
        let named = self.named(class, entry[Field::Name]);
        if self.rocm_grids.is_none()
            && (self.header.is_rocm || class == Class::Call && entry[Field::Name].starts_with(b"hip"))
        {
            (self.rocm_grids, self.out.window.times.has_queues) = (Some(Grids::survey(self.path)?), true);
        }
        let (start, end) = self.times(entry);
        let mut event = Event { name: named.name, start, end, details: named.details, ..Event::default() };
        if class.is_on_gpu() {
            return self.add_work(class, named, entry, event);
        }
        if self.out.window.pid.is_none() {
            self.out.window.pid = entry.identifier(Field::Pid);
        }
        self.gloo.add(entry);
        let kind = if class == Class::Call { Kind::CudaApi } else { Kind::Range };
        if class == Class::Call {
            event.correlation = entry.number(Field::Correlation).unwrap_or(0);
        }
        let thread = entry.identifier(Field::Tid).unwrap_or(0);
        if named.is_stream_wait {
            return self.stream_waits.add_call(thread, event, self.out);
        }
        self.out.add(Track::on_thread(kind, thread), event)
    }

    fn add_stream_wait(&mut self, entry: &Entry) -> Result<()> {
        let stream = entry.identifier(Field::Stream).or_else(|| entry.identifier(Field::Tid));
        let (Some(stream), Some(correlation)) = (stream, entry.number(Field::Correlation)) else {
            return Ok(());
        };
        // Both are -1 if the record was not seen.
        let record = entry.number(Field::AwaitedStream).zip(entry.number(Field::RecordCorrelation));
        let record = record.map(|(stream, correlation)| Record { stream, correlation });
        self.stream_waits.add_wait(stream, correlation, record, self.out)
    }

    /// Comes after the last entry.
    pub fn add_held_calls(&mut self, whole_header: &Header) -> Result<()> {
        let shift_ns = self.shift_ns;
        let shift = |ns: i64| NodeTime(if ns < RELATIVE_NS { ns + shift_ns } else { ns });
        std::mem::take(&mut self.gloo).finish((self.path, whole_header, self.world_size), shift, self.out)?;
        self.stream_waits.finish(self.out)
    }

    /// Ties the times to the wall clock, by a base that may have come after the events. `missing_from`
    /// is in the file's own time.
    pub fn finish(self, base_ns: Option<i64>, missing_from: Option<i64>) {
        let (shift_ns, window) = (if self.is_relative() { self.shift_ns } else { 0 }, &mut self.out.window);
        window.missing_from = missing_from.map(|ns| NodeTime(ns.saturating_add(shift_ns)));
        if shift_ns != 0 {
            window.wall =
                WallAnchor { raw: NodeTime(shift_ns), wall_ns: base_ns.unwrap_or(0).clamp(0, 1 << 61) };
        }
    }

    /// Whether the times count from a base.
    pub fn is_relative(&self) -> bool {
        self.relative_lead > 0
    }

    /// One that is missing is zero.
    #[inline]
    fn times(&mut self, entry: &Entry) -> (NodeTime, NodeTime) {
        let (start, end) = match entry.times() {
            Some((start, end)) => (start, Some(end)),
            None => match json::nanoseconds(entry[Field::Start]).filter(|&start| start != 0) {
                Some(start) => (start, None),
                None => return Default::default(),
            },
        };
        let shift_ns = if start < RELATIVE_NS { self.shift_ns } else { 0 };
        self.relative_lead += if start < RELATIVE_NS { 1 } else { -1 };
        (NodeTime(start + shift_ns), NodeTime(end.map_or(0, |end| end.saturating_add(shift_ns))))
    }

    fn add_work(
        &mut self,
        class: Class,
        named: Named,
        entry: &Entry,
        mut event: Event<NodeTime>,
    ) -> Result<()> {
        event.correlation = entry.number(Field::Correlation).unwrap_or(0);
        let kind = match class {
            Class::Copy => Kind::Memcpy,
            Class::Fill => Kind::Memset,
            _ => Kind::Kernel,
        };
        if kind == Kind::Kernel {
            let mut launch = self.launch(entry);
            if let Some(exchange) = named.exchange {
                let known =
                    self.groups.operation(entry, exchange, (self.header, self.world_size), self.out)?;
                launch.nccl.extend(known.map(|(name, _)| name.into()));
                event.operations.extend(known.map(|(_, operation)| operation));
            }
            event.details = self.out.work_details(launch);
        } else {
            event.bytes = entry.number(Field::Bytes);
        }
        let device = entry.identifier(Field::Device).or_else(|| entry.identifier(Field::Pid)).unwrap_or(0);
        let stream = entry.identifier(Field::Stream).or_else(|| entry.identifier(Field::Tid)).unwrap_or(0);
        self.out.add(Track::on_stream(kind, device, stream), event)
    }

    fn launch(&self, entry: &Entry) -> WorkDetails {
        let (grid, block) = self.rocm_grids.as_ref().unwrap_or(&Grids::default()).grid_and_block(entry);
        // Kineto gives only the sum of the two kinds, which is also all that occupancy depends on.
        let shared_bytes = entry.number(Field::SharedMemory);
        WorkDetails {
            grid,
            block,
            registers: entry.number(Field::Registers),
            static_shared_bytes: shared_bytes,
            dynamic_shared_bytes: shared_bytes.and(Some(0)),
            graph: entry.number(Field::Graph).filter(|&graph| graph != 0),
            ..WorkDetails::default()
        }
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
        let step = text.strip_prefix("ProfilerStep#").and_then(|it| it.parse().ok());
        out.first_step = out.first_step.into_iter().chain(step).min();
        let in_domain = |domain| RangeDetails::new(domain, RangeForm::Nested);
        let (name, details) = match class {
            Class::Kernel => (spelling::kernel(text), StringId(0)),
            Class::Fill => ("Memset".into(), StringId(0)),
            Class::Copy => {
                let (name, route) = copy(text);
                (name.into(), route.map_or(StringId(0), |route| out.work_details(route)))
            }
            Class::PythonFunction => (text.into(), out.details(&in_domain(RangeDetails::PYTHON))),
            _ if is_operator(class, text) => (text.into(), out.details(&in_domain(RangeDetails::OPERATOR))),
            _ => (text.into(), StringId(0)),
        };
        let kernel = (class == Class::Kernel).then(|| CommunicatingKernel::of(&name)).flatten();
        Named {
            name: out.name(&name),
            details,
            exchange: kernel.map(|kernel| kernel.series.exchange),
            is_stream_wait: class == Class::Call && GpuCall::of(&name) == GpuCall::StreamWait,
        }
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
fn copy(text: &str) -> (&str, Option<WorkDetails>) {
    let (name, memories) = text.split_once(" (").unwrap_or((text, ""));
    let name = match name {
        "CopyHostToDevice" => "Memcpy HtoD",
        "CopyDeviceToHost" => "Memcpy DtoH",
        "CopyDeviceToDevice" => "Memcpy DtoD",
        other => other,
    };
    let route = |(from, to)| WorkDetails::of_copy(Memory::from_name(from), Memory::from_name(to), None);
    (name, memories.trim_end_matches(')').split_once(" -> ").map(route))
}
