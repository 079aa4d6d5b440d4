//! Sorts processes into steps.

use std::collections::BTreeMap;

use crate::RankFile;

struct Forming {
    ranks: BTreeMap<u32, RankFile>,
    end_wall_ns: i64,
}

/// The steps in order of start, each with its ranks in order.
pub fn steps(mut files: Vec<RankFile>) -> Vec<Vec<RankFile>> {
    // A script that was started by no launcher and only started the real ranks is no rank itself.
    let is_script = |file: &RankFile| !file.process.active && file.process.launch.is_empty();
    if !files.iter().all(is_script) {
        files.retain(|file| !is_script(file));
    }
    files.sort_by_key(|file| file.process.wall.wall_ns_at(file.process.start));

    let mut steps: Vec<Forming> = Vec::new();
    // The steps of each launch key and size that still lack ranks.
    let mut incomplete: BTreeMap<(String, u32), Vec<usize>> = BTreeMap::new();
    for file in files {
        let process = &file.process;
        let (start_wall_ns, end_wall_ns) =
            (process.wall.wall_ns_at(process.start), process.wall.wall_ns_at(process.end));
        let candidates = incomplete.entry((process.launch.clone(), process.ranks)).or_default();
        // Wall clocks are only trusted to choose between steps that have a place for this rank.
        let with_place =
            candidates.iter().copied().filter(|&step| !steps[step].ranks.contains_key(&process.rank));
        let chosen = with_place.min_by_key(|&step| steps[step].end_wall_ns < start_wall_ns);
        let step = chosen.unwrap_or_else(|| {
            steps.push(Forming { ranks: BTreeMap::new(), end_wall_ns });
            candidates.push(steps.len() - 1);
            steps.len() - 1
        });
        if steps[step].ranks.len() + 1 == process.ranks as usize {
            candidates.retain(|&other| other != step);
        }
        steps[step].end_wall_ns = steps[step].end_wall_ns.max(end_wall_ns);
        steps[step].ranks.insert(process.rank, file);
    }
    steps.into_iter().map(|step| step.ranks.into_values().collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NodeTime, ProcessInfo};

    /// Launch key, rank of two, start and end. The pid is the place in the list.
    fn pids_by_step(processes: &[(&str, u32, i64, i64)]) -> Vec<Vec<u32>> {
        let file = |(pid, &(launch, rank, start, end)): (u32, &(&str, u32, i64, i64))| {
            let (launch, start, end) = (launch.into(), NodeTime(start), NodeTime(end));
            let process =
                ProcessInfo { pid, launch, rank, ranks: 2, start, end, active: true, ..Default::default() };
            RankFile { path: Default::default(), process }
        };
        let steps = steps((0..).zip(processes).map(file).collect());
        steps.iter().map(|step| step.iter().map(|file| file.process.pid).collect()).collect()
    }

    #[test]
    fn launches_that_overlap_are_told_apart_by_their_keys() {
        assert_eq!(
            pids_by_step(&[("a", 1, 0, 9), ("b", 0, 1, 9), ("b", 1, 2, 9), ("a", 0, 3, 9)]),
            [[3, 0], [1, 2]]
        );
    }

    #[test]
    fn a_rank_missing_from_the_first_of_two_programs_does_not_shift_the_second() {
        assert_eq!(
            pids_by_step(&[("a", 0, 0, 9), ("a", 0, 20, 29), ("a", 1, 21, 29)]),
            [vec![0], vec![1, 2]]
        );
    }

    #[test]
    fn wall_clocks_hours_apart_do_not_split_a_step() {
        assert_eq!(pids_by_step(&[("a", 0, 0, 9), ("a", 1, 1 << 44, 9 + (1 << 44))]), [[0, 1]]);
    }
}
