//! Calls that come faster than they can be saved. `tests/programs/bursts.c` is the job.

use serde_json::json;

use crate::support::Need::{Program, Root};
use crate::support::{AGENT_PID, Lab, Run, require};

/// `MPI_Init_thread`, a barrier, 30 iterations of four calls, and `MPI_Finalize`.
const OTHER_CALLS: i64 = 123;

fn lab() -> Lab {
    let lab = Lab::local();
    lab.compile("tests/programs/bursts.c");
    lab
}

/// Lets the run directory be written to again, even if the test fails.
struct Disk<'a>(&'a Lab);

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        self.0.sh("fsfreeze -u disk; umount -l disk");
    }
}

/// Runs the job on two ranks, with a run directory that takes no write during its burst.
fn stalled<'a>(lab: &'a Lab, options: &str, burst: &str) -> Run<'a> {
    lab.ok("rm -rf ready.* burst.* go on run image; touch hold; mkdir -p disk; truncate -s 300M image");
    lab.ok("mkfs.ext4 -qF image && mount -o loop image disk");
    let _disk = Disk(lab);
    let job = lab.start(&format!("rankscope run -o disk/run {options} -- mpirun -n 2 ./bursts {burst}"));
    let await_ranks = |stage: &str| (0..2).for_each(|rank| drop(lab.await_file(&format!("{stage}.{rank}"))));
    await_ranks("ready");
    lab.ok("fsfreeze -f disk && touch go");
    await_ranks("burst");
    // The iterations begin once the journals have stopped catching up.
    lab.ok("fsfreeze -u disk; size=$(du -sb disk/run/journals); until [ \"$size\" != \"$(du -sb disk/run/journals)\" ]; do sleep 0.05; done; sleep 1; touch on");
    assert_eq!(job.wait().stdout, b"done\n");
    lab.ok("cp -a disk/run .");
    lab.run("run")
}

fn calls(run: &Run) -> Vec<i64> {
    run.rows("SELECT sum(count) FROM events GROUP BY rank")
        .iter()
        .map(|count| count.parse().unwrap())
        .collect()
}

#[track_caller]
fn assert_straggler(run: &Run, rank: u32) {
    let findings = run.report["findings"].as_array().unwrap();
    assert!(
        findings.iter().any(|it| it["kind"] == "straggler" && it["ranks"] == json!([rank])),
        "{findings:#?}"
    );
    let since_barrier =
        |column| format!("{column} >= (SELECT min(start_ns) FROM events WHERE name = 'MPI_Barrier')");
    let matched =
        |table, column| run.number(&format!("SELECT count(*) FROM {table} WHERE {}", since_barrier(column)));
    assert_eq!(
        [matched("collectives", "last_enter_ns"), matched("messages", "send_ns")],
        [31, 30 * i64::from(rank + 1)]
    );
    assert_eq!(run.report["trust"]["causality_violations"], 0);
}

#[test]
fn five_million_calls_on_each_of_two_ranks_are_kept_with_no_write_meanwhile() {
    require!(Root, Program("fsfreeze"));
    let lab = lab();
    let run = stalled(&lab, "", "self 5000000");
    run.assert_whole(2);
    assert_eq!(calls(&run), [5_000_000 + OTHER_CALLS; 2]);
    assert_straggler(&run, 1);
}

#[test]
fn the_small_rings_of_a_pool_of_threads_lose_nothing() {
    let lab = lab();
    let run = lab.profile("mpirun -n 3 ./bursts pool 1500");
    run.assert_whole(3);
    assert_eq!(calls(&run), [16 * 5 * 1500 + OTHER_CALLS, OTHER_CALLS, OTHER_CALLS]);
    assert_straggler(&run, 2);
}

#[test]
fn matching_goes_on_after_a_loss() {
    require!(Root, Program("fsfreeze"));
    let lab = lab();
    for (burst, made) in [("all 150000", 300_000), ("ring 40000", 240_000), ("pool 2500", 200_000)] {
        let run = stalled(&lab, "--buffer 64K", burst);
        let lost = run.report["trust"]["events_lost"].as_i64().unwrap();
        assert!(lost > 0 && run.warnings().contains("profile.buffer"), "{burst}");
        assert_eq!(lost + calls(&run).iter().sum::<i64>(), made + 2 * OTHER_CALLS);
        assert_straggler(&run, 1);
    }
}

#[test]
fn a_rank_that_is_killed_leaves_its_backlog_to_the_agent() {
    let lab = lab();
    lab.write("hold", "");
    let job = lab.start("rankscope run -o run -- ./bursts self 1000000");
    let rank = lab.await_file("ready.0");
    let agent = lab.ok(&format!("echo {AGENT_PID}"));
    // With the folder gone, the rank cannot save for itself either.
    lab.ok(&format!("kill -STOP {}; mv run/journals away; touch go", agent.trim()));
    lab.await_file("burst.0");
    lab.ok(&format!("kill -KILL {rank}; while [ -e /proc/{rank} ]; do sleep 0.01; done; mv away run/journals; kill -CONT {agent}"));
    job.wait();
    assert_eq!(lab.run("run").calls(0)["MPI_Send"], 1_000_000);
}
