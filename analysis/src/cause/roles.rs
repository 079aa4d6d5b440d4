//! Sorts ranks by the code that they run, so that like is compared with like.
//!
//! Two ranks have different roles if each spends most of its time in code that the other hardly runs. A rank that does
//! what the others do, and more, has their role. Where the code is not known, the program's name decides.

use rankscope_trace::Kind;
use rustc_hash::FxHashMap;

use crate::findings::thresholds::{FOREIGN_CODE, LEAST_STACKS};
use crate::measure::rank_time::RankTime;
use crate::rank_index::RankIndex;

/// A rank that is like none of so many roles joins the first.
const MOST_ROLES: usize = 16;

/// What a rank runs, each part with its share of the time.
struct Code<'a> {
    command: &'a str,
    /// Kernels, whose shares add up.
    kernels: FxHashMap<u64, f64>,
    /// Functions, whose shares hold those of all that they call. Empty if there are too few samples.
    functions: FxHashMap<u64, f64>,
}

impl<'a> Code<'a> {
    fn of(time: &'a RankTime) -> Code<'a> {
        let kernels = || time.by_name.iter().filter(|((kind, _), _)| *kind == Kind::Kernel);
        let all_ns = kernels().map(|(_, sum)| sum.time_ns).sum::<i64>().max(1) as f64;
        let sampled = time.main_thread.as_ref().filter(|main| main.stacks >= LEAST_STACKS && !time.has_gpu());
        Code {
            command: &time.rank.command,
            kernels: kernels().map(|((_, name), sum)| (name.0.into(), sum.time_ns as f64 / all_ns)).collect(),
            functions: sampled.iter().flat_map(|main| &main.functions).copied().collect(),
        }
    }

    fn is_foreign_to(&self, other: &Code) -> bool {
        let absent = |own: &FxHashMap<u64, f64>, others: &FxHashMap<u64, f64>| -> Vec<f64> {
            let is_absent =
                |(name, share): &(&u64, &f64)| others.get(name).is_none_or(|it| 50.0 * it < **share);
            own.iter().filter(is_absent).map(|(_, &share)| share).collect()
        };
        absent(&self.kernels, &other.kernels).iter().sum::<f64>() >= FOREIGN_CODE
            || absent(&self.functions, &other.functions).iter().any(|&share| share >= FOREIGN_CODE)
    }

    fn is_like(&self, other: &Code) -> bool {
        match self.is_known() && other.is_known() {
            true => !(self.is_foreign_to(other) && other.is_foreign_to(self)),
            false => self.command == other.command,
        }
    }

    fn is_known(&self) -> bool {
        !self.kernels.is_empty() || !self.functions.is_empty()
    }
}

/// Whether samples or kernels show that a rank runs what another mostly does.
pub fn is_seen_to_run_code_of(rank: &RankTime, other: &RankTime) -> bool {
    let (own, other) = (Code::of(rank), Code::of(other));
    own.is_known() && other.is_known() && !other.is_foreign_to(&own)
}

/// The ranks of each role, in order, and the role of the first rank first.
pub fn of(times: &[RankTime], ranks: &[RankIndex]) -> Vec<Vec<RankIndex>> {
    let mut codes: Vec<(RankIndex, Code)> =
        ranks.iter().map(|&rank| (rank, Code::of(&times[rank]))).collect();
    // A rank of which nothing is known is like any other, and so cannot stand for a role.
    codes.sort_by_key(|(_, code)| !code.is_known());
    let (mut models, mut roles): (Vec<Code>, Vec<Vec<RankIndex>>) = Default::default();
    for (rank, code) in codes {
        match models
            .iter()
            .position(|model| model.is_like(&code))
            .or((models.len() == MOST_ROLES).then_some(0))
        {
            Some(role) => roles[role].push(rank),
            None => {
                models.push(code);
                roles.push(vec![rank]);
            }
        }
    }
    roles.iter_mut().for_each(|role| role.sort_unstable());
    roles.sort_unstable();
    roles
}
