//! The definitions of waits, delay costs and the critical path, written down as plainly as possible.

use std::collections::BTreeMap;

use rankscope_analysis::WaitKind;

use crate::program::{Call, CallId, Program};

pub struct Reference {
    /// With `MPI_Finalize` added.
    calls: Vec<Vec<Call>>,
    /// Where the window begins.
    start: i64,
}

#[derive(Clone, Copy)]
struct Wait {
    kind: WaitKind,
    cause: CallId,
    until: i64,
    length: i64,
}

impl Reference {
    pub fn new(program: &Program, start: i64) -> Reference {
        let mut program = program.clone();
        program.latency = 0;
        program.allreduce(0);
        Reference { calls: program.calls, start }
    }

    fn call(&self, (rank, index): CallId) -> &Call {
        &self.calls[rank][index]
    }

    fn ids(&self, rank: usize) -> impl Iterator<Item = CallId> + use<> {
        (0..self.calls[rank].len()).map(move |index| (rank, index))
    }

    fn all_ids(&self) -> impl Iterator<Item = CallId> {
        (0..self.calls.len()).flat_map(|rank| self.ids(rank))
    }

    fn length(&self, from: i64, to: i64) -> i64 {
        (to - from.max(self.start)).max(0)
    }

    /// Whether any wait has two latest partners, between which the definitions do not choose.
    pub fn has_ties(&self) -> bool {
        let is_tied = |id| {
            let Some(wait) = self.wait(id) else { return false };
            self.call(id)
                .partners
                .iter()
                .any(|&(_, it)| it != wait.cause && self.call(it).enter == wait.until)
        };
        self.all_ids().any(is_tied)
    }

    fn wait(&self, id: CallId) -> Option<Wait> {
        let &(kind, cause) = self.call(id).partners.iter().max_by_key(|&&(_, it)| self.call(it).enter)?;
        let until = self.call(cause).enter;
        Some(Wait { kind, cause, until, length: self.length(self.call(id).enter, until) })
            .filter(|it| it.length > 0)
    }

    /// By late sender, late receiver and collective.
    pub fn waited(&self, rank: usize) -> [i64; 3] {
        let mut sums = [0; 3];
        self.ids(rank)
            .filter_map(|id| self.wait(id))
            .for_each(|wait| sums[wait.kind as usize] += wait.length);
        sums
    }

    /// When the ranks of two calls last met before them.
    fn last_meeting(&self, a: CallId, b: CallId) -> i64 {
        let mut times = vec![self.start];
        for (own, other) in [(a, b.0), (b, a.0)] {
            for id in self.ids(own.0).take(own.1) {
                let call = self.call(id);
                if call.meeting.contains(&other) {
                    times.extend(call.partners.iter().map(|&(_, it)| self.call(it).enter));
                }
                times.extend(self.wait(id).filter(|wait| wait.cause.0 == other).map(|wait| wait.until));
            }
        }
        times.into_iter().max().unwrap()
    }

    /// What a rank did from a time until it entered a call: its activities, and its waits.
    fn history(&self, (rank, until): CallId, since: i64) -> (BTreeMap<String, i64>, Vec<(CallId, i64)>) {
        let (mut times, mut waits) = (BTreeMap::new(), Vec::new());
        let (mut previous, mut left) = ("start".to_string(), 0);
        for id in self.ids(rank).take(until + 1) {
            let call = self.call(id);
            let name = format!("{} {}", call.name, call.line);
            *times.entry(format!("{previous} to {name}")).or_default() +=
                self.length(since.max(left), call.enter);
            if id.1 < until {
                let released = self.wait(id).map_or(call.enter, |wait| wait.until);
                waits.push((id, self.length(since.max(call.enter), released)));
                *times.entry(name.clone()).or_default() += self.length(since.max(released), call.leave);
            }
            (previous, left) = (name, call.leave);
        }
        (times, waits)
    }

    /// By rank, and what is unexplained.
    pub fn caused(&self) -> (Vec<f64>, f64) {
        let mut waits: Vec<(CallId, Wait)> =
            self.all_ids().filter_map(|id| Some((id, self.wait(id)?))).collect();
        waits.sort_by_key(|&(id, wait)| std::cmp::Reverse((wait.until, self.call(id).leave)));
        let (mut caused, mut unexplained) = (vec![0.0; self.calls.len()], 0.0);
        let mut costs: BTreeMap<CallId, f64> =
            waits.iter().map(|&(id, wait)| (id, wait.length as f64)).collect();
        while !costs.is_empty() {
            for &(id, wait) in &waits {
                let Some(cost) = costs.remove(&id) else { continue };
                let since = self.last_meeting(id, wait.cause);
                let ((late, own_waits), (early, _)) =
                    (self.history(wait.cause, since), self.history(id, since));
                let excess: i64 =
                    late.iter().map(|(name, ms)| (ms - early.get(name).unwrap_or(&0)).max(0)).sum();
                let whole = (excess + own_waits.iter().map(|it| it.1).sum::<i64>()) as f64;
                if whole == 0.0 {
                    unexplained += cost;
                    continue;
                }
                caused[wait.cause.0] += cost * excess as f64 / whole;
                for (earlier, ms) in own_waits.into_iter().filter(|it| it.1 > 0) {
                    *costs.entry(earlier).or_default() += cost * ms as f64 / whole;
                }
            }
        }
        (caused, unexplained)
    }

    /// The critical path's time on each rank.
    pub fn path(&self) -> Vec<i64> {
        let last = |rank: usize| (rank, self.calls[rank].len() - 1);
        let mut id = (0..self.calls.len()).map(last).max_by_key(|&id| self.call(id).enter).unwrap();
        let (mut times, mut until) = (vec![0; self.calls.len()], self.call(id).enter);
        while let Some(wait) = self.ids(id.0).take(id.1).filter_map(|earlier| self.wait(earlier)).last() {
            times[id.0] += until - wait.until;
            (id, until) = (wait.cause, wait.until);
        }
        times[id.0] += self.length(0, until);
        times
    }
}
