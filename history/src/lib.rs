//! Keeps the results of sweeps, judges each night against the earlier ones, and names the cause of a
//! change. `docs/sweeps.md` describes the method. Nothing here starts a job.

mod assessment;
mod difference;
mod explanation;
mod lease;
mod record;
pub mod render;
mod scaling;
mod slow_node;
pub mod statistics;
mod store;
mod summary;

pub use assessment::{Assessment, Measure, PointAssessment, Since};
pub use difference::{Difference, PartChange};
pub use lease::Lease;
pub use record::{Better, Commit, Criteria, Night, Point, Run, Scaling, Timing};
pub use scaling::{Curve, CurvePoint};
pub use slow_node::SlowNode;
pub use store::History;
pub use summary::{Efficiencies, Part, PartKind, RankSummary, Summary};
