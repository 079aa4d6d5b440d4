//! The figures of windows that add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::findings::thresholds::MOST_UNCLEAR;
use crate::measure::{efficiency, groups};
use crate::{
    Account, AccountKind, Cause, Communication, CriticalPath, Doubt, Efficiency, FunctionCost, MOST_ROWS,
    RankReport, RankWaits, Report, Waits,
};

/// A table keeps so many times the rows that a report shows, so that one which is small in each window can grow.
const SPARE_ROWS: usize = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sums {
    pub window_ns: i64,
    account: Account,
    ranks: BTreeMap<u32, RankSums>,
    waits: Waits,
    has_partners: bool,
    causes: Vec<Cause>,
    critical_path: Option<CriticalPath>,
    communication: Option<Communication>,
    /// Each efficiency that is a mean over time, times that time, and the time for which it is known.
    means: [(f64, i64); 4],
    /// The first window's start, start-up and warm-up, and the last's shut-down.
    start: Option<[Option<i64>; 3]>,
    shutdown_ns: Option<i64>,
    /// For how long each doubt held.
    doubts: Vec<(Doubt, i64)>,
    /// The widest, and whether any node has had none.
    clock_bound: (i64, bool),
    causality_violations: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct RankSums {
    times: [Option<i64>; 8],
    waits: Option<RankWaits>,
}

fn times(rank: &mut RankReport) -> [&mut Option<i64>; 8] {
    [
        &mut rank.useful_ns,
        &mut rank.mpi_ns,
        &mut rank.waited_ns,
        &mut rank.unmeasured_ns,
        &mut rank.caused_ns,
        &mut rank.critical_path_ns,
        &mut rank.waiting_for_gpu_ns,
        &mut rank.file_io_ns,
    ]
}

fn add(sum: &mut Option<i64>, more: Option<i64>) {
    more.into_iter().for_each(|ns| *sum.get_or_insert(0) += ns);
}

/// Adds rows to a table, to those that have the same key or else at its end.
fn add_rows<Row: Clone, Key: PartialEq>(
    table: &mut Vec<Row>,
    rows: &[Row],
    key: impl Fn(&Row) -> Key,
    add: impl Fn(&mut Row, &Row),
) {
    for row in rows {
        let wanted = key(row);
        match table.iter_mut().find(|known| key(known) == wanted) {
            Some(known) => add(known, row),
            None => table.push(row.clone()),
        }
    }
}

fn keep_largest<Row>(table: &mut Vec<Row>, count: usize, ns: impl Fn(&Row) -> i64) {
    table.sort_by_key(|row| Reverse(ns(row)));
    table.truncate(count);
}

impl Sums {
    /// The report's times are `zero_ns` later than those here, and `skipped_ns` lie unjudged before it.
    pub fn add(&mut self, report: &Report, zero_ns: i64, skipped_ns: i64) {
        let window_ns = report.window_ns.unwrap_or(0);
        if self.window_ns == 0 {
            let began_ns = report.window_start_ns.map(|ns| ns - zero_ns);
            let startup_ns = self
                .start
                .and_then(|[_, ns, _]| ns)
                .into_iter()
                .chain(report.startup_ns)
                .reduce(|a, b| a + b);
            self.start = Some([began_ns, startup_ns, report.warmup_ns]);
        }
        (self.window_ns, self.shutdown_ns) = (self.window_ns + window_ns, report.shutdown_ns);
        self.account += report.account;
        self.account[AccountKind::NotRecorded] += skipped_ns as f64 * report.ranks.len() as f64;
        for rank in &report.ranks {
            let sums = self.ranks.entry(rank.rank).or_default();
            sums.times.iter_mut().zip(times(&mut rank.clone())).for_each(|(sum, ns)| add(sum, *ns));
            if let Some(more) = rank.waits {
                let sum = sums.waits.get_or_insert_default();
                sum.late_sender_ns += more.late_sender_ns;
                sum.late_receiver_ns += more.late_receiver_ns;
                sum.collective_ns += more.collective_ns;
            }
        }
        let Efficiency { parallel, transfer, threads, thread_serial, .. } = report.efficiency;
        for ((sum, known_ns), share) in
            self.means.iter_mut().zip([parallel, transfer, threads, thread_serial])
        {
            share
                .into_iter()
                .for_each(|it| (*sum, *known_ns) = (*sum + it * window_ns as f64, *known_ns + window_ns));
        }
        let trust = &report.trust;
        let lasting = trust.doubts.iter().filter(|it| matches!(it, Doubt::UnseenWaiting | Doubt::Pairing));
        let doubts = Vec::from_iter(lasting.map(|&doubt| (doubt, window_ns)));
        add_rows(&mut self.doubts, &doubts, |it| it.0, |sum, more| sum.1 += more.1);
        self.clock_bound.0 = self.clock_bound.0.max(trust.clock_bound_ns.unwrap_or(0));
        self.clock_bound.1 |= trust.clock_bound_ns.is_none();
        self.causality_violations += trust.causality_violations;
        self.add_waits(&report.waits);
        self.add_causes(report);
        self.add_traffic(report.communication.as_ref());
    }

    fn add_waits(&mut self, more: &Waits) {
        let waits = &mut self.waits;
        add(&mut waits.late_sender_ns, more.late_sender_ns);
        add(&mut waits.late_receiver_ns, more.late_receiver_ns);
        add(&mut waits.collective_ns, more.collective_ns);
        add(&mut waits.unexplained_ns, more.unexplained_ns);
        add(&mut waits.unmeasured_ns, more.unmeasured_ns);
        self.has_partners |= more.has_partners;
        add_rows(
            &mut waits.sites,
            &more.sites,
            |it| (it.kind, it.call.clone(), it.site.clone()),
            |sum, more| (sum.count, sum.waited_ns) = (sum.count + more.count, sum.waited_ns + more.waited_ns),
        );
        keep_largest(&mut waits.sites, SPARE_ROWS * MOST_ROWS.wait_sites, |it| it.waited_ns);
    }

    fn add_causes(&mut self, report: &Report) {
        // Rows with different ranks stay apart, since their shares of the sum are not known.
        let add_cause = |sum: &mut Cause, more: &Cause| {
            sum.caused_ns += more.caused_ns;
            let add = |sum: &mut FunctionCost, more: &FunctionCost| sum.caused_ns += more.caused_ns;
            add_rows(&mut sum.functions, &more.functions, |it| it.function.clone(), add);
            keep_largest(&mut sum.functions, MOST_ROWS.causes, |it| it.caused_ns);
        };
        add_rows(
            &mut self.causes,
            &report.causes,
            |it| (it.kind, it.name.clone(), it.ranks.clone()),
            add_cause,
        );
        keep_largest(&mut self.causes, SPARE_ROWS * MOST_ROWS.causes, |it| it.caused_ns);
        let Some(more) = &report.critical_path else { return };
        let path = self.critical_path.get_or_insert(CriticalPath { length_ns: 0, activities: Vec::new() });
        path.length_ns += more.length_ns;
        add_rows(
            &mut path.activities,
            &more.activities,
            |it| (it.kind, it.name.clone()),
            |sum, it| {
                (sum.time_ns, sum.imbalance_ns) =
                    (sum.time_ns + it.time_ns, sum.imbalance_ns + it.imbalance_ns)
            },
        );
        keep_largest(&mut path.activities, SPARE_ROWS * MOST_ROWS.critical_path, |it| it.time_ns);
        path.activities.iter_mut().for_each(|it| it.share = it.time_ns as f64 / path.length_ns.max(1) as f64);
    }

    fn add_traffic(&mut self, more: Option<&Communication>) {
        let (Some(sum), Some(more)) = (&mut self.communication, more) else {
            self.communication = self.communication.take().or(more.cloned());
            return;
        };
        for flow in &more.matrix {
            match sum
                .matrix
                .binary_search_by_key(&(flow.sender, flow.receiver), |it| (it.sender, it.receiver))
            {
                Ok(at) => {
                    let it = &mut sum.matrix[at];
                    (it.count, it.bytes, it.wait_ns) =
                        (it.count + flow.count, it.bytes + flow.bytes, it.wait_ns + flow.wait_ns);
                }
                Err(at) => sum.matrix.insert(at, *flow),
            }
        }
        add_rows(
            &mut sum.sizes,
            &more.sizes,
            |it| it.up_to_bytes,
            |sum, more| (sum.count, sum.bytes) = (sum.count + more.count, sum.bytes + more.bytes),
        );
        sum.sizes.sort_by_key(|it| it.up_to_bytes);
    }

    /// Puts them in place of a report's own, whose times are `zero_ns` later than those here.
    pub fn complete(&self, report: &mut Report, zero_ns: i64) {
        let [began_ns, startup_ns, warmup_ns] = self.start.unwrap_or_default();
        (report.window_ns, report.window_start_ns) = (Some(self.window_ns), began_ns.map(|ns| ns + zero_ns));
        (report.startup_ns, report.warmup_ns, report.shutdown_ns) = (startup_ns, warmup_ns, self.shutdown_ns);
        let own = report.steps.iter_mut().filter(|step| Some(step.step) == report.step);
        own.for_each(|step| step.window_ns = Some(self.window_ns));
        report.account = self.account;
        for rank in &mut report.ranks {
            let sums = self.ranks.get(&rank.rank).cloned().unwrap_or_default();
            times(rank).into_iter().zip(sums.times).for_each(|(ns, sum)| *ns = sum);
            rank.waits = sums.waits;
        }
        report.rank_groups = groups::of_ranks(&report.ranks, self.window_ns);
        report.efficiency = self.efficiency(&report.ranks);
        report.waits = Waits { has_partners: self.has_partners, ..self.waits.clone() };
        report.waits.sites.truncate(MOST_ROWS.wait_sites);
        report.causes = self.causes.iter().take(MOST_ROWS.causes).cloned().collect();
        report.critical_path = self.critical_path.clone();
        report.critical_path.iter_mut().for_each(|path| path.activities.truncate(MOST_ROWS.critical_path));
        report.communication = self.communication.clone();

        let trust = &mut report.trust;
        let lasting = self.doubts.iter().filter(|&&(_, ns)| ns as f64 > MOST_UNCLEAR * self.window_ns as f64);
        trust.doubts.retain(|doubt| *doubt == Doubt::PossibleHang);
        trust.doubts.extend(lasting.map(|&(doubt, _)| doubt));
        trust.clock_bound_ns = Some(self.clock_bound.0).filter(|_| !self.clock_bound.1);
        trust.causality_violations = self.causality_violations;
    }

    fn efficiency(&self, ranks: &[RankReport]) -> Efficiency {
        let is_known = |&(_, known_ns): &(f64, i64)| known_ns > 0 && 2 * known_ns >= self.window_ns;
        let [parallel, transfer, threads, thread_serial] =
            self.means.map(|mean| is_known(&mean).then(|| mean.0 / mean.1 as f64));
        let useful = Vec::from_iter(ranks.iter().filter_map(|rank| rank.useful_ns));
        let ideal_ns = transfer.map(|share| (share * self.window_ns as f64) as i64);
        let of_ranks = efficiency::of_useful(&useful, self.window_ns, parallel.is_some(), ideal_ns);
        Efficiency {
            hybrid: of_ranks.parallel.zip(threads).map(|(ranks, threads)| ranks * threads),
            thread_balance: threads.zip(thread_serial).map(|(threads, serial)| threads / serial),
            threads,
            thread_serial,
            ..of_ranks
        }
    }
}
