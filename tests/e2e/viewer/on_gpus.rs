//! The page for traces of real jobs on GPUs.

use serde_json::{Value, json};

use super::serve;
use crate::support::Need::{Data, Program, Tool};
use crate::support::{Lab, Run, data, require};

const EVENTS: &str = "SELECT rank, name, start_ns, end_ns FROM events";

fn window(run: &Run) -> (i64, i64) {
    let [start, length] = ["window_start_ns", "window_ns"].map(|key| run.report[key].as_i64().unwrap());
    (start, start + length)
}

#[test]
fn one_finds_ones_way_through_a_training_job_in_both_browsers() {
    require!(Tool("browser"), Program("node"));
    let lab = Lab::without_jobs();
    lab.ok(r#"rankscope import -o run "$REPOSITORY/tests/fixtures/kineto/ddp-h100""#);
    let run = lab.run("run");
    let ((from, to), first) = (window(&run), |query: String| run.sql(&query).remove(0));
    // Of the last rank's kernels that communicate with no other, the one that was queued for longest.
    let pair = first(
        "WITH own AS MATERIALIZED (SELECT * FROM events WHERE rank = 3 AND kind IN ('kernel', 'cuda_api'))
         SELECT work.start_ns AS work, call.start_ns AS call FROM own AS work JOIN own AS call USING (correlation)
         WHERE work.kind = 'kernel' AND call.kind = 'cuda_api' AND work.name NOT LIKE 'nccl%' AND length(work.name) < 200
         ORDER BY work.start_ns - call.start_ns DESC LIMIT 1"
            .into(),
    );
    let at = |kind: &str, start: &Value| {
        first(format!("{EVENTS} WHERE rank = 3 AND kind = '{kind}' AND start_ns = {start}"))
    };
    let sums = "kind = 'kernel' AND name LIKE '%AllReduce%'";
    let expected = json!({
        "transfer_ns": run.number(&format!(
            "SELECT max(ended - entered) FROM (
                SELECT max(start_ns) AS entered, max(end_ns) AS ended
                FROM (SELECT *, row_number() OVER (PARTITION BY rank ORDER BY start_ns) AS nth FROM events WHERE {sums})
                GROUP BY nth HAVING min(start_ns) BETWEEN {from} AND {to})"
        )),
        "kernel_names": run.number(&format!(
            "SELECT count(DISTINCT name) FROM events WHERE kind = 'kernel' AND end_ns > {from} AND start_ns < {to}"
        )),
        "broadcasts": run.sql(&format!("{EVENTS} WHERE name LIKE 'ncclDevKernel_Broadcast_RING%' ORDER BY start_ns")),
        "queued": at("kernel", &pair["work"]),
        "launch": at("cuda_api", &pair["call"]),
        "long": first(format!("{EVENTS} WHERE {sums} ORDER BY end_ns - start_ns DESC LIMIT 1")),
        "nccl": first(format!("{EVENTS} WHERE {sums} ORDER BY start_ns LIMIT 1")),
    });
    assert_eq!(expected["broadcasts"].as_array().unwrap().len(), 8);
    let (_server, address) = serve(&lab, "run");
    lab.browse("training.js", &[&expected.to_string(), "run/report.html", &address]);
    lab.browse_in("firefox", "training.js", &[&expected.to_string(), "run/report.html"]);
}

#[test]
fn gpus_are_compared_on_one_basis_and_tables_say_what_they_lack() {
    require!(Tool("browser"), Program("node"), Data("kineto"));
    let lab = Lab::without_jobs();
    lab.ok(&format!("rankscope import -o run '{}'", data().join("kineto/param-dlrm-8rank").display()));
    let run = lab.run("run");
    let (from, to) = window(&run);
    let idle = run.sql(&format!(
        "SELECT 1 - sum(max(min(end_ns, {to}) - max(start_ns, {from}, coalesce(covered, {from})), 0)) / ({to} - {from} + 0.0) AS share
         FROM (SELECT *, max(end_ns) OVER (PARTITION BY rank ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS covered
               FROM events WHERE kind IN ('kernel', 'memcpy', 'memset'))
         GROUP BY rank ORDER BY rank"
    ));
    let (_server, address) = serve(&lab, "run");
    let idle = Value::from_iter(idle.iter().map(|row| row["share"].clone()));
    lab.browse("gpu_shares.js", &[&idle.to_string(), "run/report.html", &address]);
}
