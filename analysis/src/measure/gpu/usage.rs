//! All that is gathered about one pair of rank and GPU.

use rankscope_trace::{Event, StringId};
use serde::{Deserialize, Serialize};

use super::figures::{Class, Figures};
use super::host::{Call, Host};
use super::idle::{Idle, Missing};
use super::stalls::Stalls;
use super::tally::Tally;
use crate::IdleCauses;
use crate::math::union::Union;
use crate::measure::window::Window;

/// A kernel by its name, its details, which hold its shape, and its class.
pub type KernelKey = (StringId, StringId, Class);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct KernelSum {
    /// Launches that touch the window, and their time within it.
    pub count: u64,
    pub time_ns: i64,
    /// Those that lie wholly within it, whose lengths can be compared.
    pub whole: u64,
    pub whole_ns: i64,
}

impl std::ops::AddAssign for KernelSum {
    fn add_assign(&mut self, other: KernelSum) {
        self.count += other.count;
        self.time_ns += other.time_ns;
        self.whole += other.whole;
        self.whole_ns += other.whole_ns;
    }
}

/// A sort of copy between host and GPU that blocks the host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockingCopy {
    pub name: StringId,
    pub is_pageable: bool,
    pub call: Option<StringId>,
    pub range: Option<StringId>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CopySum {
    pub count: u64,
    pub bytes: u64,
    pub time_ns: i64,
}

/// Apart from `figures`, everything is clipped to the window.
#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub figures: Figures,
    pub idle: IdleCauses,
    pub stalls: Stalls,
    pub kernels: Tally<KernelKey, KernelSum>,
    pub copies: Tally<BlockingCopy, CopySum>,
    compute: Union,
    /// Each of these is a union with compute, so that the difference is what compute does not hide.
    with_communication: Union,
    with_blocking_copies: Union,
    with_pageable_copies: Union,
    with_all: Union,
}

impl Usage {
    /// Accounts for the idle time that `work` ends. It comes before the work itself is added.
    pub fn add_idle(&mut self, work: &Event, launch: &Call, host: &Host, missing: &Missing, window: &Window) {
        let since = self.figures.span().map(|(_, last)| last).filter(|&last| last < work.start);
        let causes = self.figures.idle.get_or_insert_default();
        if let Some(since) = since.filter(|&since| !missing.touches(since, work.start)) {
            let idle = Idle::before(since, work.start, launch);
            causes.add(&idle, |from, to| to - from);
            self.idle.add(&idle, |from, to| window.measure(from, to));
            self.stalls.add(&idle, work, launch, host, window);
        }
    }

    /// Work must be added in order of start.
    pub fn add(&mut self, class: Class, work: &Event, copy: Option<BlockingCopy>, window: &Window) {
        let Event { start, end, name, .. } = *work;
        self.figures.add(class, start, end);
        let time_ns = window.measure(start, end);
        if time_ns == 0 {
            return;
        }
        let computes = class == Class::Compute;
        for (union, belongs) in [
            (&mut self.compute, computes),
            (&mut self.with_communication, class != Class::Memory),
            (&mut self.with_blocking_copies, computes || copy.is_some()),
            (&mut self.with_pageable_copies, computes || copy.is_some_and(|copy| copy.is_pageable)),
            (&mut self.with_all, true),
        ] {
            if belongs {
                union.add(start, end, |from, to| window.measure(from, to));
            }
        }
        if class != Class::Memory {
            let is_whole = time_ns == end - start && !work.unfinished;
            let (whole, whole_ns) = if is_whole { (1, time_ns) } else { (0, 0) };
            *self.kernels.entry((name, work.details, class), (name, StringId(0), class)) +=
                KernelSum { count: 1, time_ns, whole, whole_ns };
        } else if let Some(copy) = copy {
            let sum = self.copies.entry(copy, BlockingCopy { range: None, ..copy });
            let bytes = sum.bytes.saturating_add(work.bytes.unwrap_or(0));
            *sum = CopySum { count: sum.count + 1, bytes, time_ns: sum.time_ns + time_ns };
        }
    }

    pub fn compute_ns(&self) -> i64 {
        self.compute.length_ns
    }

    /// The time with any work.
    pub fn busy_ns(&self) -> i64 {
        self.with_all.length_ns
    }

    pub fn exposed_communication_ns(&self) -> i64 {
        self.with_communication.length_ns - self.compute_ns()
    }

    pub fn exposed_blocking_copies_ns(&self) -> i64 {
        self.with_blocking_copies.length_ns - self.compute_ns()
    }

    pub fn exposed_pageable_copies_ns(&self) -> i64 {
        self.with_pageable_copies.length_ns - self.compute_ns()
    }
}
