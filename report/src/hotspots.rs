//! CPU time by function and by line, and stacks, as text.

use rankscope_analysis::hotspots::{CpuProfile, CpuTime, HotLine, Hotspot, StackGroup};
use rankscope_analysis::{OverRanks, Report};

use crate::Align::{Left, Right};
use crate::text::{INDENT, WIDTH, paragraph, shortened};
use crate::words::{capitalised, counted, duration, numbered, percent};
use crate::{Table, printable};

/// Less is a stray sample or two.
const LEAST_SHARE: f64 = 0.002;
const MOST_FRAMES: usize = 24;
/// Fewer samples than this say too little to lead a report with.
const FEW_SAMPLES: u64 = 10;

/// All of `rankscope hotspots`, with at most `rows` in each table.
pub fn render_hotspots(profile: &CpuProfile, rows: usize) -> String {
    let Some(cpu) = &profile.cpu else { return notes(profile) };
    let sections = [
        paragraph(INDENT, &summary(cpu)),
        functions(profile, cpu, rows),
        callers(&profile.hotspots, rows.min(8)),
        lines(&profile.hot_lines, cpu, rows),
        notes(profile),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The answer for a job that used neither MPI nor a GPU.
pub(crate) fn verdict(report: &Report) -> Option<String> {
    let cpu = report.profile.cpu.as_ref().filter(|cpu| has_enough(cpu))?;
    let is_first =
        |share| report.profile.hotspots.first().is_some_and(|it| it.times.self_share <= 2.0 * share);
    let Some(leader) = cpu.leader.as_ref().filter(|leader| is_first(leader.share)) else {
        let first = report.profile.hotspots.first()?;
        return Some(format!(
            "{} of the CPU time is spent in {}.",
            percent(first.times.self_share),
            first.function
        ));
    };
    let gain =
        leader.max_speedup.map(|it| format!(" Offloading it could make the job at most {it:.1}x as fast."));
    Some(format!(
        "{} of the CPU time is spent in {}.{}",
        percent(leader.share),
        leader.place,
        gain.unwrap_or_default()
    ))
}

/// A report's hotspots. Where they are all that it has, they get more room.
pub(crate) fn section(report: &Report) -> String {
    let (profile, is_plain) = (&report.profile, report.efficiency.waiting.is_none());
    let tables = profile.cpu.as_ref().filter(|cpu| has_enough(cpu)).map(|cpu| match is_plain {
        true => vec![functions(profile, cpu, 8), lines(&profile.hot_lines, cpu, 5)],
        false => vec![functions(profile, cpu, 3)],
    });
    let notes = if tables.is_some() || profile.cpu.is_none() { notes(profile) } else { String::new() };
    tables.into_iter().flatten().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n") + &notes
}

/// Each group of ranks above its stack.
pub fn render_stacks(groups: &[StackGroup]) -> String {
    let render = |group: &StackGroup| {
        let who = capitalised(&numbered("rank", group.ranks.clone()));
        let state = match group.state {
            Some("io") => "waiting for a file",
            state => state.unwrap_or("not sampled"),
        };
        let source = match (group.age_ns, group.frames.is_empty()) {
            (_, true) => ", with no stack".into(),
            (Some(age_ns), _) => {
                format!(". The stack cannot be read now, and {} earlier it was:", duration(age_ns))
            }
            (None, _) => " in:".into(),
        };
        let frames = group.frames.iter().take(MOST_FRAMES).map(|frame| shortened(frame, 2 * WIDTH));
        let more =
            group.frames.len().checked_sub(MOST_FRAMES + 1).map(|more| format!("and {} more", more + 1));
        let frames: String = frames.chain(more).map(|frame| format!("    {}\n", printable(&frame))).collect();
        format!("{INDENT}{who}, {state}{source}\n{frames}")
    };
    groups.iter().map(render).collect()
}

fn has_enough(cpu: &CpuTime) -> bool {
    cpu.samples.is_none_or(|samples| samples >= FEW_SAMPLES)
}

fn summary(cpu: &CpuTime) -> String {
    let samples = cpu.samples.map(|count| format!(", from {}", counted(count, "sample"))).unwrap_or_default();
    let others = [
        (cpu.mpi_ns, "communicating"),
        (cpu.gpu_wait_ns, "waiting for GPUs"),
        (cpu.openmp_wait_ns, "spinning in OpenMP"),
        (cpu.runnable_ns, "waiting for a core"),
        (cpu.io_ns, "waiting for files"),
    ];
    let spell = |(ns, what): (Option<i64>, &str)| {
        Some(format!("{} {what}", duration(ns.filter(|ns| 100 * ns > cpu.work_ns)?)))
    };
    let others = others.into_iter().filter_map(spell).collect::<Vec<_>>().join(", ");
    let others = if others.is_empty() { others } else { format!(" Not counted: {others}.") };
    format!(
        "{} of work on the CPU in {}{samples}.{others}",
        duration(cpu.work_ns),
        counted(cpu.ranks, "rank")
    )
}

fn functions(profile: &CpuProfile, cpu: &CpuTime, rows: usize) -> String {
    let is_notable = |it: &&Hotspot| it.times.total_share >= LEAST_SHARE || it.calls.is_some();
    let shown: Vec<_> = profile.hotspots.iter().filter(is_notable).take(rows).collect();
    let has_calls = shown.iter().any(|it| it.calls.is_some());
    let columns =
        [("function", Left), ("self", Right), ("total", Right)].into_iter().chain(spread_columns(cpu.ranks));
    let has_counts = shown.iter().any(|it| it.instructions_per_cycle.is_some());
    let mut table = Table::new(
        columns
            .chain(has_calls.then_some(("calls", Right)))
            .chain(has_counts.then_some(("IPC", Right)))
            .chain([("at most", Right), ("where", Left)]),
    );
    for it in &shown {
        let first = [name(&it.function, 36), tenths(it.times.self_share), tenths(it.times.total_share)];
        let calls = has_calls.then(|| it.calls.map_or("-".into(), |calls| calls.to_string()));
        let counts =
            has_counts.then(|| it.instructions_per_cycle.map_or("-".into(), |it| format!("{it:.2}")));
        let gain = it.max_speedup.map_or("-".into(), |gain| {
            format!("{gain:.*}x", usize::from(gain < 10.0) + usize::from(gain < 2.0))
        });
        let place = place(it.file.as_deref().unwrap_or(&it.module), it.line);
        table.add(
            first
                .into_iter()
                .chain(spread_cells(it.times.self_by_rank, cpu.ranks))
                .chain(calls)
                .chain(counts)
                .chain([gain, place]),
        );
    }
    if shown.is_empty() { String::new() } else { table.render(INDENT) }
}

fn callers(hotspots: &[Hotspot], rows: usize) -> String {
    let called: Vec<_> = hotspots.iter().take(rows).filter(|it| !it.callers.is_empty()).collect();
    let mut table = Table::new([("function", Left), ("called from", Left)]);
    for it in &called {
        let callers =
            it.callers.iter().take(3).map(|by| format!("{} ({})", name(&by.function, 36), percent(by.share)));
        table.add([name(&it.function, 36), callers.collect::<Vec<_>>().join(", ")]);
    }
    if called.is_empty() { String::new() } else { table.render(INDENT) }
}

fn lines(lines: &[HotLine], cpu: &CpuTime, rows: usize) -> String {
    let shown: Vec<_> = lines.iter().take(rows).filter(|it| it.times.self_share >= LEAST_SHARE).collect();
    let columns =
        [("line", Left), ("self", Right), ("total", Right)].into_iter().chain(spread_columns(cpu.ranks));
    let mut table = Table::new(columns.chain([("source", Left)]));
    for it in &shown {
        let first =
            [place(&it.file, Some(it.line)), tenths(it.times.self_share), tenths(it.times.total_share)];
        let text = it
            .source
            .as_ref()
            .map_or_else(|| format!("in {}", name(&it.function, 36)), |it| shortened(it, 56));
        table.add(first.into_iter().chain(spread_cells(it.times.self_by_rank, cpu.ranks)).chain([text]));
    }
    if shown.is_empty() { String::new() } else { table.render(INDENT) }
}

pub(crate) fn spread_columns(ranks: u32) -> Vec<(&'static str, crate::Align)> {
    match ranks {
        1 => vec![("time", Right)],
        _ => vec![("least", Right), ("mean", Right), ("most", Right), ("rank", Right)],
    }
}

pub(crate) fn spread_cells(time: OverRanks, ranks: u32) -> Vec<String> {
    let [least, mean, most] =
        [time.min_ns, time.mean_ns, time.max_ns].map(|ns| if ns == 0 { "0".into() } else { duration(ns) });
    let rank = if time.max_ns == 0 { String::new() } else { time.max_rank.to_string() };
    if ranks == 1 { vec![least] } else { vec![least, mean, most, rank] }
}

fn notes(profile: &CpuProfile) -> String {
    const NO_COUNTERS: &str =
        "no hardware counters could be had, which would tell more work from slower work";
    let counters =
        profile.cpu.as_ref().filter(|cpu| cpu.has_counters == Some(false)).map(|_| NO_COUNTERS.into());
    crate::sampling_notes(profile)
        .into_iter()
        .take(6)
        .chain(counters)
        .map(|note| paragraph("  note: ", &note))
        .collect()
}

pub(crate) fn tenths(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(crate) fn place(path: &str, line: Option<u32>) -> String {
    let file = shortened(path.rsplit('/').next().unwrap_or(path), 24);
    line.map_or(file.clone(), |line| format!("{file}:{line}"))
}

/// A long name loses its template arguments and then its outer scopes, since its end says the most.
pub(crate) fn name(function: &str, width: usize) -> String {
    let fits = |text: &str| text.chars().count() <= width;
    let mut depth = 0u32;
    let outside_templates = |letter: char| {
        let before = depth;
        depth = (depth + u32::from(letter == '<')).saturating_sub(u32::from(letter == '>'));
        (before.min(depth) == 0).then_some(letter)
    };
    let plain: String = if fits(function) {
        function.into()
    } else {
        function.chars().filter_map(outside_templates).collect()
    };
    let mut endings = std::iter::successors(Some(plain.as_str()), |rest| Some(rest.split_once("::")?.1));
    // A lambda's name holds parameter types, whose scopes are not the function's.
    let is_whole = |ending: &str| ending.matches('(').count() == ending.matches(')').count();
    endings
        .find(|ending| fits(ending) && is_whole(ending))
        .map_or_else(|| shortened(&plain, width), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_its_end() {
        assert_eq!(name("a::b<int>::c", 20), "a::b<int>::c");
        assert_eq!(
            name("Kokkos::Impl::ParallelFor<Pair<1, 2>, Range<3>>::execute", 24),
            "ParallelFor<>::execute"
        );
        assert_eq!(name("app::bind(int)::{lambda(py::object)#1}::operator()", 30), "operator()");
        assert_eq!(name("a_function_without_scopes", 10), "a_functio…");
    }
}
