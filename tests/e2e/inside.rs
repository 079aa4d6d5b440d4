//! What goes on inside a rank: its threads, its files and its memory. `tests/programs/inside.c` is most of the jobs.

use serde_json::{Value, json};

use crate::hotspots::as_user;
use crate::support::Need::{Cluster, MemoryCgroup, Program};
use crate::support::{Cgroup, Lab, Run, Turn, eventually, require};

fn compiled(lab: Lab) -> Lab {
    lab.compile("tests/programs/inside.c");
    lab
}

/// Its kind, its ranks and its place.
fn first_finding(report: &Value) -> Value {
    eprintln!("{:#}", report["findings"]);
    ["kind", "ranks", "where"].map(|key| report["findings"][0][key].clone()).into()
}

/// Each rank's figures are those that it has counted itself, but for so many bytes that MPI writes.
fn assert_counted(lab: &Lab, run: &Run, of_mpi: f64) {
    for (rank, own) in run.report["ranks"].as_array().unwrap().iter().enumerate() {
        let counted = Vec::from_iter(
            lab.read(&format!("counts.{rank}")).split_whitespace().map(|it| it.parse::<f64>().unwrap()),
        );
        let [written, read, peak] =
            ["written_bytes", "read_bytes", "peak_memory_bytes"].map(|key| own[key].as_f64().unwrap());
        assert!((counted[0]..=counted[0] + of_mpi).contains(&written), "{own} and {counted:?}");
        // It does not count what it reads of /proc.
        assert!((counted[1]..counted[1] + 16_384.0).contains(&read), "{own}");
        assert!((peak / counted[2] - 1.0).abs() < 0.05, "{own} and {counted:?}");
    }
}

#[test]
fn bytes_and_peak_memory_are_those_that_the_program_counts_though_its_messages_go_over_tcp() {
    require!(Cluster);
    let lab = compiled(Lab::on_cluster());
    let run = lab.profile("srun --mpi=pmix -w n1,n2 -n2 ./inside counted");
    // For a new connection it wakes its own thread a few times, with eight bytes each.
    assert_counted(&lab, &run, 64.0);
    assert!(lab.ok("rankscope report run0").contains("on rank 1, which is uneven"));
    // Ten mebibytes went each way.
    for sent in run.rows("SELECT max(sent_bytes) >> 20 FROM node_readings GROUP BY node") {
        assert!(["10", "11"].contains(&&sent[..]), "{sent}");
    }
    let last = "SELECT max(written_bytes) FROM rank_readings WHERE rank = 1";
    assert_eq!(run.number(last), run.report["ranks"][1]["written_bytes"]);
    lab.ok(
        "rankscope export run0 --format chrome -o trace.json && grep -q 'rank 1 written (MiB)' trace.json",
    );
    if crate::support::is_met(crate::support::Need::Tool("browser")) {
        let rows = lab.browse("counters.js", &["run0/report.html", "1"]);
        for (name, unit) in [("memory", "MiB"), ("node's network out", "iB/s")] {
            assert!(rows.lines().any(|row| row.starts_with(name) && row.ends_with(unit)), "{rows}");
        }
    }
}

#[test]
fn they_are_the_same_with_no_agent_and_for_an_ordinary_user() {
    require!(Program("setpriv"));
    let lab = compiled(Lab::local());
    for (name, option) in [("watched", ""), ("alone", "--no-agent")] {
        lab.ok(&as_user(&format!("rankscope run -o {name} {option} -- mpirun -n 2 ./inside counted")));
        assert_counted(&lab, &lab.run(name), 0.0);
    }
}

#[test]
fn a_leak_is_named_before_and_after_the_kernel_kills_for_it() {
    require!(MemoryCgroup);
    let (lab, cgroup) = (compiled(Lab::local()), Cgroup::with_limit(400 << 20).unwrap());
    let _turn = Turn::at_the_kill_counter();
    lab.write("confined", &cgroup.starter());
    let job = lab.start("rankscope run -o run -- mpirun -n 2 ./confined ./inside leak");
    let is_growth = |finding: &&Value| finding["kind"] == "memory_growth";
    let growth = |report: &Value| report["findings"].as_array()?.iter().find(is_growth).cloned();
    let before = eventually("the finding", || {
        growth(
            &serde_json::from_slice(&lab.command("rankscope status run --json").output().unwrap().stdout)
                .ok()?,
        )
    });
    job.wait();
    let report = lab.run("run").report;
    assert!(
        before["time_left_ns"].is_i64() && before["text"].as_str().unwrap().contains("limit of 400 MiB"),
        "{before}"
    );
    assert_eq!(json!([before["ranks"], before["where"]]), json!([[1], "remember"]));
    assert_eq!(first_finding(&report), json!(["memory_growth", [1], "remember"]));
    assert_eq!(json!([report["ending"]["rank"], report["ending"]["out_of_memory"]]), json!([1, true]));
}

#[test]
fn one_writer_for_all_and_small_writes_are_told_apart() {
    require!(Program("setpriv"));
    let lab = compiled(Lab::local());
    let alone = lab.profile("mpirun -n 2 ./inside alone").report;
    assert_eq!(first_finding(&alone), json!(["file_io", [0], "dump"]));
    assert_eq!(alone["findings"][0]["file_cause"], "one_for_all");
    lab.ok(&format!(
        "rm data.* counts.*; {}",
        as_user("rankscope run -o small -- mpirun -n 2 ./inside small")
    ));
    let small = lab.run("small").report;
    assert_eq!(first_finding(&small), json!(["file_io", [], "dump"]));
    assert!(small["findings"][0]["text"].as_str().unwrap().contains("small writes, of 8 bytes"));
    assert_eq!(small["ranks"][1]["write_calls"], 50 * 30_000 + 1);
    assert!(lab.ok("rankscope compare run0 small").contains("written"));
}

#[test]
fn fortrans_output_counts_though_its_runtime_is_stripped() {
    require!(Program("gfortran"));
    let lab = Lab::local();
    lab.write(
        "out.f90",
        "real(8) :: a(1000) = 1\ndo i = 1, 12000\nwrite (10) (a(j) + i, j = 1, 1000)\nend do\nend\n",
    );
    lab.ok("gfortran -O2 -g -o out out.f90");
    let report = lab.profile("./out").report;
    let [file_ns, work_ns] =
        [&report["ranks"][0]["file_io_ns"], &report["cpu"]["work_ns"]].map(|ns| ns.as_f64().unwrap());
    assert!(file_ns > 0.7 * work_ns, "{report}");
    // Each record has its length at both ends.
    assert_eq!(report["ranks"][0]["written_bytes"], 12_000 * 8008);
}

#[test]
fn an_uneven_loop_is_named_under_both_runtimes_whether_threads_spin_or_sleep() {
    let lab = Lab::local();
    lab.ok("mpicc -O2 -g -fopenmp -o hybrid \"$REPOSITORY/examples/hybrid.c\" -lm");
    let run =
        |settings: &str| lab.profile(&format!("env OMP_NUM_THREADS=2 {settings} mpirun -n 1 ./hybrid 25"));
    // LLVM's runtime has libgomp's entry points too.
    for settings in ["OMP_WAIT_POLICY=active", "OMP_WAIT_POLICY=passive", "LD_PRELOAD=libomp.so.5"] {
        let report = run(&format!("OMP_SCHEDULE=static {settings}")).report;
        assert_eq!(first_finding(&report), json!(["thread_imbalance", [0], "pair_forces"]), "{settings}");
        assert_eq!(json!([report["openmp"][0]["line"], report["openmp"][0]["threads"]]), json!([9, 2]));
    }
    let even = run("OMP_SCHEDULE=dynamic,16").report;
    assert!(!even["findings"].to_string().contains("thread_imbalance"), "{even}");
}

#[test]
fn a_stretch_is_reported_by_itself_and_one_outside_the_run_is_refused() {
    let lab = Lab::without_jobs();
    lab.ok("cp -r \"$REPOSITORY/tests/fixtures/run-1\" run");
    let whole = lab.run("run").report;
    let (start, length) = (whole["window_start_ns"].as_i64().unwrap(), whole["window_ns"].as_i64().unwrap());
    let options = format!("--from {}ns --to {}ns", start + length / 4, start + length / 2);
    let part: Value =
        serde_json::from_str(&lab.ok(&format!("rankscope report run --json {options}"))).unwrap();
    assert_eq!(
        part["window_ns"].as_i64().unwrap() + part["warmup_ns"].as_i64().unwrap_or(0),
        length / 2 - length / 4
    );
    assert_eq!(lab.run("run").report, whole);
    for (options, cause) in [("--from 2 --to 1", "earlier than --to"), ("--from 1h", "no rank ran then")] {
        let refused = lab.sh(&format!("rankscope report run {options}"));
        assert!(
            refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains(cause),
            "{refused:?}"
        );
    }
}
