//! Finds the processes of an export that are worth a rank, and what it says of their ranks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{communicators, cuda, mpi, pid_and_thread, ranges};
use crate::import::database::{Database, StringTable};
use crate::import::file_name::marked_rank;
use crate::import::trace::Process;

/// Each is read in a pass of its own.
const MAX_PROCESSES: usize = 4096;

/// The variables that give a rank and the number of ranks. Under `mpirun`, Slurm's are wrong.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// In order of pid, which is that of their local ranks under most launchers; and any warnings.
pub fn find(database: &Database, epoch_ns: i64) -> Result<(Vec<Process>, Vec<String>)> {
    // With each, whether it gave a GPU work or called MPI.
    let mut found: BTreeMap<u32, (Process, bool)> = BTreeMap::new();
    for table in [&cuda::WORK_TABLES[..], &mpi::TABLES, &[cuda::CALLS, ranges::TABLE]].concat() {
        let is_on_gpu = cuda::WORK_TABLES.contains(&table);
        let owner = if is_on_gpu { "globalPid" } else { "globalTid" };
        let is_work = is_on_gpu || mpi::TABLES.contains(&table);
        database.each(&database.select(table, &format!("{owner} start end remoteRank")), |row| {
            let (Some(owner), Some(start)) = (row.number(), row.number::<i64>()) else { return Ok(()) };
            let [start, end] = [start, row.number().unwrap_or(start)].map(|ns| epoch_ns.saturating_add(ns));
            let (process, works) = found.entry(pid_and_thread(owner).0).or_default();
            process.cover(start, end);
            process.least_ranks =
                process.least_ranks.max(row.number::<u16>().map_or(0, |peer| u32::from(peer) + 1));
            *works |= is_work;
            ensure!(found.len() <= MAX_PROCESSES, "it has over {MAX_PROCESSES} processes");
            Ok(())
        })?;
    }
    name_ranks(database, &mut found)?;

    let (all, mut warnings) = (found.len(), Vec::new());
    if found.values().any(|(process, works)| *works || process.rank.is_some()) {
        found.retain(|_, (process, works)| *works || process.rank.is_some());
    }
    match all - found.len() {
        0 => {}
        idle => warnings.push(format!(
            "{idle} of its {all} processes gave no GPU any work and had no MPI rank, and are left out"
        )),
    }
    let host = database.select_where("TARGET_INFO_SYSTEM_ENV", "value name", "name = 'Hostname'");
    let host: Option<String> = database.first(&host, |row| Some(row.text()?.chars().take(255).collect()))?;
    let process = |(pid, (process, _))| Process { pid: Some(pid), host: host.clone(), ..process };
    let mut processes: Vec<Process> = found.into_iter().map(process).collect();
    // The environment is that of what nsys started, which is a rank only if there is just one.
    if let [only] = &mut processes[..]
        && let Some((rank, ranks)) = launcher_rank(database)?
        && only.rank.is_none_or(|own| own == rank)
    {
        (only.rank, only.ranks) = (Some(rank), ranks);
    }
    communicators::add_memberships(database, &mut processes)?;
    Ok((processes, warnings))
}

/// By the table of ranks, or the name that older releases give a rank's main thread.
fn name_ranks(database: &Database, found: &mut BTreeMap<u32, (Process, bool)>) -> Result<()> {
    let mut name = |owner: Option<i64>, rank: Option<u32>| {
        if let Some((process, _)) = owner.and_then(|owner| found.get_mut(&pid_and_thread(owner).0)) {
            process.rank = process.rank.or(rank);
        }
        Ok(())
    };
    database.each(&database.select("MPI_RANKS", "globalTid rank"), |row| name(row.number(), row.number()))?;
    let strings = StringTable::new(database, "StringIds", "id");
    let is_name = format!("eventType = {}", ranges::THREAD_NAME);
    database.each(&database.select_where(ranges::TABLE, "globalTid text textId eventType", &is_name), |row| {
        let (owner, text) = (row.number(), row.text().unwrap_or_else(|| strings.get(row.number()).into()));
        name(owner, marked_rank(&text).filter(|_| text.starts_with("MPI Rank")))
    })
}

fn launcher_rank(database: &Database) -> Result<Option<(u32, Option<u32>)>> {
    let mut variables: BTreeMap<String, u32> = BTreeMap::new();
    let is_variable = "name = 'PROCESS_0:ENVIRONMENT_VARIABLE'";
    database.each(&database.select_where("META_DATA_CAPTURE", "value name", is_variable), |row| {
        let text = row.text().unwrap_or_default();
        if let Some((name, value)) = text.split_once('=')
            && LAUNCHERS.iter().any(|&(rank, size)| name == rank || name == size)
            && let Ok(value) = value.trim_matches('"').parse()
        {
            variables.insert(name.into(), value);
        }
        Ok(())
    })?;
    Ok(LAUNCHERS.iter().find_map(|&(rank, size)| Some((*variables.get(rank)?, variables.get(size).copied()))))
}
