//! What a replay does differently.

use rankscope_trace::RunTime;
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};

use super::super::Subject;
use super::cursor::Position;
use super::levelling::Levelling;
use super::shortening::Shortening;
use super::table::Table;
use crate::SlowLink;
use crate::graph::{Node, Side};
use crate::measure::main_thread::PARTS;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;

#[derive(Serialize, Deserialize)]
pub enum Change {
    Level(Levelling),
    /// By rank, the factor for its work from a moment on.
    Work {
        factors: Vec<f64>,
        from: RunTime,
    },
    /// By rank, the factor for all but its waiting.
    Pace(Vec<f64>),
    /// By rank and part of the window, the share of its host's work that goes, as it gets a core.
    Cores(Vec<Option<[f64; PARTS]>>),
    Link(SlowLink),
    Shorten(Shortening),
}

impl Change {
    /// Multiplies the work of some ranks.
    pub fn scale(
        subject: &Subject,
        factors: impl IntoIterator<Item = (RankIndex, f64)>,
        from: RunTime,
    ) -> Change {
        let mut all = vec![1.0; subject.ranks.len()];
        factors.into_iter().for_each(|(rank, factor)| all[rank] = factor);
        Change::Work { factors: all, from }
    }

    /// A node's new length. `positions` has its place in each table.
    #[inline(always)]
    pub fn apply(
        &self,
        (ranks, window): (&[Rank], &Window),
        tables: &[Table],
        node: &Node,
        positions: &[Position],
    ) -> i64 {
        let rank = node.id.rank().get();
        let scaled =
            |factor: Option<&f64>| factor.map_or(node.own_ns, |it| (node.own_ns as f64 * it + 0.5) as i64);
        match self {
            Change::Level(levelling) => {
                levelling.apply(&tables[levelling.table], node, positions[levelling.table])
            }
            Change::Link(link) => link.shorten(ranks, node),
            _ if node.own_ns <= 0 => node.own_ns,
            Change::Work { factors, from } => {
                scaled(factors.get(rank).filter(|_| !node.is_communication && node.began >= *from))
            }
            Change::Shorten(shortening) => node.own_ns - shortening.gain_ns(node),
            Change::Pace(factors) => scaled(factors.get(rank)),
            Change::Cores(shares) => match shares.get(rank).and_then(Option::as_ref) {
                Some(shares) if node.id.side() == Side::Host => {
                    node.own_ns - without_a_core(window, node, shares)
                }
                _ => node.own_ns,
            },
        }
    }
}

fn without_a_core(window: &Window, node: &Node, shares: &[f64; PARTS]) -> i64 {
    let part_ns = window.length_ns() / PARTS as i64 + 1;
    // A rank that has no core when its message comes is late to see it.
    if node.is_communication {
        return if shares[(node.at_ns / part_ns) as usize] > 0.0 { node.implausible_ns } else { 0 };
    }
    let (from_ns, to_ns) = ((node.at_ns - node.own_ns).max(0), node.at_ns);
    let within = |part: i64| {
        shares[part as usize] * (to_ns.min((part + 1) * part_ns) - from_ns.max(part * part_ns)) as f64
    };
    (from_ns / part_ns..=to_ns / part_ns).map(within).sum::<f64>() as i64
}
