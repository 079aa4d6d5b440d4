//! Finds out how and when each process ends, though the agent is not its parent.
//!
//! A process's wait status can be read from `/proc` while it dies, and its lifeline says when to look. From
//! Linux 6.15 a pidfd keeps the status for one who comes too late.

mod memory;
mod pidfd;
mod stat;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use rankscope_spool::clock::now_ns;
use rankscope_spool::journal::{Content, Frame};
use rankscope_spool::{Bell, ProcessKey, Spool};
use rankscope_trace::{Death, NodeTime};

use self::memory::OomCounts;
use self::pidfd::Pidfd;
use self::stat::Identity;

/// A process that has not taken up its lifeline by then has only registered, and never will.
const LIFELINE_PATIENCE_NS: u64 = 10_000_000_000;
/// How often kills for memory that were of other processes are written off.
const RECOUNT_PERIOD_NS: u64 = 5_000_000_000;
const STACK_BYTES: usize = 128 << 10;

/// Watches the processes of one node.
pub struct Witness {
    subjects: BTreeMap<Identity, Subject>,
    /// Spools whose lifeline nobody holds yet, with the time at which they were found.
    unheld: Vec<(Identity, Arc<Spool>, u64)>,
    /// The processes that have a lifeline, for the threads that wait on those.
    ranks: Arc<Mutex<Vec<Identity>>>,
    channel: (Sender<Glimpse>, Receiver<Glimpse>),
    recounted_ns: u64,
    /// Rung once a glimpse has been sent.
    bell: Arc<Bell>,
}

struct Subject {
    /// A process registers again when it wakes or calls `exec`.
    keys: Vec<ProcessKey>,
    pidfd: Option<Pidfd>,
    /// The last time at which it is known not to have been dead.
    alive_ns: u64,
    /// The spool with its lifeline, and the thread that waits on that.
    spool: Option<Arc<Spool>>,
    follower: Option<JoinHandle<()>>,
    oom: OomCounts,
}

/// What was seen of a process once its lifeline had broken.
struct Glimpse {
    process: Identity,
    time_ns: u64,
    /// `None` if it had already been reaped.
    status: Option<ExitStatus>,
    /// Whether it was still dying, so that nothing can have followed from its death yet.
    is_prompt: bool,
    is_alone: Option<bool>,
}

impl Witness {
    pub fn new(bell: Arc<Bell>) -> Witness {
        Witness {
            subjects: BTreeMap::new(),
            unheld: Vec::new(),
            ranks: Arc::default(),
            channel: mpsc::channel(),
            recounted_ns: now_ns(),
            bell,
        }
    }

    /// Watches the owner of a spool, which has this number here.
    pub fn watch(&mut self, pid: u32, spool: Arc<Spool>) {
        let key = spool.key();
        let (pidfd, process) = (Pidfd::open(pid), Identity::of(pid));
        // Checked last, so that it also vouches for the two above.
        let Some(process) =
            process.filter(|process| spool.inode().is_some_and(|inode| process.has_mapped(inode)))
        else {
            return;
        };
        let new = || Subject {
            keys: Vec::new(),
            pidfd,
            alive_ns: now_ns(),
            spool: None,
            follower: None,
            oom: OomCounts::of(pid),
        };
        // A starter may have moved it to another cgroup before its `exec`.
        let look_again = |subject: &mut Subject| subject.oom = OomCounts::of(pid);
        self.subjects.entry(process).and_modify(look_again).or_insert_with(new).keys.push(key);
        self.unheld.push((process, spool, now_ns()));
    }

    /// The deaths since the last look, as frames for the journal.
    pub fn look(&mut self) -> Vec<(Frame, Vec<u8>)> {
        self.follow_lifelines();
        let began_ns = now_ns();
        let mut ended =
            pidfd::ended(self.subjects.iter().filter_map(|(id, it)| Some((*id, it.pidfd.as_ref()?))));
        for (process, subject) in &mut self.subjects {
            let may_be_dead = subject.spool.as_ref().is_some_and(|it| it.has_lost_lifeline())
                || ended.binary_search(process).is_ok();
            subject.alive_ns = if may_be_dead { subject.alive_ns } else { began_ns };
            // After an `exec` the process lives on, and its old spool's memory must not.
            subject.spool = subject.spool.take().filter(|_| subject.is_followed());
        }
        // A follower knows more than a pidfd does, so it is heard first.
        ended.retain(|process| !self.subjects[process].is_followed());
        let glimpses: Vec<Glimpse> = self.channel.1.try_iter().collect();
        let unseen = |process: Identity| {
            let status = process.stat().and_then(|stat| stat.exit_status());
            Glimpse { process, time_ns: now_ns(), status, is_prompt: false, is_alone: None }
        };
        let mut news = Vec::new();
        for glimpse in glimpses.into_iter().chain(ended.into_iter().map(unseen)) {
            if let Some(subject) = self.subjects.remove(&glimpse.process) {
                lock(&self.ranks).retain(|&rank| rank != glimpse.process);
                let death = subject.death(&glimpse);
                let json = serde_json::to_vec(&death).unwrap_or_default();
                let frame = |key| Frame::new(Content::Death, key, death.by.0 as u64);
                news.extend(subject.keys.iter().map(|&key| (frame(key), json.clone())));
            }
        }
        if began_ns - self.recounted_ns > RECOUNT_PERIOD_NS {
            self.recounted_ns = began_ns;
            memory::recount(self.subjects.values_mut().map(|subject| &mut subject.oom));
        }
        news
    }

    /// The same, with a moment's wait for those whose spools were let go while they were still dying.
    pub fn finish(&mut self) -> Vec<(Frame, Vec<u8>)> {
        let mut news = Vec::new();
        for _ in 0..500 {
            news.extend(self.look());
            let is_due = |(process, subject): (&Identity, &Subject)| {
                let will_be_heard = subject.pidfd.is_some() || subject.follower.is_some();
                will_be_heard && process.stat().is_none_or(|stat| stat.is_doomed())
            };
            if !self.subjects.iter().any(is_due) {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        news
    }

    fn follow_lifelines(&mut self) {
        for (process, spool, _) in self.unheld.extract_if(.., |(_, spool, _)| spool.has_lifeline()) {
            let (ranks, seen, bell) = (self.ranks.clone(), self.channel.0.clone(), self.bell.clone());
            let Some(subject) = self.subjects.get_mut(&process) else { continue };
            subject.spool = Some(spool.clone());
            let follow = move || {
                await_death(process, &spool, &ranks).into_iter().for_each(|it| drop(seen.send(it)));
                bell.ring();
            };
            let thread = std::thread::Builder::new().name("witness".into()).stack_size(STACK_BYTES);
            lock(&self.ranks).push(process);
            subject.follower = thread.spawn(follow).ok();
        }
        self.unheld.retain(|&(_, _, found_ns)| now_ns() - found_ns < LIFELINE_PATIENCE_NS);
    }
}

impl Subject {
    fn is_followed(&self) -> bool {
        self.follower.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    fn death(&self, glimpse: &Glimpse) -> Death {
        let status = glimpse.status.or_else(|| self.pidfd.as_ref()?.exit_status());
        // A wrapper passes on its child's end as a code.
        let is_kill = |status: ExitStatus| {
            status.signal().or(status.code().map(|code| code - 128)) == Some(libc::SIGKILL)
        };
        let may_be_oom = status.is_none_or(is_kill);
        let after_ns = if glimpse.is_prompt { glimpse.time_ns } else { self.alive_ns.min(glimpse.time_ns) };
        Death {
            after: NodeTime::from_ns(after_ns),
            by: NodeTime::from_ns(glimpse.time_ns),
            signal: status.and_then(|status| status.signal()).map(signal_name),
            exit_code: status.and_then(|status| status.code()).map(|code| code as u8),
            out_of_memory: if may_be_oom { self.oom.has_risen() } else { Some(false) },
            is_alone: glimpse.is_alone,
        }
    }
}

/// `None` if the process only called `exec`.
fn await_death(process: Identity, spool: &Spool, ranks: &Mutex<Vec<Identity>>) -> Option<Glimpse> {
    spool.await_lifeline();
    let (time_ns, first) = (now_ns(), process.stat());
    let is_prompt = first.as_ref().is_some_and(|stat| !stat.is_over());
    let others: Vec<Identity> = lock(ranks).iter().copied().filter(|&rank| rank != process).collect();
    let are_well = || others.iter().all(|rank| rank.stat().is_some_and(|stat| !stat.is_doomed()));
    // Once its files are closed, the launcher may be what has harmed the others.
    let look_around = || Some(are_well()).filter(|&are_well| are_well || spool.owner_is_alive());
    let is_alone = (is_prompt && !others.is_empty()).then(look_around).flatten();
    let mut glimpse =
        Glimpse { process, time_ns, status: first.and_then(|it| it.exit_status()), is_prompt, is_alone };
    // The main thread, whose status it is, may have yet to follow, or be writing a core file.
    while glimpse.status.is_none() {
        let was_held = spool.owner_is_alive();
        let Some(stat) = process.stat() else { break };
        glimpse.status = stat.exit_status();
        if glimpse.status.is_none() && !was_held {
            return None;
        }
        std::thread::sleep(Duration::from_nanos(((now_ns() - time_ns) / 4).clamp(50_000, 2_000_000)));
    }
    if is_alone == Some(true) {
        // Whoever signals all ranks in turn may have given way to this very thread.
        std::thread::sleep(Duration::from_millis(1));
        glimpse.is_alone = look_around().or(is_alone);
    }
    Some(glimpse)
}

/// By name, since the numbers differ between architectures.
fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
