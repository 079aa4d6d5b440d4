//! CPU samples, their names, and what is made of them.

use serde_json::Value;

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, eventually, require, tools};

const BUILD_FORTRAN: &str =
    "cp \"$REPOSITORY/examples/hotspots.f90\" . && gfortran -O2 -g -o hotspots hotspots.f90";

/// Root may sample the kernel, and so would not see what a user sees.
pub fn as_user(line: &str) -> String {
    // SAFETY: always succeeds.
    let is_root = unsafe { libc::geteuid() } == 0;
    if is_root {
        format!("setpriv --reuid=nobody --regid=nogroup --clear-groups {line}")
    } else {
        line.into()
    }
}

fn hotspots(lab: &Lab, arguments: &str) -> Vec<Value> {
    serde_json::from_str(&lab.ok(&format!("rankscope hotspots --json {arguments}"))).unwrap()
}

#[track_caller]
fn named<'a>(rows: &'a [Value], function: &str) -> &'a Value {
    rows.iter()
        .find(|row| row["function"] == function)
        .unwrap_or_else(|| panic!("no {function} in {rows:#?}"))
}

#[track_caller]
fn assert_near(measured: &Value, expected: f64, tolerance: f64) {
    assert!((measured.as_f64().unwrap() - expected).abs() <= tolerance, "{measured}, and not {expected}");
}

fn unwrapped(text: &[u8]) -> String {
    String::from_utf8_lossy(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_fortran_programs_split_is_measured_for_an_ordinary_user() {
    require!(Program("gfortran"), Program("setpriv"));
    let lab = Lab::local();
    lab.ok(BUILD_FORTRAN);
    let source = lab.read("hotspots.f90");
    let output = lab.sh(&as_user("rankscope run -o run -- ./hotspots"));
    assert_eq!(output.stdout, b"2.791288\n");
    let report = unwrapped(&output.stderr);
    assert!(report.contains("% of the CPU time is spent in solver::relax (hotspots.f90:"), "{report}");
    let on_counters = report.matches("note: no hardware counters").count();
    assert!(
        !report.contains("warning") && report.matches("note:").count() == on_counters && on_counters < 2,
        "{report}"
    );

    // The timeline is all that is needed.
    lab.ok("mv run/timeline.db . && rm -r run hotspots hotspots.f90");
    let (functions, lines) = (hotspots(&lab, "timeline.db"), hotspots(&lab, "--lines timeline.db"));
    let folded = lab.ok("rankscope export timeline.db --format folded -o folded && cat folded");
    let weight = |ending: &str| -> f64 {
        let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        stacks.filter(|(stack, _)| stack.ends_with(ending)).map(|(_, us)| us.parse::<f64>().unwrap()).sum()
    };
    for (row, (name, share)) in functions.iter().zip([("relax", 0.6), ("advect", 0.3), ("diffuse", 0.1)]) {
        let function = format!("solver::{name}");
        assert_eq!((row["function"].as_str().unwrap(), &row["calls"]), (function.as_str(), &Value::Null));
        assert_near(&row["self_share"], share, 0.03);
        assert_near(&(weight(&format!(";main;hotspots;{function}")) / weight("")).into(), share, 0.03);
        assert!(row["file"].as_str().unwrap().ends_with("/hotspots.f90"));
        // The loop is the fourth and fifth line of its procedure.
        let first = 1 + source.lines().position(|it| it.contains(&format!("subroutine {name}"))).unwrap();
        let line = row["line"].as_u64().unwrap() as usize;
        assert!((first + 3..=first + 4).contains(&line), "{row}");
        assert_eq!(named(&lines, &function)["source"], source.lines().nth(line - 1).unwrap().trim());
        assert_eq!(row["callers"][0]["function"], "hotspots");
    }
    assert_near(&named(&functions, "hotspots")["total_share"], 1.0, 0.03);
    assert_near(&functions[0]["max_speedup"], 2.5, 0.35);
}

#[test]
fn a_stripped_program_gives_offsets_until_its_debug_file_is_found() {
    require!(Program("gfortran"), Program("objcopy"));
    let lab = Lab::local();
    lab.ok(BUILD_FORTRAN);
    lab.ok("gfortran -O2 -g -fno-inline -no-pie -o app hotspots.f90 && strip -o bare app
            objcopy --only-keep-debug --compress-debug-sections app app.debug
            objcopy --add-gnu-debuglink=app.debug bare linked
            id=$(readelf -n app | awk '/Build ID/ { print $3 }')
            mkdir -p debug/.build-id/${id:0:2} && cp app.debug debug/.build-id/${id:0:2}/${id:2}.debug");
    let start = lab.ok("nm app | awk '$3 == \"__solver_MOD_relax\" { print $1 }'");
    // The script is the rank, and the program its child.
    let run = lab.profile("sh -c './bare 3; true'");
    assert_eq!(
        run.report["hotspots"][0]["function"],
        format!("bare+0x{}", start.trim().trim_start_matches('0'))
    );
    assert!(
        run.report["sampling_notes"][0].as_str().unwrap().starts_with("bare is stripped"),
        "{}",
        run.report
    );

    lab.ok("rankscope run -o by-link -- ./linked 3; RANKSCOPE_DEBUG_DIRS=$PWD/debug rankscope run -o by-id -- ./bare 3");
    for name in ["by-link", "by-id"] {
        let hottest = &hotspots(&lab, name)[0];
        assert!(hottest["function"] == "solver::relax" && hottest["line"].is_u64(), "{hottest}");
    }
}

#[test]
fn all_of_a_killed_programs_time_is_told_apart() {
    require!(Program("cc"), Program("setpriv"));
    let lab = Lab::local();
    lab.ok("source=\"$REPOSITORY/tests/programs/phases.c\"; cc -O2 -g -fopenmp -o phases \"$source\" -ldl
            cc -O2 -g -DPLUGIN -shared -fPIC -o plugin.so \"$source\"");
    let output = lab.sh(&as_user("env OMP_WAIT_POLICY=active rankscope run -o run -- sh -c 'exec ./phases'"));
    let truth: Vec<f64> = unwrapped(&output.stdout).split(' ').map(|ns| ns.parse().unwrap()).collect();
    let (run, functions) = (lab.run("run"), hotspots(&lab, "run"));
    for (function, ns) in [("deep", 4e8), ("late", 3e8), ("alone_in_a_region", 3e8)] {
        assert_near(&named(&functions, function)["total_ns"], ns, 0.25 * ns);
    }
    // `deep` lies further from `main` than the first copy of the stack reaches.
    assert_eq!(named(&functions, "deep")["callers"][0]["function"], "main");
    assert!(run.report["cpu"]["openmp_wait_ns"].as_f64().unwrap() > 1e8, "{}", run.report["cpu"]);
    let in_openmp = functions.iter().filter(|it| it["module"].as_str().unwrap().contains("libgomp"));
    assert_eq!(in_openmp.count(), 0);

    let main = "FROM samples WHERE thread = (SELECT pid FROM ranks)";
    let time =
        |condition: &str| Value::from(run.number(&format!("SELECT sum(weight_ns) {main} AND {condition}")));
    let within = |function: &str| {
        format!(
            "stack IN (WITH RECURSIVE below(id) AS (SELECT id FROM stacks WHERE function = '{function}'
             UNION SELECT stacks.id FROM stacks JOIN below ON caller = below.id) SELECT id FROM below)"
        )
    };
    assert_near(&time(&format!("state = 'asleep' AND {}", within("nap"))), truth[0], 0.1 * truth[0]);
    assert_near(&time(&format!("state = 'io' AND {}", within("await_file"))), truth[1], 0.1 * truth[1]);
    assert_near(&time("state = 'kernel'"), 3e8, 1e8);
    assert_near(&time("state IN ('running', 'kernel')"), truth[2], 0.1 * truth[2]);
    let life_ns = run.number(&format!("SELECT max(time_ns) - min(time_ns) {main}")) as f64;
    assert_near(&time("true"), life_ns, 0.05 * life_ns);
}

#[test]
fn lammps_top_five_functions_and_its_tree_are_those_of_perf_report() {
    require!(Program("lmp"), Program("perf"), Program("mpirun"));
    let lab = Lab::local();
    let perf = "perf record -q -N -e task-clock:u -F 997 --call-graph dwarf,8192 -o perf.data";
    let job = "lmp -in \"$REPOSITORY/examples/slab.in\" -var steps 1200 -log none";
    let run = lab.profile(&format!("mpirun -n 1 {perf} {job}"));
    let ours = hotspots(&lab, &run.name);
    // It links Python and runs none, so it has the period of compiled code. Python's would leave it too few samples.
    assert_eq!(run.number("SELECT min(weight_ns) FROM samples WHERE module LIKE '%liblammps%'"), 3_820_000);
    // perf counts time in MPI too, and here none in the kernel. The probe's own thread has another name.
    let all_ns = run.number("SELECT sum(weight_ns) FROM samples WHERE state = 'running'") as f64;
    let theirs = lab.ok("perf report -i perf.data --stdio -q --comm lmp --percentage relative --sort symbol -g none --no-inline --children");
    // Each function's share with its callees, and its own.
    let row = |line: &str| {
        let (shares, function) = line.split_once("  [.] ")?;
        let shares =
            shares.split_whitespace().map(|it| Some(it.strip_suffix('%')?.parse::<f64>().ok()? / 100.0));
        Some((function.split(' ').next()?.to_owned(), shares.collect::<Option<Vec<f64>>>()?))
    };
    let mut theirs = Vec::from_iter(theirs.lines().filter_map(row));
    let tree = hotspots(&lab, &format!("--tree {}", run.name));
    let mut of_lammps = theirs.iter().filter(|(function, _)| function.starts_with("LAMMPS_NS::")).peekable();
    assert!(of_lammps.peek().is_some_and(|(_, shares)| shares[0] > 0.9), "{theirs:?}");
    for (function, shares) in of_lammps.take(8) {
        let share: f64 = tree
            .iter()
            .filter(|it| it["function"] == **function)
            .map(|it| it["cpu_share"].as_f64().unwrap())
            .sum();
        eprintln!("{function} with its callees: {:.3} by perf, {share:.3} here", shares[0]);
        assert_near(&share.into(), shares[0], 0.03);
    }
    theirs.sort_by(|a, b| b.1[1].total_cmp(&a.1[1]));
    assert_eq!(ours[0]["function"], "LAMMPS_NS::PairLJCut::compute");
    for (function, shares) in &theirs[..5] {
        let own = ours.iter().find(|row| row["function"] == **function);
        let share = own.map_or(0.0, |row| row["self_ns"].as_f64().unwrap() / all_ns);
        eprintln!("{function}: {:.3} by perf, {share:.3} here", shares[1]);
        assert_near(&share.into(), shares[1], 0.03);
    }
}

#[test]
fn the_finding_for_lammps_slab_names_the_pair_computation() {
    require!(Program("lmp"), Program("mpirun"));
    let lab = Lab::local();
    let run = lab.profile("mpirun -n 2 lmp -in \"$REPOSITORY/examples/slab.in\" -log none");
    let finding = &run.report["findings"][0];
    let place = finding["where"].as_str().unwrap();
    assert!(place.contains("LAMMPS_NS::PairLJCut::compute"), "{finding}");
}

#[test]
fn the_interpreter_never_shows_and_a_perf_map_doubles_no_function() {
    require!(Tool("python312"));
    let lab = Lab::local();
    lab.write(
        "app.py",
        "import os, time\ndef crunch():\n    return sum([i * i for i in range(100000)])\n\
         def train():\n    while time.process_time() < 0.5:\n        crunch()\ntrain()\nprint(os.getpid())\n",
    );
    let python = tools().join("python312/bin/python");
    let pid =
        lab.ok(&format!("PYTHONPERFSUPPORT=1 rankscope run -o mapped -- '{}' app.py", python.display()));
    std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).unwrap();
    let functions = hotspots(&lab, "mapped");
    assert_eq!([&functions[0]["function"], &functions[0]["callers"][0]["function"]], ["crunch", "train"]);
    assert!(functions[0]["file"].as_str().unwrap().ends_with("app.py"));
    assert_near(&named(&functions, "<module app.py>")["total_share"], 1.0, 0.25);
    assert!(functions.iter().all(|row| !row["function"].as_str().unwrap().contains("PyEval")));
    assert!(
        !lab.ok("rankscope export mapped --format folded -o folded && cat folded").contains("train;train")
    );

    let plain = lab.profile(&format!("'{}' app.py", python.display())).report;
    assert_eq!(plain["hotspots"][0]["function"], "crunch");
}

#[test]
fn a_run_without_samples_says_why() {
    require!(Program("cc"));
    let lab = Lab::local();
    lab.write("off.yaml", "command: [sleep, '0.1']\nlauncher: none\nprofile: {cpu: false}\n");
    lab.ok("cc -o no_perf \"$REPOSITORY/tests/programs/no_perf.c\" && ./no_perf rankscope run -o forbidden -- sleep 1
            rankscope exec -o alone sleep 0.1 && rankscope run -o off off.yaml");
    for (name, why) in
        [("forbidden", "perf events are forbidden"), ("alone", "no agent ran"), ("off", "profile.cpu off")]
    {
        let report = lab.run(name).report;
        assert_eq!((&report["cpu"], report["hotspots"].as_array().unwrap().len()), (&Value::Null, 0));
        assert_eq!(report["sampling_notes"].to_string().contains(why), name != "off", "{report}");
        for command in [format!("hotspots {name}"), format!("export {name} --format folded -o folded")] {
            let output = lab.sh(&format!("rankscope {command}"));
            assert!(output.status.code() == Some(1) && unwrapped(&output.stderr).contains(why), "{output:?}");
        }
    }
    // What needs no perf event is still there.
    assert!(lab.ok("rankscope status forbidden --stacks").contains("sleep\n"));
    assert!(lab.run("forbidden").report["placement"][0]["cpus"].is_string());
}

#[test]
fn ranks_pinned_to_one_core_are_a_finding_and_ranks_on_their_own_are_not() {
    require!(Cluster, Program("gfortran"), Program("taskset"));
    let lab = Lab::on_cluster();
    lab.ok(BUILD_FORTRAN);
    let kinds = |report: &Value| {
        report["findings"].as_array().unwrap().iter().map(|it| it["kind"].clone()).collect::<Vec<_>>()
    };
    let shared = lab.profile("srun -N1 -n2 taskset -c 0 ./hotspots 5");
    assert_eq!(kinds(&shared.report), ["shared_cores"]);
    let finding = &shared.report["findings"][0];
    assert_eq!(finding["ranks"], serde_json::json!([0, 1]));
    assert!(finding["next_step"].as_str().unwrap().contains("srun --cpus-per-task=1 --cpu-bind=cores"));
    let time = |state| shared.number(&format!("SELECT sum(weight_ns) FROM samples WHERE state = '{state}'"));
    assert!(10 * time("runnable") > 7 * time("running"));
    assert_eq!(shared.report["hotspots"][0]["function"], "solver::relax");

    let apart = lab.profile("srun -N1 -n2 sh -c 'exec taskset -c $SLURM_LOCALID ./hotspots 5'").report;
    assert_eq!([&apart["placement"][0]["cpus"], &apart["placement"][1]["cpus"]], ["0", "1"]);
    assert!(kinds(&apart).is_empty());
}

#[test]
fn a_hung_jobs_stacks_are_merged() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/endings.c");
    let source = lab.ok("cat \"$REPOSITORY/tests/programs/endings.c\"");
    let place =
        |text| format!("main (endings.c:{})", 1 + source.lines().position(|it| it.contains(text)).unwrap());
    let job = lab.start("exec rankscope run -o run -- srun --mpi=pmix -N2 -n4 ./endings absent");
    lab.await_file("ready.3");
    let expected = format!(
        "  Rank 3, asleep in:\n    pause\n    {}\n  Ranks 0-2, running in:\n    MPI_Allreduce\n    {}\n",
        place("pause()"),
        place("MPI_MAX")
    );
    eventually("the stacks", || lab.ok("rankscope status run --stacks").ends_with(&expected).then_some(()));
    job.signal(libc::SIGTERM);
    job.wait();
    // Spinning in MPI is not work.
    let cpu = &lab.run("run").report["cpu"];
    assert!(cpu["mpi_ns"].as_i64() > cpu["work_ns"].as_i64(), "{cpu}");
}
