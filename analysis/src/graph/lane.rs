//! Nodes that have been read and are in no batch yet. Until they are, what is read later can still add
//! to them.

use std::collections::VecDeque;

use rankscope_trace::matching::Moment;
use rankscope_trace::{RunTime, StringId, prefetch};
use smallvec::SmallVec;

use super::activity::Code;
use super::{ActivityId, NodeId, Side, lane_count};
use crate::WaitKind;
use crate::rank_index::RankIndex;

/// A node and its time.
#[derive(Clone, Copy)]
pub struct Point {
    pub id: NodeId,
    pub time: RunTime,
}

/// Names a [`Tie`]. Those of a lane are numbered in order.
#[derive(Clone, Copy)]
pub struct TieId {
    pub lane: u32,
    number: u32,
}

/// The end of a call that others may be tied to.
#[derive(Clone, Copy)]
pub struct End {
    pub tie: TieId,
    pub time: RunTime,
}

impl End {
    /// For a call that has no nodes.
    pub fn nowhere(lane: u32, time: RunTime) -> End {
        End { tie: TieId { lane, number: u32::MAX }, time }
    }
}

impl From<Point> for Moment {
    fn from(Point { id, time }: Point) -> Moment {
        Moment { ns: time.0, mark: u64::from(id.lane) << 32 | u64::from(id.index) }
    }
}

impl From<Moment> for Point {
    fn from(Moment { ns, mark }: Moment) -> Point {
        Point { id: NodeId { lane: (mark >> 32) as u32, index: mark as u32 }, time: RunTime(ns) }
    }
}

impl From<End> for Moment {
    fn from(End { tie, time }: End) -> Moment {
        Point { id: NodeId { lane: tie.lane, index: tie.number }, time }.into()
    }
}

impl From<Moment> for End {
    fn from(moment: Moment) -> End {
        let Point { id, time } = moment.into();
        End { tie: TieId { lane: id.lane, number: id.index }, time }
    }
}

/// What leads up to a node: code, or any other activity. A wide job holds millions, so it is packed.
#[derive(Clone, Copy)]
pub struct Doing {
    range: StringId,
    /// For code, the one that it comes before.
    activity: ActivityId,
    /// The lowest says that it is code. Above it are [`Doing::code`]'s flag and the activity that it comes after, or
    /// [`Doing::other`]'s flags.
    bits: u32,
}

/// The same, unpacked.
pub enum Done {
    Code(Code, bool),
    Other(ActivityId, u8),
}

impl Doing {
    /// With whether the host's last code lay between the same two landmarks.
    #[inline(always)]
    pub fn code(Code { range, after, before }: Code, is_under_way: bool) -> Doing {
        Doing { range, activity: before, bits: after.0 << 2 | u32::from(is_under_way) << 1 | 1 }
    }

    /// With the flags of its [`Mark`](super::batch::Mark).
    #[inline(always)]
    pub fn other(activity: ActivityId, flags: u8) -> Doing {
        Doing { range: StringId(0), activity, bits: u32::from(flags) << 1 }
    }

    #[inline(always)]
    pub fn unpack(self) -> Done {
        let Doing { range, activity, bits } = self;
        match bits & 1 {
            0 => Done::Other(activity, (bits >> 1) as u8),
            _ => Done::Code(Code { range, after: ActivityId(bits >> 2), before: activity }, bits & 2 != 0),
        }
    }

    /// Says what it comes before, if it is code.
    #[inline(always)]
    pub fn lead_to(&mut self, landmark: ActivityId) {
        if self.bits & 1 != 0 {
            self.activity = landmark;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Draft {
    pub time: RunTime,
    pub doing: Doing,
    pub thread: u32,
}

/// The latest partner that a call is known to have waited for.
#[derive(Clone, Copy)]
pub struct Partner {
    pub kind: WaitKind,
    /// `None` if the match has turned out to be wrong.
    pub post: Option<NodeId>,
    pub time: RunTime,
    pub meeting: Option<u32>,
}

/// How many of a call's operations have not matched yet, and what it would be waiting in them for. Its padding would
/// make each [`Tie`] a word longer.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct Unmatched {
    pub count: u32,
    pub kind: WaitKind,
}

/// For a node that does not just follow from the one before it, or that may turn out to need others.
pub struct Tie {
    pub index: u32,
    pub time: RunTime,
    pub from: Option<NodeId>,
    pub began: RunTime,
    /// The time of the latest node that it follows from or needs.
    pub ready: RunTime,
    pub needs: SmallVec<[NodeId; 2]>,
    pub partner: Option<Partner>,
    pub unmatched: Option<Unmatched>,
    /// Whether a partner is known to have no data.
    pub is_blind: Option<WaitKind>,
    /// What its call needs when nobody is late, if it took longer. Otherwise more than any call takes.
    pub usual_ns: i64,
    pub implausible_ns: i64,
    /// As in [`Wait`](super::Wait).
    pub is_loose: bool,
}

impl Tie {
    #[inline]
    pub fn need(&mut self, other: Point) {
        if self.from != Some(other.id) && self.needs.last() != Some(&other.id) {
            self.needs.push(other.id);
            self.ready = self.ready.max(other.time);
        }
    }

    /// The same for a partner's node. Of two on one host, the later is taken to follow from the earlier.
    #[inline]
    pub fn need_partner(&mut self, other: Point) {
        let is_near = |need: &&mut NodeId| need.lane == other.id.lane && other.id.side() == Side::Host;
        match self.needs.iter_mut().rev().take(8).find(is_near) {
            Some(need) => {
                (need.index, self.ready) = (need.index.max(other.id.index), self.ready.max(other.time))
            }
            None => self.need(other),
        }
    }

    /// It needs a partner's post, and waited for it if that came after the call began.
    #[inline]
    pub fn wait_for(&mut self, post: Point, kind: WaitKind) {
        self.need_partner(post);
        if post.time > self.began {
            self.consider(post, kind, None);
        }
    }

    /// A call that completes several operations is charged once, to its latest partner.
    #[inline]
    pub fn consider(&mut self, post: Point, kind: WaitKind, meeting: Option<u32>) {
        let order = |until: RunTime, kind| (until, kind == WaitKind::LateSender);
        if self.partner.is_none_or(|known| order(post.time, kind) > order(known.time, known.kind)) {
            let meeting = meeting.or(self.partner.and_then(|known| known.meeting));
            self.partner = Some(Partner { kind, post: Some(post.id), time: post.time, meeting });
        }
    }

    #[inline]
    pub fn count_match(&mut self) {
        self.unmatched =
            self.unmatched.filter(|it| it.count > 1).map(|it| Unmatched { count: it.count - 1, ..it });
    }
}

#[derive(Default)]
pub struct Lane {
    pub drafts: VecDeque<Draft>,
    pub ties: VecDeque<Tie>,
    /// How many of each have gone into batches.
    pub taken: u32,
    pub ties_taken: u32,
    /// The time of the last node that has.
    pub taken_until: RunTime,
}

pub struct Lanes {
    pub lanes: Vec<Lane>,
    /// How many nodes have been added.
    pub added: usize,
}

impl Lanes {
    pub fn new(rank_count: usize) -> Lanes {
        Lanes { lanes: (0..lane_count(rank_count)).map(|_| Lane::default()).collect(), added: 0 }
    }

    /// Adds a node that follows from another and needs nothing else.
    #[inline(always)]
    pub fn add(&mut self, lane: u32, from: Point, draft: Draft) -> Point {
        let point = self.push(lane, draft);
        if from.id != (NodeId { lane, index: point.id.index.wrapping_sub(1) }) {
            self.push_tie(point, Some(from));
        }
        point
    }

    /// Adds a node that needs others, or may.
    #[inline(always)]
    pub fn add_tied(&mut self, lane: u32, from: Option<Point>, draft: Draft) -> (Point, End, &mut Tie) {
        let point = self.push(lane, draft);
        let (end, tie) = self.push_tie(point, from);
        (point, end, tie)
    }

    #[inline(always)]
    fn push(&mut self, lane: u32, draft: Draft) -> Point {
        let Lane { drafts, taken, .. } = &mut self.lanes[lane as usize];
        let index = *taken + drafts.len() as u32;
        make_room(drafts);
        drafts.push_back(draft);
        drafts.back().inspect(|draft| prefetch(*draft, 16));
        self.added += 1;
        Point { id: NodeId { lane, index }, time: draft.time }
    }

    #[inline]
    fn push_tie(&mut self, Point { id, time }: Point, from: Option<Point>) -> (End, &mut Tie) {
        let (Lane { ties, ties_taken, .. }, began) =
            (&mut self.lanes[id.lane as usize], from.map_or(time, |from| from.time));
        let (place, (needs, partner, unmatched, is_blind)) = (ties.len(), Default::default());
        let from = from.map(|from| from.id);
        make_room(ties);
        ties.push_back(Tie {
            index: id.index,
            time,
            from,
            began,
            ready: began,
            needs,
            partner,
            unmatched,
            is_blind,
            usual_ns: i64::MAX,
            implausible_ns: 0,
            is_loose: false,
        });
        prefetch(&ties[place], 4);
        (End { tie: TieId { lane: id.lane, number: *ties_taken + place as u32 }, time }, &mut ties[place])
    }

    /// `None` if it is in a batch already.
    #[inline]
    pub fn draft(&mut self, id: NodeId) -> Option<&mut Draft> {
        let lane = &mut self.lanes[id.lane as usize];
        lane.drafts.get_mut(id.index.checked_sub(lane.taken)? as usize)
    }

    /// `None` if its node is in a batch already.
    #[inline]
    pub fn tie(&mut self, id: TieId) -> Option<&mut Tie> {
        let lane = &mut self.lanes[id.lane as usize];
        lane.ties.get_mut(id.number.checked_sub(lane.ties_taken)? as usize)
    }

    pub fn is_taken(&self, id: NodeId) -> bool {
        id.index < self.lanes[id.lane as usize].taken
    }

    pub fn is_tie_taken(&self, id: TieId) -> bool {
        id.number < self.lanes[id.lane as usize].ties_taken
    }
}

/// Grows a full queue by an eighth. A wide job has so many that doubling would waste gigabytes.
#[inline(always)]
fn make_room<T>(queue: &mut VecDeque<T>) {
    if queue.len() == queue.capacity() {
        queue.reserve_exact(queue.len() / 8 + 2);
    }
}

/// The lane of one side of a rank.
pub fn lane(rank: RankIndex, side: Side) -> u32 {
    3 * rank.get() as u32 + side as u32
}
