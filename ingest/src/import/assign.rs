//! Decides which rank each process is, and which of them share a clock.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use rankscope_trace::Members;

use super::file_name;
use super::recording::RankSource;
use super::trace::{GroupKey, Membership, Process, Trace, World};

pub struct Assigned<'a> {
    pub rank: u32,
    pub source: RankSource,
    /// The name of its clock.
    pub node: String,
    /// Usually one. Whether several are really windows of one process shows when they are read.
    pub windows: Vec<(&'a Trace, &'a Process)>,
}

/// The ranks, in order.
pub fn ranks(traces: &[Trace]) -> Result<(World<'_>, Vec<Assigned<'_>>)> {
    let is_unnamed = |trace: &&Trace| matches!(&trace.processes[..], [Process { rank: None, .. }]);
    let names: Vec<String> = traces.iter().filter(is_unnamed).map(Trace::name).collect();
    let mut counted = file_name::counted_ranks(&names).unwrap_or_default().into_iter();

    let mut ranks: BTreeMap<u32, Assigned> = BTreeMap::new();
    let mut add = |rank, source, window| {
        let new = Assigned { rank, source, node: String::new(), windows: Vec::new() };
        ranks.entry(rank).or_insert(new).windows.push(window);
    };
    let (mut taken, mut unnumbered) = (BTreeSet::new(), Vec::new());
    for trace in traces {
        let (marked, counted) = match is_unnamed(&trace) {
            true => (file_name::marked_rank(&trace.name()), counted.next()),
            false => (None, None),
        };
        for process in &trace.processes {
            // Files that are numbered from zero may be the windows of one process.
            let is_window = || all_processes(traces).any(|other| are_windows(process, other));
            let by_name = marked.or_else(|| counted.filter(|_| !is_window()));
            let by_metadata = process.rank.map(|rank| {
                (rank, if process.is_rank_from_name { RankSource::Name } else { RankSource::Metadata })
            });
            match by_metadata.or(by_name.map(|rank| (rank, RankSource::Name))) {
                Some((rank, source)) => {
                    taken.insert(rank);
                    add(rank, source, (trace, process));
                }
                None => unnumbered.push((trace, process)),
            }
        }
    }
    let mut free = (0..).filter(|rank| !taken.contains(rank));
    // In containers, processes on several hosts have one pid.
    let mut latest: BTreeMap<Option<u32>, (u32, Vec<&Process>)> = BTreeMap::new();
    for (trace, process) in unnumbered {
        let (rank, windows) = latest.entry(process.pid).or_default();
        if windows.is_empty() || !windows.iter().all(|earlier| are_windows(earlier, process)) {
            (*rank, *windows) = (free.next().unwrap_or_default(), Vec::new());
        }
        windows.push(process);
        add(*rank, RankSource::Order, (trace, process));
    }

    let mut ranks: Vec<Assigned> = ranks.into_values().collect();
    let world = World::new(size(&ranks)?, groups(&ranks), traces);
    name_nodes(&mut ranks);
    Ok((world, ranks))
}

fn all_processes(traces: &[Trace]) -> impl Iterator<Item = &Process> {
    traces.iter().flat_map(|trace| &trace.processes)
}

fn are_windows(a: &Process, b: &Process) -> bool {
    let are_apart = a.span.zip(b.span).is_some_and(|(a, b)| a.1 < b.0 || b.1 < a.0);
    are_apart && a.pid.is_some() && (a.pid, &a.host) == (b.pid, &b.host)
}

fn size(ranks: &[Assigned]) -> Result<u32> {
    let windows = ranks.iter().flat_map(|rank| &rank.windows);
    let mut stated = windows.filter_map(|(trace, process)| Some((trace.path.display(), process.ranks?)));
    let first = stated.next();
    if let Some((file, size)) = &first
        && let Some((other_file, other)) = stated.find(|(_, other)| other != size)
    {
        bail!("{file} is of a job of {size} ranks, and {other_file} of one of {other}. Import them apart");
    }
    let Some(last) = ranks.last() else { return Ok(0) };
    // Traces that were relabelled by hand often keep the size that they had.
    let size = last.rank.saturating_add(1).max(first.as_ref().map_or(0, |&(_, size)| size));
    let size = ranks.iter().flat_map(|rank| &rank.windows).fold(size, |size, it| size.max(it.1.least_ranks));
    ensure!(
        size as usize <= Members::LIMIT,
        "{} is of a job of {size} ranks, and rankscope handles up to {}",
        last.windows[0].0.path.display(),
        Members::LIMIT
    );
    Ok(size)
}

fn groups(ranks: &[Assigned]) -> BTreeMap<GroupKey, Members> {
    // For each group, the world rank of each of its ranks.
    let mut known: BTreeMap<GroupKey, BTreeMap<u32, u32>> = BTreeMap::new();
    for Assigned { rank: world_rank, windows, .. } in ranks {
        for Membership { key, rank, size } in windows.iter().flat_map(|(_, process)| &process.memberships) {
            if rank < size {
                known.entry(*key).or_default().insert(*rank, *world_rank);
            }
        }
    }
    let members = |world_ranks: BTreeMap<u32, u32>| {
        let last = world_ranks.keys().last().copied().unwrap_or(0);
        (0..=last).map(|rank| world_ranks.get(&rank).copied()).collect()
    };
    known.into_iter().map(|(key, world_ranks)| (key, members(world_ranks))).collect()
}

/// Each file starts as a node of its own, and the merge joins those of one machine. It is named after its
/// host as far as that is known and tells it from the others, and else after its first rank.
fn name_nodes(ranks: &mut [Assigned]) {
    let mut first_ranks = BTreeMap::new();
    let mut clocks_on_host: BTreeMap<Option<&String>, usize> = BTreeMap::new();
    for &Assigned { rank, ref windows, .. } in &*ranks {
        let (trace, process) = windows[0];
        first_ranks.entry(&trace.path).or_insert_with(|| {
            *clocks_on_host.entry(process.host.as_ref()).or_default() += 1;
            rank
        });
    }
    for rank in ranks {
        let (trace, process) = rank.windows[0];
        rank.node = match (&process.host, first_ranks[&trace.path]) {
            _ if process.has_no_clock => "unknown".into(),
            (Some(host), _) if clocks_on_host[&Some(host)] == 1 => host.clone(),
            (Some(host), first) => format!("{host}/{first}"),
            (None, first) => format!("clock{first}"),
        };
    }
}
