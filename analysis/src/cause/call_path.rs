//! Finds the call path that holds the late ranks' extra time.

use std::collections::BTreeMap;

use rankscope_trace::{Frame, StackId, State, Timeline};
use rustc_hash::FxHashMap;

use crate::CallPath;
use crate::findings::thresholds::{LEAST_PATH_SHARES, RARER};
use crate::measure::hotspots::{is_main, own_frames};
use crate::measure::python;

/// A function, with all that it calls.
#[derive(Default)]
struct Function<'a> {
    late_ns: f64,
    usual_ns: f64,
    /// The extra time in its own code.
    own_ns: f64,
    /// The way to it on which the late ranks have most extra time, from the outermost frame to this.
    path: Vec<Frame<'a>>,
    path_ns: f64,
    /// The extra time at each line.
    lines: FxHashMap<Frame<'a>, f64>,
}

impl Function<'_> {
    fn extra_ns(&self) -> f64 {
        self.late_ns - self.usual_ns
    }

    /// Zero if only the late ranks run it.
    fn commonness(&self) -> f64 {
        self.usual_ns / self.late_ns
    }

    /// Whether it only passes calls on, from many callers, as one that walks a mesh does. Those say what the work is.
    fn is_dispatcher(&self) -> bool {
        2.0 * self.path_ns.max(self.own_ns) < self.extra_ns()
    }
}

/// `stacks` has the time of each on a late rank and on another.
pub fn of(timeline: &Timeline, mut stacks: Vec<(StackId, [f64; 2])>, state: State) -> Option<CallPath> {
    stacks.sort_by_key(|&(stack, _)| stack);
    // A sleeping thread's stack is read only now and then, so those that were stand for the rest.
    let sum = |side: usize, is_counted: fn(StackId) -> bool| -> f64 {
        stacks.iter().filter(|(stack, _)| is_counted(*stack)).map(|(_, weights)| weights[side]).sum()
    };
    let [late, usual] =
        [0, 1].map(|side| (sum(side, |_| true) + 1.0) / (sum(side, |it| it != StackId(0)) + 1.0));
    if !state.is_on_cpu() && late.max(usual) > 2.0 {
        return None;
    }
    stacks.retain(|&(stack, _)| stack != StackId(0));
    if !state.is_on_cpu() {
        stacks.iter_mut().for_each(|(_, weights)| *weights = [weights[0] * late, weights[1] * usual]);
    }
    let extra_ns: f64 = stacks.iter().map(|(_, [late, usual])| late - usual).sum();
    let named = functions(timeline, &stacks, |frame| frame.named.then_some(frame));
    // Every stack has `main`, so that is the answer only where nothing that it calls stands out.
    let mut found = LEAST_PATH_SHARES.iter().filter_map(|share| innermost(&named, share * extra_ns));
    let found = found.clone().find(|function| !function.path.last().is_some_and(is_main)).or(found.next());
    match found {
        // With no line, it says less than the calls around the extra time do.
        Some(function) if function.path.last().is_some_and(is_main) && function.lines.is_empty() => None,
        Some(function) => Some(describe(&named, function, extra_ns)),
        None => {
            // The name of a stripped library says more than an offset in it.
            let modules =
                functions(timeline, &stacks, |frame| Some(Frame::named(frame.module_name(), frame.module)));
            Some(describe(&modules, innermost(&modules, LEAST_PATH_SHARES[0] * extra_ns)?, extra_ns))
        }
    }
}

fn functions<'a>(
    timeline: &'a Timeline,
    stacks: &[(StackId, [f64; 2])],
    shown: fn(Frame<'a>) -> Option<Frame<'a>>,
) -> FxHashMap<&'a str, Function<'a>> {
    let mut functions: FxHashMap<&str, Function> = FxHashMap::default();
    // Each way to a function, with its extra time.
    let mut ways: BTreeMap<Vec<&str>, (Vec<Frame>, f64)> = BTreeMap::new();
    for &(stack, [late_ns, usual_ns]) in stacks {
        let innermost = own_frames(timeline, stack).next().and_then(shown);
        let mut frames: Vec<Frame> = own_frames(timeline, stack).filter_map(shown).collect();
        frames.reverse();
        frames.dedup_by_key(|frame| frame.function);
        for (depth, frame) in frames.iter().enumerate() {
            if frames[..depth].iter().any(|outer| outer.function == frame.function) {
                continue;
            }
            let function = functions.entry(frame.function).or_default();
            function.late_ns += late_ns;
            function.usual_ns += usual_ns;
            if innermost.is_some_and(|it| it.function == frame.function) {
                function.own_ns += late_ns - usual_ns;
            }
            let names = frames[..=depth].iter().map(|frame| frame.function).collect();
            ways.entry(names).or_insert_with(|| (frames[..=depth].into(), 0.0)).1 += late_ns - usual_ns;
            if frame.line.is_some() {
                *function.lines.entry(*frame).or_default() += late_ns - usual_ns;
            }
        }
    }
    for (names, (path, path_ns)) in ways {
        let function = functions.entry(names[names.len() - 1]).or_default();
        if function.path.is_empty() || path_ns > function.path_ns {
            (function.path, function.path_ns) = (path, path_ns);
        }
    }
    functions
}

/// Of the functions with so much extra time that call no other such, the one with most. A caller stands in for it
/// if that has about the same extra time, and the other ranks have less of it.
fn innermost<'f, 'a>(
    functions: &'f FxHashMap<&str, Function<'a>>,
    least_ns: f64,
) -> Option<&'f Function<'a>> {
    let large: Vec<(&str, &Function)> = functions
        .iter()
        .map(|(&name, function)| (name, function))
        .filter(|(_, function)| function.extra_ns() >= least_ns && least_ns > 0.0)
        .filter(|(_, function)| !function.is_dispatcher())
        .collect();
    let calls_another = |name: &str| {
        large.iter().any(|(_, other)| other.path.iter().rev().skip(1).any(|caller| caller.function == name))
    };
    let leaves = large.iter().filter(|(name, _)| !calls_another(name));
    let (_, leaf) = leaves.max_by(|a, b| a.1.extra_ns().total_cmp(&b.1.extra_ns()).then(b.0.cmp(a.0)))?;
    let is_alike = |caller: &&Function| {
        (0.75..=1.25).contains(&(caller.extra_ns() / leaf.extra_ns())) && !caller.is_dispatcher()
    };
    let chain = || leaf.path.iter().map(|frame| &functions[frame.function]).filter(is_alike);
    let rarest = chain().map(Function::commonness).fold(1.0, f64::min);
    chain().rfind(|function| function.commonness() <= rarest + RARER)
}

/// The user's own code has lines, and the libraries that it calls mostly have none.
fn describe(functions: &FxHashMap<&str, Function>, found: &Function, extra_ns: f64) -> CallPath {
    let is_own = |frame: &Frame| {
        frame.line.is_some() && !python::is_installed(frame) && (python::is_python(frame) || !is_main(frame))
    };
    let (path, callees) =
        found.path.split_at(found.path.iter().rposition(is_own).map_or(found.path.len(), |depth| depth + 1));
    let callee = callees
        .last()
        .filter(|it| python::is_state(it))
        .or(callees.iter().find(|it| !python::is_plumbing(it)));
    // A script that only starts a library's work says less than the function in there does.
    let inner = callees.last().filter(|_| path.last().is_some_and(is_main));
    let function = path.last().map_or(found, |frame| &functions[frame.function]);
    let line = function.lines.iter().max_by(|a, b| a.1.total_cmp(b.1).then(a.0.line.cmp(&b.0.line)));
    CallPath {
        functions: path
            .iter()
            .filter(|it| !python::is_plumbing(it) || Some(*it) == path.last())
            .map(|frame| frame.function.into())
            .collect(),
        line: line.and_then(|(frame, _)| frame.location()),
        callee: callee.map(|frame| frame.function.into()),
        inner: inner.map(|frame| frame.function.into()),
        share: (function.extra_ns() / extra_ns).min(1.0),
        late_ns: function.late_ns,
        usual_ns: function.usual_ns,
    }
}
