//! OpenMP regions and the balance of their threads, over all ranks. `docs/threads.md` defines the figures.

pub mod stack;
pub mod team;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::team::{RegionKey, RegionTime, Team};
use super::rank_time::RankTime;
use super::window::Window;
use crate::math::statistics::mean;
use crate::rank_index::RankIndex;

/// A parallel region. Times are means over the ranks that ran it, within the window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct OpenmpRegion {
    /// The function that it is in.
    pub function: String,
    /// The file that it begins in.
    pub file: Option<String>,
    /// And the line.
    pub line: Option<u32>,
    /// How many ranks ran it.
    pub ranks: u32,
    /// The most threads of any of them.
    pub threads: u32,
    /// How long it takes.
    pub time_ns: i64,
    /// The work of the thread that has least.
    pub min_ns: i64,
    /// That of the average thread.
    pub mean_ns: i64,
    /// That of the thread that has most.
    pub max_ns: i64,
    /// How long the average thread waits in it.
    pub idle_ns: i64,
    /// 1 − `idle_ns` / `time_ns`.
    pub balance: f64,
}

/// A region on each rank that ran it.
pub type Instances<'a> = Vec<(RankIndex, &'a Team, &'a RegionTime)>;

pub fn by_region<'a>(times: &'a [RankTime]) -> BTreeMap<&'a RegionKey, Instances<'a>> {
    let mut all: BTreeMap<&RegionKey, Instances> = BTreeMap::new();
    for (rank, team) in
        RankIndex::up_to(times.len()).filter_map(|rank| Some((rank, times[rank].team.as_ref()?)))
    {
        team.regions.iter().for_each(|region| all.entry(&region.key).or_default().push((rank, team, region)));
    }
    all
}

impl OpenmpRegion {
    /// There is at least one instance.
    pub(crate) fn of(instances: &Instances) -> OpenmpRegion {
        let average = |ns: fn(&RegionTime) -> f64| mean(instances.iter().map(|(.., region)| ns(region)));
        let (first, idle_ns) = (instances[0].2, average(|it| it.idle_ns));
        let time_ns = average(|it| it.most_ns.max(it.mean_ns + it.idle_ns));
        OpenmpRegion {
            function: first.path.last().cloned().unwrap_or_default(),
            file: first.key.file.clone(),
            line: first.key.line,
            ranks: instances.len() as u32,
            threads: instances.iter().map(|(_, team, _)| team.threads).max().unwrap_or(1),
            time_ns: time_ns as i64,
            min_ns: average(|it| it.least_ns) as i64,
            mean_ns: average(|it| it.mean_ns) as i64,
            max_ns: average(|it| it.most_ns) as i64,
            idle_ns: idle_ns as i64,
            balance: 1.0 - idle_ns / time_ns.max(1.0),
        }
    }
}

/// Those that take most time over all ranks come first.
pub fn regions(times: &[RankTime]) -> Vec<OpenmpRegion> {
    let mut regions: Vec<OpenmpRegion> = by_region(times).values().map(OpenmpRegion::of).collect();
    regions.sort_by_key(|region| std::cmp::Reverse(i128::from(region.time_ns) * i128::from(region.ranks)));
    regions.truncate(crate::MOST_ROWS.openmp);
    regions
}

/// How the time that a rank has a core and is outside MPI divides.
pub struct Split {
    pub serial_ns: f64,
    pub parallel_ns: f64,
    pub idle_ns: f64,
    pub threads: f64,
}

impl Split {
    pub fn of(time: &RankTime, window: &Window) -> Split {
        let useful_ns =
            time.useful_ns.unwrap_or_else(|| window.measure(time.rank.start_ns, time.rank.end_ns));
        let lacked_ns = time.main_thread.as_ref().map_or(0, |main| main.whole().work_runnable_ns);
        let (parallel_ns, idle_ns, threads) = time
            .team
            .as_ref()
            .map_or((0.0, 0.0, 1), |team| (team.parallel_ns(), team.idle_ns(), team.threads));
        let serial_ns = ((useful_ns - lacked_ns) as f64
            - time.team.as_ref().map_or(0.0, |team| team.lacked_ns)
            - parallel_ns)
            .max(0.0);
        Split { serial_ns, parallel_ns, idle_ns, threads: threads.into() }
    }

    pub fn serial_share(&self) -> f64 {
        self.serial_ns / (self.serial_ns + self.parallel_ns).max(1.0)
    }
}
