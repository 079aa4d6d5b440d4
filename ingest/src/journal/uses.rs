//! What a process did that bears on whether it is a rank.

use rankscope_spool::Definition;
use rankscope_spool::gpu::{Activity, Held, Record, Task, Work};
use rankscope_spool::record::{self, Header, Kind};

use super::records::Frames;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    /// It used MPI, NCCL or gloo.
    pub communicates: bool,
    /// It did so as one of several ranks.
    pub has_peers: bool,
    /// It used MPI or NCCL. With peers, that settles its part, and the fields below may be false for it.
    pub has_more_than_gloo: bool,
    /// It started CUDA.
    pub has_gpu: bool,
    pub ran_kernels: bool,
}

impl Uses {
    pub fn of(frames: &Frames) -> Uses {
        let mut uses = Uses::default();
        for words in frames.chunks() {
            record::split(&words).for_each(|record| uses.add(record));
            if uses.has_peers && uses.has_more_than_gloo {
                break;
            }
        }
        uses
    }

    pub fn add(&mut self, record: &[u64]) {
        match Header(record[0]).kind() {
            Some(Kind::Definition) => match Definition::from_record(record) {
                Some(Definition::Gpu(_)) => self.has_gpu = true,
                Some(Definition::MpiFunctions(_)) => {
                    (self.communicates, self.has_more_than_gloo) = (true, true)
                }
                Some(Definition::MpiWorld { size, .. }) => self.has_peers |= size > 1,
                Some(Definition::NcclCommunicator { membership: member, .. }) => {
                    (self.communicates, self.has_more_than_gloo) = (true, true);
                    self.has_peers |= member.is_some_and(|member| member.size > 1);
                }
                Some(Definition::GlooGroup { membership, .. }) => {
                    self.communicates = true;
                    self.has_peers |= membership.size > 1;
                }
                _ => {}
            },
            Some(Kind::GpuWork) if !self.ran_kernels => {
                let record = match Held::read(record) {
                    Some(Held::Copy { record, .. }) => Some(record),
                    _ => Record::read(record),
                };
                if let Some(Activity::Work(work) | Activity::Running(work)) = record.map(|it| it.activity) {
                    self.ran_kernels = matches!(work, Work { task: Task::Kernel { .. }, .. });
                }
            }
            _ => {}
        }
    }
}
