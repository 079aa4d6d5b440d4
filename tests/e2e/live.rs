//! What can be learnt of a job, and done with it, while it runs.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, eventually, require};

/// Waits for a status with a live verdict of this kind.
fn await_verdict(lab: &Lab, kind: &str) -> Value {
    eventually(kind, || {
        let status: Value =
            serde_json::from_slice(&lab.sh("sleep 0.5; rankscope status run --json").stdout).ok()?;
        (status["live"]["verdict"]["kind"] == kind && status["windows"].is_object()).then_some(status)
    })
}

fn refusal(lab: &Lab, line: &str) -> String {
    let output = lab.sh(line);
    assert_eq!(output.status.code(), Some(2), "{line}");
    String::from_utf8_lossy(&output.stderr).into()
}

const JOB: &str = r#"
name: "it's $(touch stolen) `touch stolen`"
command: ./passing 200 2 -1 0
slurm: {nodes: 4}
ranks: 4
launcher_args: [--mpi=pmix]
profile:
  on_finding: |
    cat >text; cp "$RANKSCOPE_JSON" finding.json; hostname >where
    echo "$RANKSCOPE_KIND $RANKSCOPE_RANKS $RANKSCOPE_NODES $RANKSCOPE_SUBJECT" >>alarms
"#;

#[test]
fn a_fault_that_comes_and_goes_is_named_with_its_times_and_raises_one_alarm() {
    require!(Cluster, Program("gdb"));
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/passing.c");
    lab.write("job.yaml", JOB);
    let job = lab.start("rankscope run job.yaml -o run");
    assert_eq!(await_verdict(&lab, "healthy")["findings"], json!([]));
    let watch = lab.start("rankscope status run --watch --json");

    lab.ok("touch fault");
    let alarm = lab.await_file("alarms");
    assert!(
        alarm.starts_with("straggler 2 n3 it's $(touch stolen) `touch stolen`: straggler, rank 2 on n3"),
        "{alarm}"
    );
    assert!(lab.read("text").contains("extra_work") && lab.read("where") == "n1\n");
    assert_eq!(serde_json::from_str::<Value>(&lab.read("finding.json")).unwrap()["where"], "extra_work");
    let metrics = lab.ok("rankscope status run --prometheus");
    let value = |name: &str, labels: &str| -> f64 {
        let line = metrics.lines().find(|it| it.starts_with(name) && it.contains(labels));
        line.and_then(|it| it.rsplit(' ').next()?.parse().ok()).unwrap_or_else(|| panic!("{name}: {metrics}"))
    };
    assert_eq!([r#"kind="loss""#, r#"kind="healthy""#].map(|it| value("rankscope_verdict{", it)), [1.0, 0.0]);
    // Of a step's 30 ms, the mean rank would still have 22.5.
    let saving = value("rankscope_finding_saving_ratio{", r#"ranks="2",nodes="n3",where="extra_work""#);
    assert!((0.18..0.3).contains(&saving), "{saving}");
    assert!((0.03..0.036).contains(&value("rankscope_iteration_seconds{", "")), "{metrics}");

    let ended_ns = lab.ok("rm fault; date +%s%N").trim().parse::<i64>().unwrap();
    let status = await_verdict(&lab, "healthy");
    let began_s: f64 = job.stdout().trim().strip_prefix("began ").unwrap().parse().unwrap();
    let zero_ns = status["job"]["start_wall_ns"].as_i64().unwrap();
    let [[from, to]]: [[i64; 2]; 1] = serde_json::from_value(status["findings"][0]["times"].clone()).unwrap();
    for (found, planted) in [(from, (began_s * 1e9) as i64), (to, ended_ns)] {
        assert!((zero_ns + found - planted).abs() < 1_000_000_000, "{found} {}", planted - zero_ns);
    }
    assert_eq!(status["live"]["findings"], json!([]));
    assert!(status["live"]["since_ns"].as_i64().unwrap() >= to);
    let text = lab.ok("rankscope status run --stacks");
    assert!(text.contains("An iteration takes") && text.contains("usual_work"), "{text}");
    assert_eq!(lab.read("alarms").trim(), alarm);

    let seen = lab.ok("rankscope debug run --rank 3 -- -batch -ex bt -ex 'shell hostname'");
    assert!(seen.contains(" main ") && seen.contains("\nn4\n"), "{seen}");
    assert!(refusal(&lab, "rankscope debug run --rank 4").contains("the step has 4 ranks"));
    assert!(refusal(&lab, "rankscope debug run --rank 1 --debugger nosuch").contains("n2 has no nosuch"));
    assert!(refusal(&lab, "rankscope capture run").contains("does not run with `--gpu light`"));

    lab.ok("touch stop");
    assert!(job.wait().status.success());
    assert!(!lab.path("stolen").exists() && !lab.path("run/windows").exists());
    let watched = String::from_utf8(watch.wait().stdout).unwrap();
    let watched = Vec::from_iter(watched.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(watched.iter().any(|it| it["live"]["findings"][0]["ranks"] == json!([2])));
    assert_eq!(watched[watched.len() - 1]["job"]["outcome"], "completed");
    assert!(refusal(&lab, "rankscope debug run --rank 0").contains("is not running"));
    lab.run("run").assert_whole(4);
}

#[test]
fn a_hang_raises_an_alarm_with_the_command_that_attaches() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write("script", "repeat 20 { allreduce 1MiB 5ms; sync }; on 1 { sleep 1000s }; allreduce 1MiB; sync");
    lab.write(
        "job.yaml",
        "command: gpu-script script\nlauncher: mpirun\nranks: 3\nprofile: {hang_timeout: 2s, on_finding: cat >a; mv a alarm}",
    );
    let job = lab.start("rankscope run job.yaml -o run");
    let alarm = lab.await_file("alarm");
    assert!(alarm.contains("rankscope debug ") && alarm.contains("/run --rank 1"), "{alarm}");
    job.signal(libc::SIGTERM);
    job.wait();
}

#[test]
fn light_mode_records_everything_when_asked_and_when_there_is_a_finding() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let reduce = "wait stream=1 for=0; allreduce 64MiB 2ms stream=1; wait stream=0 for=1; sync";
    let start = |step: &str, steps: u32| {
        lab.write("script", &format!("repeat {steps} {{ range step {{ {step}; {reduce} }} }}"));
        lab.start("rm -rf run; rankscope run -o run --gpu light -- mpirun -n 2 gpu-script script")
    };
    let job = start("kernel layer 48ms", 140);
    eventually("the job", || lab.sh("ls run/journals/*.journal").status.success().then_some(()));
    lab.ok("sleep 1; rankscope capture run --seconds 2");
    assert!(job.wait().status.success());
    let run = lab.run("run");
    let [[from, to]]: [[i64; 2]; 1] =
        serde_json::from_value(run.report["job"]["gpu_captures"].clone()).unwrap();
    assert!((1_500_000_000..3_500_000_000).contains(&(to - from)), "{from} {to}");
    // Each rank has a kernel in each step of 50 ms within the capture, and none far outside it.
    let layers = run.number("SELECT count(*) FROM events WHERE name = 'layer'");
    assert!((30..=75).contains(&(layers / 2)), "{layers}");
    assert_eq!(run.rows("SELECT collectives, unmatched FROM steps"), ["140 0"]);
    assert_eq!(run.report["findings"], json!([]));

    assert!(start("on 1 { kernel layer 98ms } else { kernel layer 10ms }", 140).wait().status.success());
    let captures = lab.run("run").report["job"]["gpu_captures"].clone();
    let [from, to] = serde_json::from_value::<[[f64; 2]; 1]>(captures).unwrap()[0].map(|ns| ns / 1e9);
    let within: Value =
        serde_json::from_str(&lab.ok(&format!("rankscope report run --json --from {from} --to {to}")))
            .unwrap();
    assert_eq!(
        json!([within["findings"][0]["ranks"], within["findings"][0]["where"]]),
        json!([[1], "layer"])
    );
}
