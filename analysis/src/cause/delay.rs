//! Delay costs: each wait is charged to the activities that made its partner late.
//!
//! A pass forward compares the two ranks of each wait since they last met. A pass backward hands out
//! the costs, so that what is passed on to an earlier wait is complete when its turn comes.

use anyhow::Result;
use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::graph::{ActivityId, Graph, Node, NodeId, Recent, Tape, Wait};
use crate::statistics::Shares;

/// How many communicators a rank's last meeting is remembered for.
const MEETINGS: usize = 8;
const MOST_WEIGHTS: usize = 64;

/// What is remembered of a node.
#[derive(Clone, Copy)]
struct Stretch {
    from: Option<NodeId>,
    activity: ActivityId,
    at_ns: i64,
    span_ns: i64,
    known_wait_ns: i64,
    unknown_wait_ns: i64,
}

/// What a rank did on its way to a node.
#[derive(Default)]
struct History {
    /// By activity. Only those in `touched` are not zero.
    times: Vec<i64>,
    touched: Vec<ActivityId>,
    waits: SmallVec<[(NodeId, i64); 2]>,
    unknown_ns: i64,
    /// The node and the beginning that it was made for, and the beginning that it reaches back to.
    of: Option<(NodeId, i64, i64)>,
}

impl History {
    /// Returns how far back it got, which is `since_ns` unless older nodes have been forgotten.
    fn trace(&mut self, recent: &Recent<Stretch>, to: NodeId, since_ns: i64) -> i64 {
        if let Some((_, _, reached_ns)) =
            self.of.filter(|&(node, asked_ns, _)| (node, asked_ns) == (to, since_ns))
        {
            return reached_ns;
        }
        self.touched.drain(..).for_each(|activity| self.times[activity.0 as usize] = 0);
        (self.waits, self.unknown_ns) = Default::default();
        let (mut next, mut reached_ns) = (Some(to), i64::MAX);
        while reached_ns > since_ns {
            let Some(id) = next else {
                reached_ns = since_ns;
                break;
            };
            let Some(&[stretch]) = recent.get(id) else { break };
            reached_ns = stretch.at_ns - stretch.span_ns;
            let known_end = reached_ns + stretch.known_wait_ns;
            let unknown_end = known_end + stretch.unknown_wait_ns;
            let length = |from: i64, to: i64| (to - from.max(since_ns)).max(0);
            self.waits.extend(Some((id, length(reached_ns, known_end))).filter(|&(_, ns)| ns > 0));
            self.unknown_ns += length(known_end, unknown_end);
            let (time, busy_ns) =
                (&mut self.times[stretch.activity.0 as usize], length(unknown_end, stretch.at_ns));
            self.touched.extend((*time == 0 && busy_ns > 0).then_some(stretch.activity));
            *time += busy_ns;
            next = stretch.from;
        }
        self.of = Some((to, since_ns, reached_ns.max(since_ns)));
        reached_ns.max(since_ns)
    }
}

/// One wait, and the weights by which its cost is split.
#[derive(Serialize, Deserialize)]
struct Blame {
    wait: NodeId,
    cause: u32,
    began: RunTime,
    until: RunTime,
    length_ns: i64,
    excesses: SmallVec<[(ActivityId, i64); 2]>,
    waits: SmallVec<[(NodeId, i64); 2]>,
    unknown_ns: i64,
}

pub struct Delays {
    recent: Recent<Stretch>,
    late: History,
    early: History,
    /// When each pair of places last met in a wait.
    pairs: FxHashMap<(u32, u32), i64>,
    /// By place, the communicators that it has met in and when, the latest last.
    meetings: Vec<SmallVec<[(u32, i64); 2]>>,
    blames: Tape<Blame>,
    unexplained_ns: i64,
}

/// Where the waiting began.
#[derive(Default)]
pub struct Costs {
    /// By place.
    pub caused: Vec<FxHashMap<ActivityId, i64>>,
    pub unexplained_ns: i64,
    /// By place, the wait for it that had the highest cost of its own making.
    pub worst: Vec<Option<Worst>>,
}

#[derive(Clone)]
pub struct Worst {
    pub caused_ns: i64,
    pub began: RunTime,
    pub until: RunTime,
    /// The places of a few ranks that were waiting for the same post.
    pub waiting: Vec<usize>,
}

impl Delays {
    pub fn new(graph: &Graph) -> Delays {
        let history = || History { times: vec![0; graph.activities.count()], ..History::default() };
        Delays {
            recent: Recent::new(graph, 1),
            late: history(),
            early: history(),
            pairs: FxHashMap::default(),
            meetings: vec![SmallVec::new(); graph.places],
            blames: Tape::keeping(1 << 16),
            unexplained_ns: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, node: &Node) -> Result<()> {
        let (known_wait_ns, unknown_wait_ns) =
            node.wait.map_or((0, 0), |wait| (wait.known_ns, wait.unknown_ns));
        let Node { from, activity, at_ns, span_ns, .. } = *node;
        if let Some(wait) = &node.wait {
            self.add_wait(node, wait)?;
        }
        self.recent
            .add(node.id, &[Stretch { from, activity, at_ns, span_ns, known_wait_ns, unknown_wait_ns }]);
        Ok(())
    }

    fn add_wait(&mut self, node: &Node, wait: &Wait) -> Result<()> {
        let (place, released_ns) = (node.id.place(), node.at_ns - node.span_ns + wait.known_ns);
        self.unexplained_ns += wait.counted_ns[1];
        if let Some((cause, entry)) = node.cause().zip(node.from) {
            let pair = (place.min(cause.place()) as u32, place.max(cause.place()) as u32);
            let is_shared = |id: u32| self.meetings[cause.place()].iter().any(|&(other, _)| other == id);
            let meetings = self.meetings[place].iter().filter(|&&(id, _)| is_shared(id)).map(|&(_, ns)| ns);
            let mut since_ns = meetings.chain(self.pairs.get(&pair).copied()).max().unwrap_or(0);
            // Both must cover the same time, however little of it is remembered.
            since_ns = self.late.trace(&self.recent, cause, since_ns);
            let reached_ns = self.early.trace(&self.recent, entry, since_ns);
            if reached_ns > since_ns {
                self.late.trace(&self.recent, cause, reached_ns);
            }
            let excess =
                |&it: &ActivityId| (it, self.late.times[it.0 as usize] - self.early.times[it.0 as usize]);
            self.blames.push(Blame {
                wait: node.id,
                cause: cause.place() as u32,
                began: node.began,
                until: wait.until.min(node.time),
                length_ns: wait.counted_ns[0],
                excesses: largest(self.late.touched.iter().map(excess).filter(|&(_, ns)| ns > 0).collect()),
                waits: largest(self.late.waits.clone()),
                unknown_ns: self.late.unknown_ns,
            })?;
            if wait.meeting.is_none() {
                self.pairs.insert(pair, released_ns);
            }
        }
        if let Some(communicator) = wait.meeting {
            let meetings = &mut self.meetings[place];
            meetings.retain(|&mut (id, _)| id != communicator);
            meetings.drain(..(meetings.len() + 1).saturating_sub(MEETINGS));
            meetings.push((communicator, released_ns));
        }
        Ok(())
    }

    /// `charged` is told of each cost with its place and time, from about the last to the first.
    pub fn finish(self, mut charged: impl FnMut(usize, RunTime, i64)) -> Result<Costs> {
        let places = self.meetings.len();
        let mut costs = Costs {
            caused: vec![FxHashMap::default(); places],
            unexplained_ns: self.unexplained_ns,
            worst: vec![None; places],
        };
        let mut passed_on: FxHashMap<NodeId, i64> = FxHashMap::default();
        self.blames.backward(|blame| {
            let (place, cost_ns) =
                (blame.cause as usize, blame.length_ns + passed_on.remove(&blame.wait).unwrap_or(0));
            let weights = blame.excesses.iter().map(|it| it.1).chain(blame.waits.iter().map(|it| it.1));
            let mut shares = Shares::new(cost_ns, weights.sum::<i64>() + blame.unknown_ns);
            let (mut caused_ns, mut passed_ns) = (0, 0);
            for &(activity, weight) in &blame.excesses {
                let share = shares.take(weight);
                *costs.caused[place].entry(activity).or_default() += share;
                caused_ns += share;
            }
            for &(wait, weight) in &blame.waits {
                let share = shares.take(weight);
                *passed_on.entry(wait).or_default() += share;
                passed_ns += share;
            }
            costs.unexplained_ns += cost_ns - caused_ns - passed_ns;
            charged(place, blame.until, caused_ns);
            note(&mut costs.worst[place], blame, caused_ns);
            Ok(())
        })?;
        Ok(costs)
    }
}

/// The largest weights, made to add up to what all did. A master has a wait for every worker.
fn largest<K>(mut weights: SmallVec<[(K, i64); 2]>) -> SmallVec<[(K, i64); 2]> {
    if weights.len() > MOST_WEIGHTS {
        let whole = weights.iter().map(|it| it.1).sum();
        weights.select_nth_unstable_by_key(MOST_WEIGHTS, |it| std::cmp::Reverse(it.1));
        weights.truncate(MOST_WEIGHTS);
        weights.shrink_to_fit();
        let mut shares = Shares::new(whole, weights.iter().map(|it| it.1).sum());
        weights.iter_mut().for_each(|it| it.1 = shares.take(it.1));
    }
    weights
}

fn note(worst: &mut Option<Worst>, blame: &Blame, caused_ns: i64) {
    match worst {
        Some(known) if known.until == blame.until => {
            (known.caused_ns, known.began) = (known.caused_ns.max(caused_ns), known.began.min(blame.began));
            known.waiting.extend((known.waiting.len() < 8).then_some(blame.wait.place()));
        }
        Some(known) if known.caused_ns >= caused_ns => {}
        _ => {
            *worst = Some(Worst {
                caused_ns,
                began: blame.began,
                until: blame.until,
                waiting: vec![blame.wait.place()],
            })
        }
    }
}

impl Costs {
    pub fn of_rank(&self, place: usize) -> i64 {
        self.caused[place].values().sum()
    }
}
