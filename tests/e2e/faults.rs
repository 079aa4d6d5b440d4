//! Whatever goes wrong on our side, the job runs on and the report says what is missing.
//! `tests/programs/steady.c` is the job.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::Need::{Cluster, Program};
use crate::support::{AGENT_PID, Lab, Run, eventually, require};

fn lab() -> Lab {
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/steady.c");
    lab
}

fn barriers(run: &Run) -> Vec<String> {
    run.rows("SELECT count(*) FROM events WHERE name = 'MPI_Barrier' GROUP BY rank")
}

/// The pid of a node's agent, which its journal is named after.
fn agent(lab: &Lab, run: &str, node: &str) -> String {
    let pid = |name: String| {
        Some(name.strip_prefix("agent")?.strip_suffix(&format!("@{node}.journal"))?.to_owned())
    };
    let names = || std::fs::read_dir(lab.path(run).join("journals")).into_iter().flatten().flatten();
    eventually("an agent", || names().find_map(|entry| pid(entry.file_name().into_string().ok()?)))
}

/// Undoes a change to a node, even if the test fails.
struct Undo<'a>(&'a Lab, &'a str, &'a str);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.on_node(self.1, self.2);
    }
}

#[track_caller]
fn assert_aligned_by_messages(lab: &Lab, run: &Run, node: &str) {
    let truth: BTreeMap<String, i64> = lab.clock_offsets().into_iter().collect();
    let clock = &run.sql(&format!("SELECT * FROM nodes WHERE name = '{node}'"))[0];
    let error = clock["offset_ns"].as_i64().unwrap() - (truth[node] - truth["n1"]);
    assert!(
        clock["method"] == "causality" && error.abs() <= clock["bound_ns"].as_i64().unwrap(),
        "{clock} is off by {error}"
    );
    assert!(error.abs() < 5_000_000, "{clock} is off by {error}");
    assert_eq!(run.number("SELECT count(*) FROM messages WHERE recv_ns < send_ns"), 0);
}

#[test]
fn a_killed_agent_costs_no_event() {
    require!(Cluster);
    let lab = lab();
    let job =
        lab.start("salloc -Q -N2 -w n1,n2 rankscope run -o run -- srun --mpi=pmix ./steady 300 100 10000");
    let rank = lab.await_file("pid.1");
    let spools = "/dev/shm/rankscope-*";
    assert_eq!(lab.on_node("n2", &format!("stat -c %a {spools} {spools}/{rank}-* | uniq")), "700\n600\n");
    assert!(lab.has_spools("run", "n2"));
    std::thread::sleep(Duration::from_millis(700));
    lab.on_node("n2", &format!("kill -KILL {}", agent(&lab, "run", "n2")));
    let output = job.wait();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"done\n"[..]));
    let run = lab.run("run");
    assert_eq!(
        (barriers(&run), run.warnings()),
        (vec!["30300".into(); 2], "an agent did not finish; see logs/agents.log".into())
    );
    assert!(!lab.has_spools("run", "n2"));
}

#[test]
fn a_rank_that_exits_saves_what_its_agent_never_got_to() {
    require!(Cluster);
    let lab = lab();
    // The agent is stopped but still holds the node, and its last heartbeat is fresh at the exit.
    let agent = AGENT_PID;
    lab.write(
        "task",
        &format!(
            "#!/bin/sh\nkill -STOP {agent}\n./steady 1 10 0\nkill -KILL {agent}\nrm -r /dev/shm/rankscope-*\n"
        ),
    );
    assert_eq!(barriers(&lab.profile("srun --mpi=pmix -n1 ./task")), ["11"]);
}

#[test]
fn agents_that_cannot_start_leave_the_job_alone() {
    require!(Cluster);
    let lab = lab();
    // The nodes cannot see this machine's /tmp.
    let elsewhere = tempfile::tempdir_in("/tmp").unwrap();
    let binary = elsewhere.path().join("rankscope").display().to_string();
    assert_eq!(
        lab.ok(&format!(
            "cp bin/rankscope {binary} && {binary} run -o run -- srun --mpi=pmix -w n1,n2 ./steady 50 10 1000"
        )),
        "done\n"
    );
    let run = lab.run("run");
    assert!(run.warnings().starts_with("the job ran without agents"));
    assert_eq!(barriers(&run), ["550"; 2]);
}

#[test]
fn with_no_agent_a_hundred_times_the_spool_is_kept_and_messages_align_wrong_wall_clocks() {
    require!(Cluster);
    let lab = lab();
    lab.ok("cc -shared -fPIC -o wall.so \"$REPOSITORY/tests/programs/wall_clock.c\"");
    // 2,000 rounds of 850 calls of 64 bytes are 104 times this spool's two rings of 512 KiB.
    let yaml =
        "command: ./steady 2000 850 6000\nlauncher_args: [--mpi=pmix]\nslurm: {nodes: 2, nodelist: [n1, n2]}
setup: export LD_PRELOAD=$PWD/wall.so\nprofile: {agent: false, buffer: 512K}\n";
    lab.write("job.yaml", yaml);
    lab.ok("rankscope run job.yaml -o run");
    let run = lab.run("run");
    run.assert_whole(2);
    assert_eq!(barriers(&run), ["1702000"; 2]);
    assert_aligned_by_messages(&lab, &run, "n2");
}

#[test]
fn with_udp_blocked_messages_align_the_clocks() {
    require!(Cluster, Program("nft"));
    let lab = lab();
    let _undo = Undo(&lab, "n3", "nft delete table inet test");
    lab.on_node("n3", "nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }; add rule inet test in meta l4proto udp drop'");
    let run = lab.profile("srun --mpi=pmix -w n1,n2,n3 ./steady 200 0 2000");
    run.assert_whole(3);
    assert_eq!(run.rows("SELECT method FROM nodes WHERE name = 'n2'"), ["ping"]);
    assert_aligned_by_messages(&lab, &run, "n3");
    let doctor = lab.sh("salloc -Q -w n1,n3 rankscope doctor");
    assert!(
        !doctor.status.success()
            && String::from_utf8(doctor.stdout).unwrap().contains("FAIL  UDP         no ping of n3")
    );
}

#[test]
fn a_full_or_read_only_spool_directory_costs_no_event() {
    require!(Cluster);
    let lab = lab();
    lab.ok("mkdir spools");
    for options in ["size=64k", "size=2m", "ro"] {
        let _undo = Undo(&lab, "n1", "umount spools");
        lab.on_node("n1", &format!("mount -t tmpfs -o {options} tmpfs spools"));
        let line = format!(
            "RANKSCOPE_SPOOL_DIR=$PWD/spools rankscope run -o '{options}' -- srun --mpi=pmix -w n1 -n2 ./steady 50 2000 5000"
        );
        assert_eq!(lab.ok(&line), "done\n");
        assert_eq!(barriers(&lab.run(options)), ["100050"; 2]);
    }
}

#[test]
fn a_full_run_directory_stops_the_profile_and_not_the_job() {
    require!(Cluster);
    let lab = lab();
    lab.ok("mkdir small");
    let _undo = Undo(&lab, "n1", "umount small");
    lab.on_node("n1", "mount -t tmpfs -o size=300k tmpfs small");
    let job = "rankscope run -o small/run -- srun --mpi=pmix ./steady 100 10000 5000; echo \"exit $?\"; cp -r small/run .";
    lab.ok(&format!("sbatch --wait -w n1 -n2 -o out -e err --wrap '{job}'"));
    assert_eq!(lab.read("out"), "done\nexit 0\n");
    assert!(lab.read("err").contains("To try again: rankscope merge small/run"), "{}", lab.read("err"));
    let run = lab.run("run");
    assert!(run.warnings().contains("the run directory was full"), "{}", run.warnings());
    assert!((1000..2_000_000).contains(&run.number("SELECT count(*) FROM events")));
}

#[test]
fn a_run_directory_that_is_read_only_or_gone_when_the_job_starts_does_not_stop_it() {
    require!(Cluster, Program("setpriv"));
    let lab = lab();
    lab.write(
        "job.sbatch",
        "#!/bin/sh\n#SBATCH -N2 -o out -e err\nsrun --mpi=pmix ./steady 10 10 0\necho \"exit $?\"\n",
    );
    for (name, harm) in [("locked", "chmod -R a-w"), ("gone", "rm -r")] {
        lab.ok(&format!("rm -f out; setpriv --reuid=nobody --regid=nogroup --clear-groups rankscope submit job.sbatch -o {name} --sbatch=--hold"));
        lab.ok(&format!("job=$(cat {name}/logs/slurm-job-id) && {harm} {name} && scontrol release $job"));
        lab.await_jobs();
        assert_eq!(lab.read("out"), "done\nexit 0\n");
    }
}

#[test]
fn a_node_that_dies_loses_less_than_two_seconds() {
    require!(Cluster);
    let lab = lab();
    let job =
        lab.start("salloc -Q -w n1,n2 rankscope run -o run -- srun --mpi=pmix -K ./steady 100000 0 10000");
    let rank = lab.await_file("pid.1");
    std::thread::sleep(Duration::from_secs(4));
    // Its processes stop at one stroke, and its memory goes with them.
    let victims = format!("{rank} {}", agent(&lab, "run", "n2"));
    lab.on_node("n2", &format!("kill -STOP {victims}; rm -r /dev/shm/rankscope-*; kill -KILL {victims}"));
    job.wait();
    let run = lab.run("run");
    assert!(run.warnings().contains("rank 1: the data stops before the end"));
    // Rank 0 cannot have left a barrier that rank 1 did not live to enter.
    let last = |rank| {
        run.number(&format!(
            "SELECT max(end_ns) FROM events WHERE name = 'MPI_Barrier' AND NOT unfinished AND rank = {rank}"
        ))
    };
    assert!(last(0) - last(1) < 2_000_000_000);
}

#[test]
fn fifty_kills_at_random_moments_each_leave_a_report() {
    require!(Cluster);
    let (lab, mut random) = (lab(), StdRng::seed_from_u64(50));
    let mut killed = [0, 0];
    for attempt in 0..50 {
        let (name, node, of_rank) =
            (format!("run{attempt}"), random.random_range(0..2), random.random_bool(0.5));
        lab.ok("rm -f pid.* go");
        // The step stays until the kill has been tried, so that no pid can have been reused.
        let task = "sh -c './steady 40 500 10000 & echo $! >task.$SLURM_PROCID; wait $! && until [ -e go ]; do sleep 0.02; done'";
        lab.ok("rm -f task.*");
        let job = lab.start(&format!("rankscope run -o {name} -- srun --mpi=pmix -K -w n1,n2 {task}"));
        let host = format!("n{}", node + 1);
        // The waiting is done on the node, since entering a busy one can take as long as a rank lives.
        let rank = format!("$(until [[ -s task.{node} ]]; do sleep 0.01; done; cat task.{node})");
        let victim = if of_rank { rank } else { agent(&lab, &name, &host) };
        let ms = random.random_range(0..700);
        let kill = format!("victim={victim}; sleep 0.{ms:03}; kill -KILL $victim && echo hit; touch go");
        let hit = lab.on_node(&host, &kill) == "hit\n";
        killed[usize::from(of_rank)] += usize::from(hit);
        let output = job.wait();

        let run = lab.run(&name);
        assert_eq!(
            (&run.report["trust"]["events_lost"], &run.report["trust"]["causality_violations"]),
            (&json!(0), &json!(0))
        );
        assert_eq!(run.report["job"]["exit_code"], json!(output.status.code()));
        assert!(lab.ok(&format!("rankscope report {name}")).contains(" of 2 ranks"));
        if !of_rank {
            assert_eq!(
                (output.status.code(), barriers(&run)),
                (Some(0), vec!["20040".into(); 2]),
                "attempt {attempt}"
            );
        }
    }
    assert!(killed.iter().all(|&count| count >= 10), "{killed:?}");
}

#[test]
fn a_damaged_rank_database_costs_that_rank_alone() {
    require!(Cluster);
    let lab = lab();
    lab.profile("srun --mpi=pmix -N4 -n5 ./steady 20 1000 0");
    lab.ok("cd run0/ranks && rm rank1.* && truncate -s 9000 rank2.*");
    lab.ok("cd run0/ranks && file=$(echo rank3.*) && head -c 2000 /dev/zero | tr '\\0' x | dd of=$file bs=1 seek=12000 conv=notrunc status=none");
    lab.ok("rankscope merge run0");
    let run = lab.run("run0");
    assert_eq!(
        run.rows("SELECT rank, count(*) FROM events WHERE name = 'MPI_Barrier' GROUP BY rank"),
        ["0 20020", "4 20020"]
    );
    assert_eq!(run.rows("SELECT DISTINCT sender, receiver FROM messages"), ["4 0"]);
    let starts: Vec<String> = run.warnings().lines().map(|line| line[..6].into()).collect();
    assert_eq!(starts, ["rank2.", "rank3.", "ranks "]);
    assert!(run.warnings().contains("ranks 1-3: no data"));
}

#[test]
fn an_interrupted_merge_leaves_the_last_good_timeline() {
    require!(Cluster);
    let lab = lab();
    let report = lab.profile("srun --mpi=pmix -N2 ./steady 100 10000 5000").report;
    let before = lab.ok("cksum run0/timeline.db");
    let merge = lab.start("exec rankscope merge run0");
    let has_draft = || {
        std::fs::read_dir(lab.path("run0"))
            .unwrap()
            .any(|it| it.unwrap().file_name().to_string_lossy().starts_with(".draft-"))
    };
    eventually("a draft", || has_draft().then_some(()));
    merge.signal(libc::SIGKILL);
    merge.wait();
    assert_eq!(lab.ok("cksum run0/timeline.db"), before);
    assert_eq!(lab.run("run0").report, report);

    lab.ok("rankscope merge run0");
    assert!(has_draft(), "it could be that of a merge that is still going on");
    lab.ok("touch -d '2 days ago' run0/.draft-* && rankscope merge run0");
    assert!(!has_draft());
}

#[test]
fn past_the_size_budget_only_totals_go_on_where_nothing_judges_the_job() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.yaml", "command: ./steady 300 5000 10000\nranks: 2\nlauncher_args: [--mpi=pmix]\nprofile: {size_budget: 2M, live: false}\n");
    lab.ok("rankscope run job.yaml -o run");
    let run = lab.run("run");
    assert!(run.warnings().starts_with("the size budget was spent"));
    let late = run.report["after_size_budget"]
        .as_array()
        .unwrap()
        .iter()
        .find(|total| total["name"] == "MPI_Barrier")
        .unwrap();
    let detailed = run.number("SELECT count(*) FROM events WHERE name = 'MPI_Barrier'");
    assert_eq!(detailed + late["count"].as_i64().unwrap(), 2 * 300 * 5001);
    let bytes: u64 = lab.ok("du -sb run | cut -f1").trim().parse().unwrap();
    assert!(detailed > 10_000 && bytes < 2 << 20, "{detailed} events in {bytes} bytes");
}
