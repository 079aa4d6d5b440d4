//! Tells the rank that failed first from those that a launcher, or somebody outside, then stopped.

use rankscope_trace::timeline::{Outcome, Step};
use rankscope_trace::{RunTime, Timeline};
use rustc_hash::FxHashMap;

use super::exit::{Cause, Exit, STOPPED_CODES};

/// A signal for a whole job reaches all of its ranks, and its supervisor, within this time.
const WAVE_NS: i64 = 500_000_000;
/// Less is enough after an end that nobody saw, whose `by` is already the latest that it can have been.
const UNSEEN_WAVE_NS: i64 = 200_000_000;
/// Ranks that exit with the same code within this time have one cause.
const TOGETHER_NS: i64 = 50_000_000;
/// For so long after an order to stop, even a crash is put down to that.
const GRACE_NS: i64 = 60_000_000_000;
/// Taken for a clock that has no bound.
const UNBOUNDED_NS: i64 = 100_000_000;

/// Those by which a whole job is usually stopped.
const STOP_SIGNALS: [&str; 3] = ["SIGHUP", "SIGINT", "SIGTERM"];

/// Who began a step's bad end.
pub enum First<'a> {
    Rank(&'a Exit<'a>),
    /// One of these, or for `SIGKILL` and unknown causes perhaps somebody outside.
    Among(Vec<&'a Exit<'a>>),
    /// Somebody outside, who ended these.
    Outside(Vec<&'a Exit<'a>>),
}

/// `exits` is in order of `by`, and not empty.
pub fn first<'a>(timeline: &Timeline, step: &Step, exits: &'a [Exit<'a>]) -> First<'a> {
    let earliest = &exits[0];
    let slack = Slack::of(timeline);
    let within = |ns: i64| -> Vec<&Exit> {
        exits.iter().filter(|exit| exit.after - earliest.by <= ns + slack.between(earliest, exit)).collect()
    };
    let rivals = within(0);
    let wave = within(if earliest.cause == Cause::Unknown { UNSEEN_WAVE_NS } else { WAVE_NS });
    let is_silent = |exit: &&Exit| matches!(exit.cause, Cause::Kill | Cause::Unknown);
    if follows_order_to_stop(timeline, step, earliest) || is_cancelled_quietly(timeline, step, &wave) {
        return First::Outside(wave);
    }
    if rivals.iter().any(|exit| exit.is_own()) {
        // Handlers that answer one signal all exit alike, and so do ranks that meet the same bad input.
        let is_alike = |exit: &&Exit| exit.cause == Cause::Code && exit.code == earliest.code;
        if earliest.cause == Cause::Code && within(TOGETHER_NS).into_iter().filter(is_alike).count() > 1 {
            return one_of(wave.into_iter().filter(is_alike));
        }
        let is_settled = rivals.iter().any(|exit| exit.is_spontaneous());
        // A rank can break off its connections and then take longer to exit than those that it has upset.
        let rivals = if is_settled { rivals } else { with_own(rivals, &wave) };
        return one_of(rivals.into_iter().filter(|exit| exit.is_own() || !is_settled && is_silent(exit)));
    }
    if !rivals.iter().any(is_silent) {
        // A launcher uses the same signals as a user does, so mostly only time tells them apart.
        let is_common = earliest.signal.is_none_or(|signal| STOP_SIGNALS.contains(&signal));
        let is_alone = earliest.rank.death.as_ref().is_some_and(|death| death.is_alone == Some(true));
        let were_others_killed = wave[1..].iter().all(|exit| exit.cause == Cause::Kill);
        let is_unique = wave[1..].iter().all(|exit| exit.signal != earliest.signal);
        return match () {
            _ if step.ranks == 1 => First::Outside(wave),
            _ if wave.len() == 1 || is_unique && !is_common || were_others_killed && is_alone => {
                First::Rank(earliest)
            }
            // The launcher's answer to the first death may have overtaken a signal that was for all.
            _ if were_others_killed => First::Among(wave),
            _ => First::Outside(wave),
        };
    }
    let suspects: Vec<&Exit> = wave.iter().copied().filter(is_silent).collect();
    match suspects[..] {
        // Whoever stops a job sends SIGKILL last, and never first.
        [only] if only.cause == Cause::Kill => First::Rank(only),
        [only] if wave.len() == 1 && only.rank.active && exits.len() > 1 => First::Rank(only),
        _ if rivals.len() == 1 && was_killed_alone(earliest, exits) => First::Rank(earliest),
        _ if wave.iter().all(|exit| !exit.is_own()) && was_stopped(timeline, step) => First::Outside(wave),
        _ => First::Among(wave.into_iter().filter(|exit| exit.is_own() || is_silent(exit)).collect()),
    }
}

/// Adds those of `wave` that exited with an error of their own.
fn with_own<'a>(rivals: Vec<&'a Exit<'a>>, wave: &[&'a Exit<'a>]) -> Vec<&'a Exit<'a>> {
    let is_rival = |exit: &Exit| rivals.iter().any(|rival| rival.rank.id == exit.rank.id);
    wave.iter()
        .copied()
        .filter(|exit| is_rival(exit) || exit.is_own() && exit.cause != Cause::Desertion)
        .collect()
}

fn one_of<'a>(suspects: impl Iterator<Item = &'a Exit<'a>>) -> First<'a> {
    let suspects: Vec<&Exit> = suspects.collect();
    if let [only] = suspects[..] { First::Rank(only) } else { First::Among(suspects) }
}

/// Where all die of `SIGKILL`: one from outside would have hit the node's other ranks at once. Between nodes
/// it may take as long as a launcher does to react, so there the order counts only where that is its way.
fn was_killed_alone(first: &Exit, exits: &[Exit]) -> bool {
    let has_neighbour = exits[1..].iter().any(|exit| exit.rank.node == first.rank.node);
    let is_alone = first.rank.death.as_ref().and_then(|death| death.is_alone);
    first.cause == Cause::Kill
        && if has_neighbour { is_alone == Some(true) } else { first.rank.is_under_hydra }
}

fn follows_order_to_stop(timeline: &Timeline, step: &Step, exit: &Exit) -> bool {
    let job = &timeline.job;
    let Some(told) = job.stop_wall_ns.map(|wall_ns| RunTime(wall_ns.saturating_sub(job.start_wall_ns)))
    else {
        return false;
    };
    match exit.cause {
        Cause::Kill | Cause::Stop | Cause::Unknown => told - exit.by <= WAVE_NS,
        // A script may go on after the order, and a rank may ignore it.
        _ if step.start_ns > told || exit.by - told > GRACE_NS => false,
        Cause::Code | Cause::Desertion => told - exit.by <= WAVE_NS,
        Cause::Abort | Cause::Crash => told <= exit.by,
        Cause::OutOfMemory => false,
    }
}

/// The supervisor hears nothing of a script's own `timeout`, or of `scancel` for an allocation that `srun` made.
/// Ranks with a handler answer those by exiting.
fn is_cancelled_quietly(timeline: &Timeline, step: &Step, wave: &[&Exit]) -> bool {
    let is_answer = |exit: &&Exit| matches!(exit.cause, Cause::Code | Cause::Desertion | Cause::Stop);
    let is_hit_too = |exit: &&Exit| exit.cause == Cause::Stop && exit.rank.node == wave[0].rank.node;
    let had_company = wave[0].rank.death.as_ref().is_some_and(|death| death.is_alone == Some(false))
        && wave.iter().any(is_hit_too);
    let is_stopped = had_company || timeline.job.stop_wall_ns.is_none() && was_stopped(timeline, step);
    is_stopped && wave.len() > 1 && wave.iter().all(is_answer)
}

/// Whether the job's own end says that it was stopped during this step. An exit code of 137 does not, since
/// launchers pass on that of a rank.
fn was_stopped(timeline: &Timeline, step: &Step) -> bool {
    let job = &timeline.job;
    job.outcome == Outcome::Killed
        && job.exit_code.is_none_or(|code| STOPPED_CODES.contains(&code))
        && is_last(timeline, step)
}

/// Whether no step began after this one had ended.
pub fn is_last(timeline: &Timeline, step: &Step) -> bool {
    timeline.steps.last().is_none_or(|last| last.start_ns <= step.end_ns)
}

/// How wrong each node's clock may be.
struct Slack<'a>(FxHashMap<&'a str, i64>);

impl<'a> Slack<'a> {
    fn of(timeline: &'a Timeline) -> Slack<'a> {
        Slack(
            timeline.nodes.iter().map(|node| (&*node.name, node.bound_ns.unwrap_or(UNBOUNDED_NS))).collect(),
        )
    }

    fn between(&self, a: &Exit, b: &Exit) -> i64 {
        let bound_ns = |exit: &Exit| self.0.get(&*exit.rank.node).copied().unwrap_or(UNBOUNDED_NS);
        if a.rank.node == b.rank.node { 0 } else { bound_ns(a) + bound_ns(b) }
    }
}
