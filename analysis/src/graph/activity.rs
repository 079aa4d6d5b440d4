//! What a rank does between two nodes.

use rankscope_trace::StringId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Stands for the same activity on every rank. Zero is [`Activity::Idle`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ActivityId(pub u32);

/// One end of a stretch of the program's own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Landmark {
    #[default]
    None,
    /// An MPI call, or a CUDA call that waited.
    Call { name: StringId, site: StringId },
    /// The launch of this kernel.
    Kernel(StringId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

    /// Whether an instant network would take it away.
    pub fn is_communication(self) -> bool {
        matches!(self, Activity::Mpi { .. } | Activity::Nccl(_))
    }

    /// Whether a rank can have more or less of it to do.
    pub fn is_work(self) -> bool {
        !self.is_communication() && self != Activity::Idle
    }
}

pub struct Activities {
    all: Vec<Activity>,
    ids: FxHashMap<Activity, ActivityId>,
}

impl Default for Activities {
    fn default() -> Activities {
        Activities { all: vec![Activity::Idle], ids: [(Activity::Idle, ActivityId(0))].into_iter().collect() }
    }
}

impl Activities {
    /// Past this many, code that is new is lumped together. Ranges may have endless names.
    const MOST: usize = 1 << 16;

    pub fn intern(&mut self, activity: Activity) -> ActivityId {
        if let Some(&id) = self.ids.get(&activity) {
            return id;
        }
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

    pub fn count(&self) -> usize {
        self.all.len()
    }
}
