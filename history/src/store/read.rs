//! Questions for the history.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;

use super::History;
use crate::{Commit, Efficiencies, FailedBuild, Inside, Load, Night, Part, Point, Run, StoredRun, Summary};

/// A point's usual load is that of so many nights. A lack of cores that has lasted for most of them is usual.
const NIGHTS_OF_LOAD: usize = 5;

/// A point as the history knows it.
pub struct StoredPoint {
    /// What [`History::runs`] knows it by.
    pub id: i64,
    /// As in `n=2 steps=200`.
    pub label: String,
    /// Its parameters.
    pub parameters: BTreeMap<String, String>,
}

impl History {
    /// The names of its sweeps, in order.
    pub fn sweeps(&self) -> Result<Vec<String>> {
        self.all("SELECT DISTINCT sweep FROM nights ORDER BY 1", [], |row| Ok(row.get(0)?))
    }

    /// A sweep's nights, in order.
    pub fn nights(&self, sweep: &str) -> Result<Vec<Night>> {
        self.all("SELECT * FROM nights WHERE sweep = ? ORDER BY number", [sweep], |row| {
            Ok(Night {
                sweep: sweep.into(),
                number: row.get("number")?,
                started: row.get("started")?,
                commit: commit(row)?,
                criteria: parsed(row, "criteria")?,
            })
        })
    }

    /// Those of a sweep, in order.
    pub(crate) fn failed_builds(&self, sweep: &str) -> Result<Vec<FailedBuild>> {
        self.all("SELECT * FROM failed_builds WHERE sweep = ? ORDER BY rowid", [sweep], |row| {
            Ok(FailedBuild {
                started: row.get("started")?,
                commit: commit(row)?,
                failure: row.get("failure")?,
                after_night: row.get("after_night")?,
            })
        })
    }

    /// The mean of how long a point's launches took on its latest night with any, and of how many nodes they had.
    pub fn latest_cost(&self, sweep: &str, point: &Point) -> Result<Option<(f64, f64)>> {
        let query =
            "SELECT avg(launch_ns), avg(json_array_length(nodes)) FROM runs JOIN points ON points.id = point
            WHERE sweep = ? AND parameters = ? AND failure IS NULL AND launch_ns IS NOT NULL
            GROUP BY night ORDER BY night DESC LIMIT 1";
        let key = serde_json::to_string(&point.by_name())?;
        Ok(self.all(query, params![sweep, key], |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    /// How a point has lately fared for cores, with its job defined as it is now.
    pub fn usual_load(&self, sweep: &str, point: &Point, definition: &str) -> Result<Option<Load>> {
        let query = "SELECT json_group_array(json(load)) AS loads
            FROM runs JOIN points ON points.id = point JOIN accounts ON run = runs.id
            WHERE sweep = ? AND parameters = ? AND definition = ? AND failure IS NULL AND load IS NOT NULL
            GROUP BY night ORDER BY night DESC LIMIT ?";
        let key = serde_json::to_string(&point.by_name())?;
        let nights = self.all(query, params![sweep, key, definition, NIGHTS_OF_LOAD as i64], |row| {
            Ok(Load::usual(&parsed::<Vec<Load>>(row, "loads")?))
        })?;
        Ok(Load::usual(&Vec::from_iter(nights.into_iter().flatten())))
    }

    /// The points of one night in their order, or else all of the sweep's.
    pub fn points(&self, sweep: &str, night: Option<u32>) -> Result<Vec<StoredPoint>> {
        let query = "SELECT points.id, label, parameters FROM nights JOIN runs ON night = nights.id
            JOIN points ON points.id = point WHERE nights.sweep = ?1 AND (?2 IS NULL OR number = ?2)
            GROUP BY points.id ORDER BY min(runs.id)";
        self.all(query, params![sweep, night], |row| {
            Ok(StoredPoint { id: row.get(0)?, label: row.get(1)?, parameters: parsed(row, "parameters")? })
        })
    }

    /// A point's runs up to a night, in order.
    pub fn runs(&self, point: i64, last_night: u32) -> Result<Vec<StoredRun>> {
        let query = "SELECT runs.*, number, disturbance, paused_ns, load,
                peak_memory_bytes, read_bytes, written_bytes, thread_efficiency,
                (SELECT json_group_object(name, value) FROM figures WHERE run = runs.id) AS figures
            FROM runs JOIN nights ON nights.id = night LEFT JOIN accounts ON accounts.run = runs.id
            WHERE point = ? AND number <= ? ORDER BY number, repeat";
        self.all(query, params![point, last_night], |row| {
            let run = Run {
                repeat: row.get("repeat")?,
                definition: row.get("definition")?,
                failure: row.get("failure")?,
                disturbance: optional(row, "disturbance")?,
                attempts: row.get("attempts")?,
                path: row.get("path")?,
                launch_ns: row.get("launch_ns")?,
                figures: parsed(row, "figures")?,
                summary: Summary {
                    wall_ns: row.get("wall_ns")?,
                    window_ns: row.get("window_ns")?,
                    nodes: parsed(row, "nodes")?,
                    gpu: row.get("gpu")?,
                    driver: row.get("driver")?,
                    mpi: row.get("mpi")?,
                    efficiency: Efficiencies {
                        parallel: row.get("parallel")?,
                        load_balance: row.get("load_balance")?,
                        communication: row.get("communication")?,
                        serialisation: row.get("serialisation")?,
                        transfer: row.get("transfer")?,
                    },
                    paused_ns: row.get("paused_ns")?,
                    load: optional(row, "load")?,
                    inside: Inside {
                        peak_memory_bytes: row.get("peak_memory_bytes")?,
                        read_bytes: row.get("read_bytes")?,
                        written_bytes: row.get("written_bytes")?,
                        thread_efficiency: row.get("thread_efficiency")?,
                    },
                    ..Summary::default()
                },
            };
            let (ranks, useful_ns) = (row.get("ranks")?, row.get("useful_ns")?);
            Ok(StoredRun { id: row.get("id")?, night: row.get("number")?, ranks, useful_ns, run })
        })
    }

    /// A run's whole summary.
    pub(crate) fn summary(&self, run: &StoredRun) -> Result<Summary> {
        let ranks =
            self.all("SELECT ranks FROM run_ranks WHERE run = ?", [run.id], |row| parsed(row, "ranks"));
        let parts = self.all("SELECT * FROM parts WHERE run = ?", [run.id], |row| {
            Ok(Part {
                kind: serde_json::from_value(row.get::<_, String>("kind")?.into())?,
                name: row.get("name")?,
                calls: row.get::<_, Option<i64>>("calls")?.map(i64::unsigned_abs),
                total_ns: row.get("total_ns")?,
                by_rank: parsed(row, "by_rank")?,
            })
        });
        // An account with kinds that only a later release knows is as good as none.
        let account = self.all("SELECT account FROM accounts WHERE run = ?", [run.id], |row| {
            Ok(optional(row, "account").unwrap_or(None))
        });
        Ok(Summary {
            ranks: ranks?.pop().unwrap_or_default(),
            parts: parts?,
            account: account?.pop().flatten(),
            ..run.summary.clone()
        })
    }

    /// The night from which a measure's baseline starts, by what had been accepted on `last_night`; or zero.
    pub(crate) fn baseline_from(&self, point: i64, measure: &str, last_night: u32) -> Result<u32> {
        let query = "SELECT coalesce(max(from_night), 0) FROM acceptances
            WHERE point = ? AND measure = ? AND on_night <= ?";
        Ok(self.connection.query_row(query, params![point, measure, last_night], |row| row.get(0))?)
    }

    /// The nights on either side of each regression that still stands, among the points of a night. One on
    /// which a point failed or was inconclusive has not ended its regression, but an acceptance has.
    pub fn nights_around_regressions(&self, night: &Night) -> Result<BTreeSet<u32>> {
        let query = "SELECT previous_night, since_night FROM (
                SELECT verdict, number, measure, previous_night, since_night FROM nights JOIN verdicts ON nights.id = night
                WHERE sweep = ?1 AND point = ?2 AND verdict NOT IN ('failed', 'inconclusive')
                ORDER BY number DESC LIMIT 1) latest
            WHERE verdict = 'regressed' AND since_night IS NOT NULL AND NOT EXISTS (
                SELECT 1 FROM acceptances WHERE point = ?2 AND measure = latest.measure AND on_night >= number)";
        let mut nights = BTreeSet::new();
        for point in self.points(&night.sweep, Some(night.number))? {
            let sides = self
                .all(query, params![night.sweep, point.id], |row| Ok([row.get::<_, u32>(0)?, row.get(1)?]))?;
            nights.extend(sides.into_iter().flatten());
        }
        Ok(nights)
    }

    fn all<T>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare(query)?.query_and_then(parameters, read)?.collect()
    }
}

fn optional<T: DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    Ok(row.get::<_, Option<String>>(column)?.map(|text| serde_json::from_str(&text)).transpose()?)
}

fn parsed<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

fn commit(row: &Row) -> Result<Option<Commit>> {
    let (id, dirty): (Option<String>, Option<bool>) = (row.get("git_commit")?, row.get("dirty")?);
    Ok(id.map(|id| Commit { id, dirty: dirty.unwrap_or(false) }))
}
