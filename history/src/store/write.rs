//! Adding to the history. All of it works only inside [`History::update`].

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde_json::to_string as json;

use super::History;
use crate::statistics::Verdict;
use crate::{FailedBuild, Night, Point, PointAssessment, Run};

impl History {
    /// Adds a night with its runs, one at a time, and returns its id. The points keep the order of their first runs.
    pub(crate) fn add_night(
        &self,
        night: &Night,
        runs: impl Iterator<Item = Result<(Point, Run)>>,
    ) -> Result<i64> {
        let commit = night.commit.as_ref();
        self.connection.execute(
            "INSERT INTO nights VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            params![
                night.sweep,
                night.number,
                night.started,
                commit.map(|it| &it.id),
                commit.map(|it| it.dirty),
                json(&night.criteria)?
            ],
        )?;
        let night_id = self.connection.last_insert_rowid();
        for run in runs {
            let (point, run) = run?;
            self.add_run(night, night_id, &point, &run)?;
        }
        Ok(night_id)
    }

    /// Notes that a sweep could not run.
    pub fn add_failed_build(&self, sweep: &str, build: &FailedBuild) -> Result<()> {
        let commit = build.commit.as_ref();
        self.connection.execute(
            "INSERT INTO failed_builds VALUES (?, ?, ?, ?, ?, ?)",
            params![
                sweep,
                build.after_night,
                build.started,
                commit.map(|it| &it.id),
                commit.map(|it| it.dirty),
                build.failure
            ],
        )?;
        Ok(())
    }

    pub(crate) fn add_verdicts(
        &self,
        night_id: i64,
        points: &[PointAssessment],
        text: fn(&PointAssessment) -> Option<String>,
    ) -> Result<()> {
        let mut insert =
            self.connection.prepare("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for point in points {
            let measure = point.deciding();
            let effect = measure.and_then(|it| it.judgement.effect);
            insert.execute(params![
                night_id,
                point.id,
                point.verdict.name(),
                measure.map(|it| &it.name),
                effect.map(|it| it.change),
                effect.map(|it| it.low),
                effect.map(|it| it.high),
                text(point),
                point.since.as_ref().map(|it| it.night),
                point.since.as_ref().map(|it| it.previous_night)
            ])?;
        }
        Ok(())
    }

    fn add_run(&self, night: &Night, night_id: i64, point: &Point, run: &Run) -> Result<()> {
        let point: i64 = self.connection.query_row(
            "INSERT INTO points VALUES (NULL, ?1, ?2, ?3) ON CONFLICT DO UPDATE SET label = ?3 RETURNING id",
            params![night.sweep, json(&point.by_name())?, point.label()],
            |row| row.get(0),
        )?;
        let (summary, efficiency) = (&run.summary, &run.summary.efficiency);
        self.connection.execute(
            &format!("INSERT INTO runs VALUES (NULL{})", ", ?".repeat(21)),
            params![
                night_id,
                point,
                run.repeat,
                run.definition,
                run.failure,
                run.attempts,
                run.path,
                run.launch_ns,
                summary.wall_ns,
                summary.window_ns,
                summary.useful_ns(),
                Some(summary.ranks.len() as u32).filter(|&ranks| ranks > 0),
                json(&summary.nodes)?,
                summary.gpu,
                summary.driver,
                summary.mpi,
                efficiency.parallel,
                efficiency.load_balance,
                efficiency.communication,
                efficiency.serialisation,
                efficiency.transfer
            ],
        )?;
        let id = self.connection.last_insert_rowid();
        self.connection.execute("INSERT INTO run_ranks VALUES (?, ?)", params![id, json(&summary.ranks)?])?;
        self.connection.execute(
            "INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id,
                run.disturbance.as_ref().map(json).transpose()?,
                summary.paused_ns,
                summary.load.as_ref().map(json).transpose()?,
                summary.account.as_ref().map(json).transpose()?,
                summary.inside.peak_memory_bytes,
                summary.inside.read_bytes,
                summary.inside.written_bytes,
                summary.inside.thread_efficiency
            ],
        )?;
        for (name, value) in &run.figures {
            let better = night.criteria.figures.iter().find(|it| it.0 == *name).map(|it| word(it.1));
            self.connection
                .execute("INSERT INTO figures VALUES (?, ?, ?, ?)", params![id, name, value, better])?;
        }
        let mut insert = self.connection.prepare("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)")?;
        for part in &summary.parts {
            let calls = part.calls.map(|calls| i64::try_from(calls).unwrap_or(i64::MAX));
            insert.execute(params![
                id,
                word(part.kind),
                part.name,
                calls,
                part.total_ns,
                json(&part.by_rank)?
            ])?;
        }
        Ok(())
    }

    /// Makes the present level of each of the point's measures that has changed, or may have, its baseline.
    /// `night` is the one that `point` was assessed on. Returns whether there was any.
    pub fn accept(&self, night: &Night, point: &PointAssessment, now: &str) -> Result<bool> {
        let mut has_accepted = false;
        for measure in &point.measures {
            if [Verdict::Unchanged, Verdict::Baseline].contains(&measure.judgement.verdict) {
                continue;
            }
            let from = measure.judgement.change_points.last().unwrap_or(&night.number);
            let insert = "INSERT INTO acceptances VALUES (?, ?, ?, ?, ?)";
            self.connection.execute(insert, params![point.id, measure.name, from, night.number, now])?;
            has_accepted = true;
        }
        Ok(has_accepted)
    }
}

/// A variant's name, as in JSON.
fn word(variant: impl Serialize) -> String {
    json(&variant).unwrap_or_default().replace('"', "")
}
