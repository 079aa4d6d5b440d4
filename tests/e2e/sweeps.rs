//! Sweeps: their nights, their verdicts, and what they survive.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, eventually, require};

const GIT: &str = "git -c user.name=test -c user.email=test@example.org";

/// The exit code of a command, and its stdout as JSON.
pub fn verdict(lab: &Lab, line: &str) -> (i32, Value) {
    let output = lab.sh(line);
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

/// The rows that SQLite's own library reads from a history, with spaces between their values.
pub fn rows(lab: &Lab, query: &str) -> Vec<String> {
    lab.write("query.py", "import sqlite3, sys\nfor row in sqlite3.connect('history/history.db').execute(sys.argv[1]): print(*row)");
    lab.ok(&format!("python3 query.py \"{query}\"")).lines().map(String::from).collect()
}

#[test]
fn a_function_slowed_on_one_rank_is_named_with_its_commit() {
    require!(Cluster, Program("git"), Program("python3"));
    let lab = Lab::on_cluster();
    lab.write(
        "sweep.yaml",
        "name: solver
command: ./solver {{ cells }}
ranks: 2
launcher_args: [--mpi=pmix]
slurm: {nodes: 2}
sweep:
  matrix: {cells: [10, 20]}
  repeats: 2
  build: mpicc -O1 -g -o solver solver.c
  time: window
  threshold: 200%
  on_regression: (echo \"$RANKSCOPE_SUBJECT\"; cat) >> mail
",
    );
    lab.ok(&format!("cp \"$REPOSITORY/tests/programs/solver.c\" . && git init -q && git add solver.c && {GIT} commit -qm first"));
    let night = "rankscope sweep sweep.yaml -o history --json --junit out/junit.xml --markdown out/pr.md";
    assert_eq!(verdict(&lab, night).1["points"][0]["verdict"], "baseline");
    let good = lab.ok(&format!("{GIT} commit -qm harmless --allow-empty && git rev-parse --short=7 HEAD"));
    assert_eq!((verdict(&lab, night).0, lab.read("mail")), (0, String::new()));

    lab.ok("sed -i 's/{ return 0; }/{ return rank == 1 \\&\\& cells == 20 ? 1600 : 0; }/' solver.c");
    let bad = lab.ok(&format!("{GIT} commit -qam slower && git rev-parse --short=7 HEAD"));
    let (good, bad) = (good.trim(), bad.trim());
    let (code, found) = verdict(&lab, night);
    let point = &found["points"][1];
    assert_eq!(
        (code, &point["label"], &point["verdict"]),
        (3, &json!("cells=20"), &json!("regressed")),
        "{point}"
    );
    assert_ne!(found["points"][0]["verdict"], "regressed");
    let cause = &point["difference"]["cause"];
    assert_eq!(
        (&cause["kind"], &cause["name"], &cause["ranks"]),
        (&json!("function"), &json!("relax"), &json!([1]))
    );
    let text = point["text"].as_str().unwrap();
    assert!(
        text.contains(&format!("% slower since {bad}: `relax` +")) && text.contains(" on rank 1"),
        "{text}"
    );

    let mail = lab.read("mail");
    assert!(mail.starts_with("solver: 1 of 2 points regressed") && mail.contains(text), "{mail}");
    assert!(mail.contains(&format!("git log {good}..{bad}")) && lab.read("out/pr.md").contains("`relax` +"));
    let failed = "import xml.etree.ElementTree as x; print(*[it.get('name') for it in x.parse('out/junit.xml').findall('.//failure/..')])";
    assert_eq!(lab.ok(&format!("python3 -c \"{failed}\"")), "cells=20\n");
    let suggested = mail.lines().find(|line| line.contains("rankscope compare")).unwrap();
    let compared = verdict(&lab, &format!("{suggested} --json")).1;
    assert_eq!((&compared["cause"]["name"], &compared["cause"]["ranks"]), (&json!("relax"), &json!([1])));
    assert!(compared["text"].as_str().unwrap().contains(&format!("slower at {bad} than at {good}")));

    let kept = "SELECT count(*) FROM runs WHERE ranks = 2 AND json_array_length(nodes) = 2 AND mpi LIKE 'Open MPI%' AND parallel > 0";
    assert_eq!(rows(&lab, kept), ["12"]);
    assert_eq!(rows(&lab, "SELECT DISTINCT calls FROM parts WHERE name = 'MPI_Barrier'"), ["4"]);
}

/// Each run notes its start and its end. All but the first two wait for the file `go`.
const WORKER: &str = r#"#!/bin/bash
echo "start $1 $2 $SLURM_JOB_ID $SLURMD_NODENAME ${SLURM_MEM_PER_NODE:-clean}" >> ledger
mkdir first 2>/dev/null || mkdir second 2>/dev/null || until [[ -e go ]]; do sleep 0.1; done
echo "end $1 $2" >> ledger
[[ $1 != bad ]] || { echo "no such input" >&2; exit 7; }
"#;

/// Slurm's own command, except that its first answer is lost on the way back.
fn lose_first_answer(lab: &Lab, program: &str) {
    let real = lab.ok(&format!("command -v {program}"));
    lab.write(
        &format!("flaky/{program}"),
        &format!(
            "#!/bin/bash\necho \"$*\" >> {0}.calls\nmkdir {0}.failed 2>/dev/null || exec {1} \"$@\"\n{1} \"$@\" >/dev/null\n\
             echo '{program}: error: Socket timed out on send/recv operation' >&2\nexit 1\n",
            lab.path(program).display(),
            real.trim()
        ),
    );
}

#[test]
fn a_sweep_survives_its_own_death_a_node_failure_and_a_bad_point() {
    require!(Cluster, Program("python3"));
    let lab = Lab::on_cluster();
    lab.write("worker", WORKER);
    lab.write(
        "sweep.yaml",
        "command: ./worker {{ input }} {{ cpus }}
launcher: none
slurm: {cpus-per-task: {{ cpus }}, requeue: false}
profile: {agent: false}
sweep:
  matrix: {input: [good, bad], cpus: [1, 2, many]}
  exclude: [{input: bad, cpus: [2, many]}]
  repeats: 2
  parallel: 2
  array_size: 3
",
    );
    let count = |word: &str| lab.read("ledger").lines().filter(|line| line.starts_with(word)).count();
    lose_first_answer(&lab, "sbatch");
    let first = lab.start("PATH=$PWD/flaky:$PATH exec rankscope sweep sweep.yaml -o history");
    eventually("all arrays, and a run that waits", || {
        // The array that Slurm refuses is offered twice if it is the one whose answer is lost.
        let calls = lab.read("sbatch.calls");
        let names: BTreeSet<&str> = calls.split(' ').filter(|it| it.starts_with("--job-name=")).collect();
        (names.len() == 4 && count("start") > 2 && count("end") == 2).then_some(())
    });
    first.signal_group(libc::SIGKILL);
    first.wait();

    let running = lab.ok("squeue -h -t running -o '%N %Z' | grep -F \"$PWD\" | tail -1");
    let node = running.split(' ').next().unwrap();
    // It may be back in service by itself before it is told to.
    lab.ok(&format!(
        "scontrol update nodename={node} state=down reason=test; scontrol update nodename={node} state=resume || true"
    ));
    eventually("the node's return", || {
        let states = lab.ok(&format!("sinfo -h -n {node} -o %t; squeue -h -w {node} -t completing -o %t"));
        ["idle\n", "mix\n", "alloc\n"].contains(&states.as_str()).then_some(())
    });
    // As under scrontab: from inside a small job, whose memory is not the runs' business.
    lose_first_answer(&lab, "squeue");
    let again =
        lab.sh("touch go; PATH=$PWD/flaky:$PATH salloc --mem=77 rankscope sweep sweep.yaml -o history");
    let [out, err] = [again.stdout, again.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        again.status.code() == Some(1)
            && err.contains("resuming night 1")
            && err.contains("tried again: a node failed"),
        "{out}{err}"
    );
    assert!(
        out.contains("2 of 2 runs failed: exit code 7 (no such input)") && out.contains("Slurm refused it"),
        "{out}"
    );

    let ledger = lab.read("ledger");
    let mut ends: BTreeMap<&str, u32> = BTreeMap::new();
    ledger
        .lines()
        .filter_map(|line| line.strip_prefix("end "))
        .for_each(|run| *ends.entry(run).or_default() += 1);
    assert_eq!(ends, [("bad 1", 2), ("good 1", 2), ("good 2", 2)].into(), "{ledger}");
    assert!(count("start") > 6 && count("start") <= 8 && !ledger.contains(" 77\n"), "{ledger}");
    let recorded =
        "SELECT label, count(*), count(failure) FROM runs JOIN points ON points.id = point GROUP BY point";
    let expected = [
        "input=good cpus=1 2 0",
        "input=good cpus=2 2 0",
        "input=good cpus=many 2 2",
        "input=bad cpus=1 2 2",
    ];
    assert_eq!(rows(&lab, recorded), expected);
    // Four runs of one shape make an array of three and a single job. Each lane has one of the two places.
    let arrays: Vec<String> = lab
        .read("sbatch.calls")
        .split(' ')
        .filter_map(|it| Some(it.strip_prefix("--array=")?.into()))
        .collect();
    assert!(
        arrays.contains(&"0-2%1".into()) && arrays.iter().all(|array| array.ends_with("%1")),
        "{arrays:?}"
    );
    lab.await_jobs();
}

/// A sweep that takes no time, and prints the rate that is in the file `rate` for its second point.
fn write_rates(lab: &Lab, second: &str) {
    lab.write(
        "rates.yaml",
        &format!(
            "command: |
  printf '%s\\n' \"{{{{ tag }}}}\" >> seen; sleep 0.03
  if [[ {{{{ tag }}}} == plain ]]; then echo rate 5; else cat rate > /dev/null && echo rate $(< rate); fi
launcher: none
profile: {{agent: false}}
sweep:
  matrix: {{tag: [plain, {}]}}
  repeats: 2
  threshold: 3000%
  keep: 1
  figures: {{rate: {{pattern: 'rate (.*)', better: higher}}}}
",
            json!(second)
        ),
    );
}

#[test]
fn a_regression_stands_until_it_is_accepted() {
    require!(Program("python3"));
    let (lab, odd) = (Lab::local(), "=1+1\"; touch hit; $(touch hit) ' `touch hit` | <b>");
    write_rates(&lab, odd);
    let night = |rate: u32| {
        verdict(
            &lab,
            &format!("echo {rate} > rate; rankscope sweep rates.yaml -o history --json --csv v.csv"),
        )
    };
    assert_eq!([night(1000).0, night(1000).0, night(10).0], [0, 0, 3]);
    let (code, lasting) = night(10);
    assert_eq!((code, &lasting["points"][1]["since"]["night"]), (3, &json!(3)));
    assert!(!lab.path("hit").exists() && lab.read("seen").lines().filter(|&line| line == odd).count() == 8);
    let cells = "import csv; print(*[(r['parameter:tag'][:5], r['change'][:5]) for r in csv.DictReader(open('v.csv')) if r['verdict'] == 'regressed'])";
    assert_eq!(lab.ok(&format!("python3 -c \"{cells}\"")), "(\"'=1+1\", '-0.99')\n");

    // The last night keeps its timelines, and so do the two on either side of the regression.
    let with_timelines =
        || lab.ok("ls history/nights/rates/*/runs/*/timeline.db | cut -d/ -f4 | uniq | xargs");
    assert_eq!(with_timelines(), "0002 0003 0004\n");
    assert_eq!(lab.ok("find history/nights/rates/0001 -name '*.db'"), "");
    // A night on which the point fails has not ended the regression.
    assert_eq!(lab.sh("rm rate; rankscope sweep rates.yaml -o history").status.code(), Some(1));
    assert_eq!((with_timelines(), night(10).0), ("0002 0003 0005\n".into(), 3));
    assert_eq!(lab.sh("rankscope history history --accept tag=other").status.code(), Some(2));
    assert!(!lab.ok("rankscope history history --accept").contains("regressed"));
    assert_eq!((night(10).0, with_timelines()), (0, "0007\n".into()));
    let old = "history/nights/rates/0001/runs/p1-r1.1";
    let report = lab.read(&format!("{old}/report.json"));
    assert_eq!(lab.sh(&format!("rankscope report {old}")).status.code(), Some(2));
    assert!(!report.is_empty() && lab.read(&format!("{old}/report.json")) == report);
    lab.ok(&format!("rankscope compare {old} history/nights/rates/0007/runs/p1-r1.1/timeline.db"));
    assert_eq!(lab.ok("rankscope history history --csv").lines().count(), 1 + 7 * 4);
    // An acceptance does not rewrite the nights before it.
    let then = |night| {
        let found = verdict(&lab, &format!("rankscope history history --night {night} --json")).1;
        found[0]["points"][1]["measures"][1]["verdict"].clone()
    };
    assert_eq!([then(2), then(3)], ["unchanged", "regressed"]);
}

#[test]
fn a_run_that_leaves_gracefully_on_ctrl_c_is_not_measured() {
    require!(Program("python3"));
    let lab = Lab::local();
    lab.write("worker", "#!/bin/bash\ntrap 'sleep 0.5; exit 0' INT\necho start >> ledger\nuntil [[ -e go ]]; do sleep 0.1; done\necho end >> ledger\n");
    lab.write("s.yaml", "command: ./worker\nprofile: {agent: false}\nsweep: {repeats: 1}");
    let first = lab.start("exec rankscope sweep s.yaml -o history");
    lab.await_file("ledger");
    first.signal_group(libc::SIGINT);
    first.wait();
    lab.await_file("history/nights/s/0001/runs/p1-r1.1/outcome.json");
    lab.ok("touch go; rankscope sweep s.yaml -o history");
    assert_eq!(lab.read("ledger"), "start\nstart\nend\n");
    assert_eq!(rows(&lab, "SELECT attempts, path FROM runs"), ["2 nights/s/0001/runs/p1-r1.2"]);
}

#[test]
fn a_run_whose_script_goes_on_after_a_failed_step_has_failed() {
    let lab = Lab::local();
    lab.write(
        "early.c",
        "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); MPI_Abort(MPI_COMM_WORLD, 3); }",
    );
    lab.write("worker", "#!/bin/sh\nmpirun -n 1 ./early\necho finished\n");
    lab.write("s.yaml", "command: ./worker\nsweep: {repeats: 1, build: mpicc -o early early.c}");
    let (code, night) = verdict(&lab, "rankscope sweep s.yaml -o history --json");
    assert!(
        code != 0 && night["points"][0]["verdict"] == "failed" && night.to_string().contains("MPI_Abort"),
        "{night}"
    );
}

#[test]
fn a_step_that_only_tests_something_does_not_fail_its_run() {
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    lab.write("worker", "#!/bin/sh\nmpirun -n 1 test -e missing\nmpirun -n 2 ./imbalance 0 1 1 5\n");
    lab.write("s.yaml", "command: ./worker\nsweep: {repeats: 1}");
    assert_eq!(verdict(&lab, "rankscope sweep s.yaml -o history --json").0, 0);
}

#[test]
fn a_build_that_changes_the_file_changes_tonights_runs() {
    let lab = Lab::local();
    let file = |word| {
        format!(
            "command: echo {word} > ran\nprofile: {{agent: false}}\nsweep: {{repeats: 1, build: cp pulled s.yaml}}"
        )
    };
    lab.write("s.yaml", &file("old"));
    lab.write("pulled", &file("new"));
    assert_eq!(lab.ok("rankscope sweep s.yaml -o history >&2 && cat ran"), "new\n");
}

#[test]
fn sweeps_that_are_killed_or_run_at_once_yield_each_run_once() {
    require!(Program("python3"));
    let lab = Lab::local();
    lab.write("worker", WORKER);
    let file = "command: ./worker {{ n }}\nprofile: {agent: false}\nsweep: {matrix: {n: [1, 2]}, repeats: 2, warmup: 1, build: echo >> builds}";
    lab.write("a.yaml", file);
    lab.write("b.yaml", &file.replace("./worker", "echo").replace("builds", "/dev/null"));
    let first = lab.start("exec rankscope sweep a.yaml -o history");
    eventually("a run that waits", || (lab.read("ledger").matches("start").count() == 3).then_some(()));
    // Its run lives on, as under nohup.
    first.signal(libc::SIGKILL);
    first.wait();
    let same = [(); 2].map(|()| lab.start("rankscope sweep a.yaml -o history"));
    eventually("one to wait", || {
        same.iter().any(|it| it.stderr().contains("is running this sweep")).then_some(())
    });
    let other = lab.start("touch go; rankscope sweep b.yaml -o history");
    for output in same.into_iter().chain([other]).map(|it| it.wait()) {
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("· night 1 ·"));
    }
    assert_eq!(
        lab.ok("cut -d' ' -f1,2 ledger | sort | uniq -c | xargs; wc -l < builds"),
        "3 end 1 3 end 2 3 start 1 3 start 2\n1\n"
    );
    let recorded = "SELECT sweep, number, count(*), max(attempts) FROM runs JOIN nights ON nights.id = night GROUP BY 1, 2";
    assert_eq!(
        (rows(&lab, recorded), rows(&lab, "PRAGMA integrity_check")),
        (vec!["a 1 4 1".into(), "b 1 4 1".into()], vec!["ok".into()])
    );
}

#[test]
fn nothing_runs_after_a_mistake_or_in_a_dry_run() {
    let lab = Lab::local();
    let refusal = |file: &str, options: &str| {
        lab.write("s.yaml", file);
        let output = lab.sh(&format!("rankscope sweep s.yaml -o history {options}"));
        assert!(!lab.path("ran").exists());
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let file = "command: touch ran {{ n }}\nlauncher: srun\nslurm: {nodes: {{ n }}, time: '1:30:00'}\nsweep: {matrix: {n: [1, 4]}, warmup: 1}";
    let (code, text) = refusal(file, "--dry-run");
    assert!(
        code == 0 && text.contains("12 runs in 4 job arrays") && text.contains("At most 45.00 node-hours"),
        "{text}"
    );
    for (file, options, expected) in [
        (file.replace("ran {{ n }}", "ran {{ m }}"), "", "`m` is not a parameter"),
        (file.replace("warmup: 1", "repeats: 5001"), "", "10002 runs"),
        ("command: touch ran".into(), "--junit s.yaml/junit.xml", "cannot write"),
    ] {
        let (code, text) = refusal(&file, options);
        assert!(code == 2 && text.contains(expected) && !lab.path("history").exists(), "{text}");
    }
    let (code, text) = refusal("command: touch ran\nsweep: {build: [\"false\", \"true\"]}", "");
    assert!(code == 1 && text.contains("build failed at: false"), "{text}");
    lab.write("history/history.db", "precious");
    assert_eq!((refusal("command: touch ran", "").0, lab.read("history/history.db")), (1, "precious".into()));
}

#[test]
fn lammps_scaling_has_its_curves_on_the_trend_page() {
    require!(Cluster, Program("lmp"), Program("chromium"), Tool("browser"));
    let lab = Lab::on_cluster();
    lab.ok("cp -r \"$REPOSITORY\"/{configs,examples} . && sed -i 's/repeats: 3/repeats: 1/' configs/lammps-scaling.yaml");
    let (code, found) = verdict(&lab, "rankscope sweep configs/lammps-scaling.yaml -o history --json");
    let sizes = found["scaling"][0]["points"].as_array().unwrap();
    assert_eq!((code, sizes.iter().map(|it| it["ranks"].clone()).collect::<Value>()), (0, json!([1, 2, 4])));
    // Half of the ranks hold no atoms.
    let balance: Vec<f64> = sizes.iter().map(|it| it["factors"]["load_balance"].as_f64().unwrap()).collect();
    assert!(balance[0] == 1.0 && balance[1] < 0.7 && balance[2] < 0.7, "{balance:?}");
    let own =
        lab.ok("grep -oh '[0-9.]* timesteps/s' history/nights/slab-scaling/0001/runs/p1-r1.*/logs/job.out");
    let own: f64 = own.split(' ').next().unwrap().parse().unwrap();
    assert!((found["points"][0]["measures"][1]["value"].as_f64().unwrap() / own - 1.0).abs() < 1e-9);

    write_rates(&lab, "<img src=x onerror=alert(1)>");
    lab.sh("for rate in 1000 10; do echo $rate > rate; rankscope sweep rates.yaml -o history; done");
    lab.ok("node \"$REPOSITORY/tests/e2e/browser/trends.js\"");
}
