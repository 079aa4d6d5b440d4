//! Reads what a call does from its arguments, before and after MPI has seen them.

use rankscope_spool::mpi::{ANY, Action, Part, UNKNOWN_BYTES};
use rankscope_spool::{Definition, Dependent};

use super::library::{Library, UNDEFINED};
use super::shape::{Amount, Arguments, Collective, Function, Makers, Mode, Shape, Which};
use super::thread::{Lane, Record};
use super::{amount, communicator};
use crate::recorder;

/// Set in a persistent collective's request, it gives a handle that no communicator, window or file has.
const OF_REQUEST: u64 = 1 << 63;

/// One call in progress. Its methods are inlined, so that a constant shape leaves only the code that it needs.
pub struct Call<'a> {
    library: &'a Library,
    pub arguments: &'a mut Arguments,
    pub lane: &'a mut Lane,
    pub record: Record,
    /// What the call does, as far as that is known on entry.
    parts: [Part; 2],
    known: usize,
    /// The handle that the call is to free, which it will overwrite.
    freed: u64,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(library: &'a Library, arguments: &'a mut Arguments, lane: &'a mut Lane) -> Call<'a> {
        let parts = [Part::new(Action::Transfer, 0); 2];
        Call { library, arguments, lane, record: Record::EMPTY, parts, known: 0, freed: 0 }
    }

    /// Notes what the call is about to overwrite, and makes sure that it fills in a status.
    ///
    /// # Safety
    /// The arguments must be the application's. They may be null, which MPI will report.
    #[inline(always)]
    pub unsafe fn before(&mut self, shape: &Shape) {
        let persistent =
            |mode, action: Action| if mode == Mode::Persistent { action.prepared() } else { action };
        // SAFETY: the caller's promise.
        unsafe {
            match *shape {
                Shape::Send(mode) => self.expect_message(persistent(mode, Action::Send), 3, 5),
                Shape::Receive(mode) => {
                    self.expect_message(persistent(mode, Action::Receive), 3, 5);
                    self.want_statuses(6, usize::from(mode == Mode::Blocking));
                }
                Shape::Exchange { mode, replace } => {
                    let (source, communicator) = if replace { (5, 7) } else { (8, 10) };
                    self.expect_message(Action::Send, 3, communicator);
                    self.expect_message(Action::Receive, source, communicator);
                    self.want_statuses(communicator + 1, usize::from(mode == Mode::Blocking));
                }
                Shape::Probe { matched, poll } => {
                    self.expect_message(if matched { Action::Receive } else { Action::Probe }, 0, 2);
                    self.want_statuses(3 + usize::from(poll) + usize::from(matched), 1);
                }
                Shape::ReceiveMatched(mode) => {
                    self.keep_handles(3, 1);
                    self.want_statuses(4, usize::from(mode == Mode::Blocking));
                }
                Shape::FreeRequest => self.keep_handles(0, 1),
                Shape::Complete { which, status, .. } => self.before_completion(which, status),
                Shape::Collective(Collective { communicator, .. }, Mode::Persistent) => {
                    self.expect_collective(self.handle(communicator));
                }
                Shape::Collective(collective, _) => self.expect(self.part_in(collective)),
                Shape::NewCommunicator(_, Makers::Parent | Makers::ParentLater) | Shape::OpenFile => {
                    self.expect_collective(self.handle(0));
                }
                Shape::NewWindow { communicator: at, .. } | Shape::Fence(at) => {
                    self.expect_collective(self.handle(at))
                }
                Shape::Free { is_collective } if self.arguments.words[0] != 0 => {
                    self.freed = self.library.read_handle(self.arguments, 0, 0);
                    if is_collective {
                        self.expect_collective(self.freed);
                    }
                }
                Shape::Remote { rank, window, .. } => {
                    let peer = rank.map_or(ANY, |at| self.peer(at));
                    self.expect(Part { peer, ..Part::new(Action::Remote, self.handle(window)) });
                }
                // A file's handle is a pointer in every interface.
                Shape::FileCollective { .. } => self.expect_collective(self.arguments.words[0] as u64),
                Shape::CloseFile if self.arguments.words[0] != 0 => {
                    self.freed = self.arguments.read(0, 0);
                    self.expect_collective(self.freed);
                }
                _ => {}
            }
        }
    }

    /// Publishes the call, so that it shows if it never returns.
    #[inline(always)]
    pub fn enter(&mut self, function: u16, start_ns: u64, site: u64) {
        self.lane.ring.enter(function, start_ns, site, &self.parts[..self.known]);
    }

    /// Whether it is a poll that has no parts to add.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline(always)]
    pub unsafe fn has_found_nothing(&self, shape: &Shape) -> bool {
        // SAFETY: MPI has written each of the arguments that are read here.
        let read = |at| unsafe { self.arguments.read::<i32>(at, 0) };
        match *shape {
            Shape::Probe { poll: true, .. } => read(3) == 0,
            Shape::Complete { which: Which::Any, flag: Some(at), .. } => {
                read(at) == 0 || read(2) == UNDEFINED
            }
            Shape::Complete { flag: Some(at), .. } => read(at) == 0,
            Shape::Complete { which: Which::Some, .. } => [0, UNDEFINED].contains(&read(2)),
            _ => false,
        }
    }

    /// Adds the call's parts to the lane's record.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline(always)]
    pub unsafe fn after(&mut self, function: &Function, start_ns: u64, end_ns: u64) {
        let [first, second] = self.parts;
        let shape = &function.shape;
        // SAFETY: MPI has read or written each of the arguments that are read here.
        unsafe {
            match *shape {
                Shape::Send(mode) => self.add_posted(first, Amount::Count(1, 2), mode, 6),
                Shape::Receive(Mode::Blocking) => self.add(self.with_status(first, 6, 0)),
                Shape::Receive(mode) => self.add_posted(first, Amount::Count(1, 2), mode, 6),
                Shape::Exchange { mode, replace } => {
                    let (last, room) =
                        if replace { (8, Amount::Count(1, 2)) } else { (11, Amount::Count(6, 7)) };
                    self.add_posted(first, Amount::Count(1, 2), mode, last);
                    match mode {
                        Mode::Blocking => self.add(self.with_status(second, last, 0)),
                        _ => self.add_posted(second, room, mode, last),
                    }
                }
                Shape::Probe { matched, poll } if !poll || self.arguments.read::<i32>(3, 0) != 0 => {
                    // A matched probe is where the message is taken, so it counts as the post.
                    let message = 3 + usize::from(poll);
                    let request = if matched { self.returned(message) } else { 0 };
                    self.add(self.with_status(Part { request, ..first }, message + usize::from(matched), 0));
                }
                Shape::ReceiveMatched(Mode::Blocking) => self.add_completed(0, 4, 0),
                Shape::ReceiveMatched(_) => {
                    self.add(Part {
                        request: self.returned(4),
                        ..Part::new(Action::Adopt, self.lane.requests[0])
                    });
                }
                Shape::Start => self.add(on_request(Action::Start, self.returned(0))),
                Shape::StartAll => {
                    for i in 0..self.arguments.int(0) as usize {
                        self.add(on_request(Action::Start, self.library.read_handle(self.arguments, 1, i)));
                    }
                }
                Shape::FreeRequest => self.add(on_request(Action::Free, self.lane.requests[0])),
                Shape::Complete { which, flag, status }
                    if flag.is_none_or(|at| self.arguments.read::<i32>(at, 0) != 0) =>
                {
                    self.after_completion(which, status);
                }
                Shape::Collective(collective, Mode::Persistent) => {
                    self.after_persistent_collective(collective, function.name, start_ns)
                }
                Shape::Collective(collective, mode) => self.add(self.measured(first, collective, mode)),
                Shape::NewCommunicator(at, makers) => self.after_new_communicator(at, makers, end_ns),
                Shape::NewWindow { window, .. } => {
                    self.after_new_dependent(self.returned(window), "window", end_ns)
                }
                Shape::OpenFile => self.after_new_dependent(self.arguments.read(4, 0), "file", end_ns),
                Shape::Free { .. } | Shape::CloseFile => {
                    define(&Definition::Freed { time_ns: start_ns, handle: self.freed });
                    if self.known > 0 {
                        self.add(first);
                    }
                }
                Shape::Fence(_) => self.add(first),
                Shape::Remote { amount, .. } => self.add_posted(first, amount, Mode::Blocking, 0),
                Shape::Transfer(amount) => self.add_transfer(amount),
                Shape::FileCollective { amount, request } => {
                    self.add(Part { request: request.map_or(0, |at| self.returned(at)), ..first });
                    self.add_transfer(amount);
                }
                _ => {}
            }
        }
    }

    /// A program goes on after an error on a file, which only some ranks may have had. So such a call keeps its
    /// place among the collectives.
    #[inline(always)]
    pub fn after_failure(&mut self, shape: &Shape) {
        if matches!(shape, Shape::OpenFile | Shape::CloseFile | Shape::FileCollective { .. })
            && self.known > 0
        {
            self.add(self.parts[0]);
        }
    }

    #[inline(always)]
    unsafe fn before_completion(&mut self, which: Which, status: usize) {
        let (at, count) = match which {
            Which::One => (0, 1),
            _ => (1, self.arguments.int(0).max(0) as usize),
        };
        // SAFETY: as for `before`.
        unsafe { self.keep_handles(at, count) };
        self.want_statuses(status, if matches!(which, Which::Any) { 1 } else { count });
        if let [request] = self.lane.requests[..] {
            self.expect(on_request(Action::Complete, request));
        }
    }

    #[inline(always)]
    unsafe fn after_completion(&mut self, which: Which, status: usize) {
        // SAFETY: as for `after`.
        unsafe {
            match which {
                Which::One | Which::All => {
                    for i in 0..self.lane.requests.len() {
                        self.add_completed(i, status, i);
                    }
                }
                Which::Any | Which::Some if self.arguments.read::<i32>(2, 0) == UNDEFINED => {}
                Which::Any => self.add_completed(self.arguments.read::<i32>(2, 0) as usize, status, 0),
                Which::Some => {
                    for i in 0..self.arguments.read::<i32>(2, 0) as usize {
                        self.add_completed(self.arguments.read::<i32>(3, i) as usize, status, i);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn part_in(&self, Collective { action, root, communicator, .. }: Collective) -> Part {
        let part = Part::new(action, self.handle(communicator));
        Part { peer: root.map_or(part.peer, |at| self.peer(at)), ..part }
    }

    /// A part in a collective, with what is known only once the call has succeeded.
    #[inline(always)]
    unsafe fn measured(&self, mut part: Part, collective: Collective, mode: Mode) -> Part {
        // SAFETY: as for `after`.
        unsafe {
            // Between two groups, some ranks' counts and datatypes are ignored and may be junk.
            let plain = collective.root.is_none() && matches!(collective.amount, Amount::Count(..));
            if plain || part.object == self.library.world || !self.library.is_inter(part.object) {
                part.bytes = self.bytes(collective.amount, part.object);
            }
            if part.bytes == 0 {
                part.action = Action::Collective;
            }
            if mode != Mode::Blocking {
                part.request = self.returned(collective.request(mode));
            }
        }
        part
    }

    /// Ranks may start persistent collectives in different orders, so each is a dependent of its own.
    unsafe fn after_persistent_collective(&mut self, collective: Collective, name: &str, start_ns: u64) {
        // SAFETY: as for `after`.
        let part = unsafe { self.measured(self.part_in(collective), collective, Mode::Persistent) };
        let object = part.request | OF_REQUEST;
        self.after_new_dependent(object, name, start_ns);
        self.add(Part { action: part.action.prepared(), object, ..part });
    }

    #[inline(always)]
    unsafe fn after_new_communicator(&mut self, at: usize, makers: Makers, time_ns: u64) {
        let Some(recorder) = recorder::current() else { return };
        let mut part = self.parts[0];
        // SAFETY: as for `after`.
        unsafe {
            communicator::define(recorder, self.library, self.arguments, makers, self.returned(at), time_ns);
            if matches!(makers, Makers::ParentLater) {
                part.request = self.returned(at + 1);
            }
        }
        if self.known > 0 {
            self.add(part);
        }
    }

    /// Making one is a collective on its communicator.
    fn after_new_dependent(&mut self, handle: u64, label: &str, time_ns: u64) {
        let making = self.parts[0];
        define(&Definition::Dependent(Dependent {
            time_ns,
            handle,
            communicator: making.object,
            label: label.into(),
        }));
        self.add(making);
    }

    #[inline(always)]
    fn handle(&self, at: usize) -> u64 {
        self.library.handle(self.arguments, at)
    }

    #[inline(always)]
    fn peer(&self, at: usize) -> i32 {
        self.library.peer(self.arguments.int(at))
    }

    #[inline(always)]
    unsafe fn returned(&self, at: usize) -> u64 {
        // SAFETY: the caller names an argument through which MPI has returned a handle.
        unsafe { self.library.read_handle(self.arguments, at, 0) }
    }

    #[inline(always)]
    unsafe fn bytes(&self, amount: Amount, communicator: u64) -> u64 {
        // SAFETY: as for `after`.
        unsafe { amount::bytes(self.library, self.arguments, amount, communicator) }.unwrap_or(UNKNOWN_BYTES)
    }

    #[inline(always)]
    fn expect(&mut self, part: Part) {
        self.parts[self.known] = part;
        self.known += 1;
    }

    #[inline(always)]
    fn expect_collective(&mut self, object: u64) {
        self.expect(Part::new(Action::Collective, object));
    }

    /// The tag always follows the peer.
    #[inline(always)]
    fn expect_message(&mut self, action: Action, peer: usize, communicator: usize) {
        let tag = self.arguments.int(peer + 1).max(ANY);
        self.expect(Part { peer: self.peer(peer), tag, ..Part::new(action, self.handle(communicator)) });
    }

    #[inline(always)]
    unsafe fn keep_handles(&mut self, at: usize, count: usize) {
        let count = if self.arguments.words[at] == 0 { 0 } else { count };
        self.lane.requests.clear();
        // SAFETY: the application passed an array of that many.
        self.lane
            .requests
            .extend((0..count).map(|i| unsafe { self.library.read_handle(self.arguments, at, i) }));
    }

    /// Only a status tells who answered a wildcard, and how much arrived.
    #[inline(always)]
    fn want_statuses(&mut self, at: usize, count: usize) {
        if count > 0 && self.arguments.words[at] == self.library.status_ignore {
            if self.lane.statuses.len() < count {
                self.lane.statuses.resize(count.next_power_of_two(), [0; 4]);
            }
            self.arguments.words[at] = self.lane.statuses.as_mut_ptr() as usize;
        }
    }

    #[inline(always)]
    unsafe fn with_status(&self, part: Part, at: usize, index: usize) -> Part {
        // SAFETY: the caller names an array of statuses that MPI has filled this far.
        let (peer, tag, bytes) =
            unsafe { self.library.read_status(self.arguments.words[at] + index * self.library.status_bytes) };
        Part { peer, tag, bytes, ..part }
    }

    #[inline(always)]
    fn add(&mut self, part: Part) {
        self.record.add(self.lane, part);
    }

    #[inline(always)]
    unsafe fn add_posted(&mut self, part: Part, amount: Amount, mode: Mode, request: usize) {
        // SAFETY: as for `after`.
        let (bytes, request) = unsafe {
            (self.bytes(amount, 0), if mode == Mode::Blocking { 0 } else { self.returned(request) })
        };
        self.add(Part { bytes, request, ..part });
    }

    #[inline(always)]
    unsafe fn add_transfer(&mut self, amount: Amount) {
        // SAFETY: as for `after`.
        unsafe { self.add_posted(Part::new(Action::Transfer, 0), amount, Mode::Blocking, 0) }
    }

    #[inline(always)]
    unsafe fn add_completed(&mut self, request: usize, statuses: usize, index: usize) {
        if let Some(&request) = self.lane.requests.get(request).filter(|&&it| it != self.library.no_request) {
            // SAFETY: as for `after`.
            self.add(unsafe { self.with_status(on_request(Action::Complete, request), statuses, index) });
        }
    }
}

fn define(definition: &Definition) {
    recorder::current().inspect(|recorder| recorder.define(definition));
}

#[inline]
fn on_request(action: Action, request: u64) -> Part {
    Part { request, ..Part::new(action, 0) }
}
