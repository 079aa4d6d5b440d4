//! What a rank does between two nodes.

use rankscope_trace::StringId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Stands for the same activity on every rank. Zero is [`Activity::Idle`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ActivityId(pub u32);

/// A segment's entries with the whole graph's ids. They are sorted, since a table that was sent has another order.
pub fn renumbered<T>(
    entries: FxHashMap<ActivityId, T>,
    ids: &[ActivityId],
) -> impl Iterator<Item = (ActivityId, T)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_unstable_by_key(|&(id, _)| id);
    entries.into_iter().map(|(id, value)| (ids[id.0 as usize], value))
}

/// One end of a stretch of the program's own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Landmark {
    #[default]
    None,
    /// An MPI call, or a CUDA call that waited.
    Call { name: StringId, site: StringId },
    /// The launch of this kernel.
    Kernel(StringId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activity {
    /// A GPU's pause between being able to start some work and starting it.
    #[default]
    Idle,
    /// The program's own code, in its innermost range if it has one.
    Code {
        range: StringId,
        after: Landmark,
        before: Landmark,
    },
    /// What a GPU does before a kernel that communicates, where nothing else is recorded.
    UnrecordedGpuWork,
    Kernel(StringId),
    Copy(StringId),
    Cuda(StringId),
    File {
        name: StringId,
        site: StringId,
    },
    Mpi {
        name: StringId,
        site: StringId,
    },
    Nccl(StringId),
}

impl Activity {
    /// Code about which nothing is known.
    pub const ANY_CODE: Activity =
        Activity::Code { range: StringId(0), after: Landmark::None, before: Landmark::None };

    /// What it is to the code that leads up to it or follows it.
    fn landmark(self) -> Landmark {
        match self {
            Activity::Mpi { name, site } | Activity::File { name, site } => Landmark::Call { name, site },
            Activity::Cuda(name) => Landmark::Call { name, site: StringId(0) },
            Activity::Kernel(name) | Activity::Nccl(name) | Activity::Copy(name) => Landmark::Kernel(name),
            Activity::Idle | Activity::UnrecordedGpuWork | Activity::Code { .. } => Landmark::None,
        }
    }

    /// Whether an instant network would take it away.
    pub fn is_communication(self) -> bool {
        matches!(self, Activity::Mpi { .. } | Activity::Nccl(_))
    }

    /// Whether a rank can have more or less of it to do.
    pub fn is_work(self) -> bool {
        !self.is_communication() && self != Activity::Idle
    }
}

/// Code, by its range and the activities on either side of it. [`Activity::Idle`] stands for none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Code {
    pub range: StringId,
    pub after: ActivityId,
    pub before: ActivityId,
}

pub struct Activities {
    all: Vec<Activity>,
    ids: FxHashMap<Activity, ActivityId>,
    codes: FxHashMap<Code, ActivityId>,
}

impl Default for Activities {
    fn default() -> Activities {
        let ids = [(Activity::Idle, ActivityId(0))].into_iter().collect();
        Activities { all: vec![Activity::Idle], ids, codes: FxHashMap::default() }
    }
}

impl Activities {
    /// Past this many, code that is new is lumped together. Ranges may have endless names.
    const MOST: usize = 1 << 16;

    #[inline(always)]
    pub fn intern(&mut self, activity: Activity) -> ActivityId {
        self.ids.get(&activity).copied().unwrap_or_else(|| self.add(activity))
    }

    #[inline(always)]
    pub fn intern_code(&mut self, code: Code) -> ActivityId {
        self.codes.get(&code).copied().unwrap_or_else(|| self.add_code(code))
    }

    #[cold]
    fn add_code(&mut self, code: Code) -> ActivityId {
        let [after, before] = [code.after, code.before].map(|id| self.get(id).landmark());
        let id = self.intern(Activity::Code { range: code.range, after, before });
        if self.codes.len() < 2 * Self::MOST {
            self.codes.insert(code, id);
        }
        id
    }

    #[cold]
    fn add(&mut self, activity: Activity) -> ActivityId {
        let any_code = Activity::ANY_CODE;
        if self.all.len() >= Self::MOST && matches!(activity, Activity::Code { .. }) && activity != any_code {
            return self.intern(any_code);
        }
        self.all.push(activity);
        *self.ids.entry(activity).or_insert(ActivityId(self.all.len() as u32 - 1))
    }

    pub fn get(&self, id: ActivityId) -> Activity {
        self.all[id.0 as usize]
    }

    /// By id.
    pub fn into_list(self) -> Vec<Activity> {
        self.all
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }
}
