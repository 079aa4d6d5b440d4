//! Keeps the results of sweeps, judges each night against the earlier ones, and names the cause of a
//! change. `docs/sweeps.md` describes the method. Nothing here starts a job or words a result.

mod account;
mod assessment;
mod comparison;
mod difference;
mod disturbance;
mod explanation;
mod lease;
mod point;
mod record;
mod sampled;
mod scaling;
mod slow_node;
pub mod statistics;
mod store;
mod summary;

pub use account::{Loss, RankAccount, RunAccount};
pub use assessment::Assessment;
pub use comparison::{Comparison, RunFacts};
pub use difference::{Circumstance, Difference, EntryChange, Fact, PartChange};
pub use disturbance::{Disturbance, Load};
pub use lease::Lease;
pub use point::{FailedRun, Measure, MeasuredRun, PEAK_MEMORY, PointAssessment, Since, Step, TIME};
pub use record::{Better, Commit, Criteria, FailedBuild, Night, Point, Run, Scaling, StoredRun, Timing};
pub use sampled::{CallPath, CoreTime};
pub use scaling::{Curve, CurvePoint, Decline, Factor};
pub use slow_node::SlowNode;
pub use store::{History, StoredPoint};
pub use summary::{Efficiencies, Inside, Part, PartKind, RankSummary, Summary};
