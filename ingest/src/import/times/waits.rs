//! Work ends before the synchronisation that waits for it returns.
//!
//! A call does not say which stream or GPU it waits for. That is certain only where it waits for the whole
//! of a process's one GPU. Any other is taken to have waited for a stream if it blocked, and no work on
//! another stream ended as it returned.

use std::collections::{BTreeMap, VecDeque};

use rankscope_trace::gpu_call::GpuCall;
use rankscope_trace::{EventId, NodeTime, Track};

use super::verdict::{Charge, Charges, Proof};
use super::{Fault, Seen, lane};

/// A call that returns sooner than this may have had nothing to wait for, and one that waited returns this
/// soon after the work ends.
const WAKING_NS: i64 = 200_000;
const MAX_KEPT: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Gpu,
    Stream,
}

impl Scope {
    /// What a call of this name waits for.
    pub fn of(call: &str) -> Option<Scope> {
        match GpuCall::of(call) {
            GpuCall::DeviceSynchronise => Some(Scope::Gpu),
            GpuCall::StreamSynchronise => Some(Scope::Stream),
            _ => None,
        }
    }
}

struct Blocked {
    call: Seen,
    /// The streams, up to two, whose work ended as it returned.
    woken_by: Vec<Track>,
}

struct Running {
    work: Seen,
    launch: Option<Seen>,
}

pub struct Waits {
    has_one_gpu: bool,
    has_one_stream: bool,
    /// In order of start.
    for_all: VecDeque<Seen>,
    blocked: VecDeque<Blocked>,
    /// By its end, work that has begun.
    running: BTreeMap<(NodeTime, EventId), Running>,
}

impl Waits {
    pub fn new(streams: &[Track]) -> Waits {
        let (for_all, blocked, running) = Default::default();
        let has_one_gpu = streams.iter().all(|stream| stream.device == streams[0].device);
        Waits { has_one_gpu, has_one_stream: streams.len() == 1, for_all, blocked, running }
    }

    pub fn add_call(&mut self, call: Seen, scope: Scope) {
        if scope == Scope::Gpu && self.has_one_gpu && call.start < call.end {
            self.for_all.push_back(call);
            self.for_all.drain(..self.for_all.len().saturating_sub(MAX_KEPT));
        } else if call.end - call.start > WAKING_NS {
            self.blocked.push_back(Blocked { call, woken_by: Vec::new() });
            self.blocked.drain(..self.blocked.len().saturating_sub(MAX_KEPT));
        }
    }

    pub fn add_work(&mut self, work: Seen, launch: Option<Seen>) {
        self.running.insert((work.end, work.id), Running { work, launch });
    }

    /// Judges the work that ends before `now`, by when every call that could wait for it has begun.
    #[inline]
    pub fn advance(&mut self, now: NodeTime, charges: &mut Charges) {
        while let Some(ended) = self.running.first_entry().filter(|entry| entry.key().0 < now) {
            let Running { work, launch } = ended.remove();
            self.end(work, launch, charges);
        }
    }

    fn end(&mut self, work: Seen, launch: Option<Seen>, charges: &mut Charges) {
        let stream = lane(work.track);
        // Several threads may be waiting.
        for Blocked { call, woken_by } in self.blocked.iter_mut().rev().take(8) {
            if (call.end - work.end).abs() <= WAKING_NS && woken_by.len() < 2 && !woken_by.contains(&stream) {
                woken_by.push(stream);
            }
        }
        let Some(launch) = launch else { return };
        let for_all = self.for_all.get(self.for_all.partition_point(|call| call.start < launch.end));
        let blocked = self.blocked.get(self.blocked.partition_point(|wait| wait.call.start < launch.end));
        let for_stream = blocked.filter(|wait| wait.woken_by.iter().all(|&other| other == stream));
        let proof = if self.has_one_stream { Proof::Enough } else { Proof::IfGross };
        let waits = [for_all.map(|call| (call, Proof::Enough)), for_stream.map(|wait| (&wait.call, proof))];
        for (call, proof) in waits.into_iter().flatten().filter(|(call, _)| call.end < work.end) {
            let fault = if call.end < work.start { Fault::AfterWait } else { Fault::OutlastsWait };
            charges.add(Charge {
                witness: Some(call.id),
                ..Charge::new(work, fault, work.end - call.end, proof)
            });
        }
    }
}
