//! Runs a message-passing program on paper. It knows which call matched which, so it can be compared
//! with the analysis, and run again with a fault taken out to see what that really saves.

use rankscope_analysis::WaitKind;
use rankscope_trace::sketch::{Sketch, Stroke, mpi, on, sampled};
use rankscope_trace::{Kind, Peer, Phase, Role, State, Timeline, Track};

/// A rank, and a place among its calls.
pub type CallId = (usize, usize);

#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub line: u32,
    pub enter: i64,
    pub leave: i64,
    /// The posts that it may have waited for.
    pub partners: Vec<(WaitKind, CallId)>,
    /// The ranks that all met in it.
    pub meeting: Vec<usize>,
    group: Vec<usize>,
    operations: Vec<(Role, Phase, Option<usize>, u64)>,
}

#[derive(Clone)]
pub struct Program {
    /// What every transfer takes.
    pub latency: i64,
    pub now: Vec<i64>,
    pub calls: Vec<Vec<Call>>,
    others: Vec<Vec<Stroke>>,
}

impl Program {
    pub fn new(ranks: usize, latency: i64) -> Program {
        Program {
            latency,
            now: vec![0; ranks],
            calls: vec![Vec::new(); ranks],
            others: vec![Vec::new(); ranks],
        }
    }

    pub fn everybody(&self) -> Vec<usize> {
        (0..self.now.len()).collect()
    }

    pub fn length(&self) -> i64 {
        *self.now.iter().max().unwrap()
    }

    /// The time of all ranks outside their calls.
    pub fn work_ms(&self) -> i64 {
        self.now.iter().sum::<i64>()
            - self.calls.iter().flatten().map(|call| call.leave - call.enter).sum::<i64>()
    }

    pub fn work(&mut self, rank: usize, ms: i64) {
        self.now[rank] += ms;
    }

    pub fn all_work(&mut self, ms: impl Fn(usize) -> i64) {
        self.everybody().into_iter().for_each(|rank| self.work(rank, ms(rank)));
    }

    /// Work that samples see.
    pub fn spend(&mut self, rank: usize, state: State, stack: &[&str], ms: i64) {
        self.others[rank].push(sampled(state, stack, self.now[rank], self.now[rank] + ms));
        self.work(rank, ms);
    }

    /// Anything else, at times of its own.
    pub fn add(&mut self, rank: usize, stroke: Stroke) {
        self.others[rank].push(stroke);
    }

    pub fn range(&mut self, rank: usize, name: &str, start: i64) {
        self.others[rank].push(on(Track::on_thread(Kind::Range, 1), name, start, self.now[rank]));
    }

    fn enter(&mut self, rank: usize, name: &'static str, line: u32) -> CallId {
        let (enter, (partners, meeting, group, operations)) = (self.now[rank], Default::default());
        self.calls[rank].push(Call { name, line, enter, leave: enter, partners, meeting, group, operations });
        (rank, self.calls[rank].len() - 1)
    }

    pub fn call(&self, (rank, index): CallId) -> &Call {
        &self.calls[rank][index]
    }

    fn does(&mut self, id: CallId, role: Role, phase: Phase, peer: Option<usize>, request: u64) {
        self.calls[id.0][id.1].operations.push((role, phase, peer, request));
    }

    /// It ends one transfer after the last of these posts, and of its own start.
    fn leave(&mut self, id: CallId, partners: Vec<(WaitKind, CallId)>) {
        let ready = partners.iter().map(|&(_, it)| self.call(it).enter).fold(self.call(id).enter, i64::max);
        self.now[id.0] = ready + self.latency;
        let call = &mut self.calls[id.0][id.1];
        (call.leave, call.partners) = (ready + self.latency, partners);
    }

    /// A send that returns at once.
    pub fn send(&mut self, from: usize, to: usize, line: u32) -> CallId {
        let send = self.enter(from, "MPI_Send", line);
        self.does(send, Role::Send, Phase::Whole, Some(to), 0);
        send
    }

    pub fn receive(&mut self, rank: usize, send: CallId, line: u32) -> CallId {
        let receive = self.enter(rank, "MPI_Recv", line);
        self.does(receive, Role::Receive, Phase::Whole, Some(send.0), 0);
        self.leave(receive, vec![(WaitKind::LateSender, send)]);
        receive
    }

    pub fn message(&mut self, from: usize, to: usize, line: u32) {
        let send = self.send(from, to, line);
        self.receive(to, send, line + 1);
    }

    pub fn rendezvous(&mut self, from: usize, to: usize, line: u32) {
        let send = self.send(from, to, line);
        let receive = self.receive(to, send, line + 1);
        self.calls[from][send.1].name = "MPI_Ssend";
        self.leave(send, vec![(WaitKind::LateReceiver, receive)]);
    }

    /// Posts these messages, works, and then each receiver waits for all of its own.
    pub fn exchange(&mut self, pairs: &[(usize, usize)], line: u32, meanwhile: i64) {
        let mut posts = Vec::new();
        for &(from, to) in pairs {
            let post = self.enter(to, "MPI_Irecv", line);
            self.does(post, Role::Receive, Phase::Post, Some(from), post.1 as u64 + 1);
            posts.push((post, self.send(from, to, line + 1)));
        }
        for rank in self.everybody().into_iter().filter(|&rank| pairs.iter().any(|pair| pair.1 == rank)) {
            self.work(rank, meanwhile);
            let wait = self.enter(rank, "MPI_Waitall", line + 2);
            let own = || posts.iter().filter(|(post, _)| post.0 == rank);
            own().for_each(|(post, send)| {
                self.does(wait, Role::Receive, Phase::Complete, Some(send.0), post.1 as u64 + 1)
            });
            self.leave(wait, own().map(|&(_, send)| (WaitKind::LateSender, send)).collect());
        }
    }

    pub fn halo(&mut self, line: u32) {
        let size = self.now.len();
        let pairs: Vec<_> =
            (0..size).flat_map(|rank| [(rank, (rank + 1) % size), ((rank + 1) % size, rank)]).collect();
        self.exchange(&pairs, line, 0);
    }

    pub fn allreduce(&mut self, line: u32) {
        self.collective(Role::AllToAll, &self.everybody(), 0, line);
    }

    /// All meet in a call of which only the times are recorded.
    pub fn unknown_collective(&mut self, line: u32) {
        self.allreduce(line);
        for call in self.calls.iter_mut().filter_map(|calls| calls.last_mut()) {
            (call.name, call.operations) = ("MPI_Unheard_of", Vec::new());
        }
    }

    pub fn collective(&mut self, role: Role, group: &[usize], root: usize, line: u32) {
        let name = match role {
            Role::AllToAll => "MPI_Allreduce",
            Role::OneToAll => "MPI_Bcast",
            _ => "MPI_Reduce",
        };
        let parts: Vec<CallId> = group.iter().map(|&rank| self.enter(rank, name, line)).collect();
        for &part in &parts {
            self.does(part, role, Phase::Whole, (role != Role::AllToAll).then_some(root), 0);
            let is_awaited = |other: &&CallId| match role {
                Role::AllToAll => true,
                Role::OneToAll => other.0 == root,
                _ => part.0 == root,
            };
            self.leave(part, parts.iter().filter(is_awaited).map(|&it| (WaitKind::Collective, it)).collect());
            let call = &mut self.calls[part.0][part.1];
            call.group = group.into();
            call.meeting = if role == Role::AllToAll { group.into() } else { Vec::new() };
        }
    }

    pub fn sketch(&self) -> Sketch {
        self.sketch_as(&self.everybody(), |sketch, _| sketch)
    }

    /// Each rank gets the number that stands at its place, and then goes through `finish`.
    pub fn sketch_as(&self, numbers: &[usize], finish: impl Fn(Sketch, usize) -> Sketch) -> Sketch {
        let number = |rank: usize| numbers[rank] as u32;
        let stroke = |call: &Call| {
            let add = |stroke: Stroke, &(role, phase, peer, request): &(Role, Phase, Option<usize>, u64)| {
                stroke.with(role, phase, peer.map_or(Peer::Nobody, |peer| Peer::Rank(number(peer))), request)
            };
            let stroke =
                call.operations.iter().fold(mpi(call.name, call.enter, call.leave).at_line(call.line), add);
            let group: Vec<u32> = call.group.iter().map(|&rank| number(rank)).collect();
            if group.is_empty() { stroke } else { stroke.among(&group) }
        };
        self.everybody().into_iter().fold(Timeline::sketch(), |sketch, rank| {
            // A rank enters MPI_Finalize after its last stroke.
            let end = on(Track::on_thread(Kind::Range, 1), "end", self.now[rank], self.now[rank]);
            let strokes = self.calls[rank].iter().map(stroke).chain(self.others[rank].clone()).chain([end]);
            finish(sketch.rank(number(rank), strokes), rank)
        })
    }
}
