//! Reads a rank's or a node's readings. They are few: one in five seconds, once a job has run for some minutes.

use anyhow::Result;
use rusqlite::ToSql;

use super::{Rank, Timeline};
use crate::clock::ClockModel;
use crate::readings::{self, NodeReading, RankReading};
use crate::storage::series;
use crate::{NodeTime, RunTime};

impl Timeline {
    /// In order of time. Without an agent there are only the few that a rank takes itself.
    pub fn rank_readings(&self, rank: &Rank) -> Result<Vec<RankReading>> {
        self.readings("rank_id", &(rank.id as u32), self.clock_of(rank), RankReading::from_values)
    }

    /// In order of time. The counts begin again with each agent that the node has had.
    pub fn node_readings(&self, node: &str) -> Result<Vec<NodeReading>> {
        let Some(index) = self.nodes.iter().position(|it| it.name == node) else { return Ok(Vec::new()) };
        self.readings("node", &node, &self.clocks[index], NodeReading::from_values)
    }

    fn readings<const N: usize, Reading>(
        &self,
        column: &str,
        owner: &dyn ToSql,
        clock: &ClockModel,
        reading: fn(RunTime, [Option<u64>; N]) -> Reading,
    ) -> Result<Vec<Reading>> {
        let (connection, mut rows) = (self.store.connection(), Vec::new());
        if readings::are_in(&connection)? {
            let mut select =
                connection.prepare_cached(&format!("SELECT data FROM reading_blocks WHERE {column} = ?"))?;
            for block in select.query_map([owner], |row| row.get::<_, Vec<u8>>(0))? {
                rows.extend(series::decode::<N>(&block?)?);
            }
        }
        rows.sort_by_key(|&(time, _)| time);
        Ok(rows
            .into_iter()
            .map(|(ns, values)| reading(clock.align(NodeTime::from_ns(ns as u64)), values))
            .collect())
    }
}
