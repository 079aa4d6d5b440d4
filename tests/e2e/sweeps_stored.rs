//! A history that the first release wrote is read whole, and carried on. Its README says what was planted in it.

use serde_json::{Value, json};

use crate::support::Need::Program;
use crate::support::{Lab, require};
use crate::sweeps::{rows, verdict};

fn lab_with_history() -> Lab {
    let lab = Lab::local();
    lab.ok("cp -r \"$REPOSITORY/tests/fixtures/history-1\" history");
    lab
}

/// Prints each table of the fixture whose rows are all in `history/history.db`, with all their values.
const SURVIVORS: &str = r#"
import os, sqlite3
old = sqlite3.connect(f"file:{os.environ['REPOSITORY']}/tests/fixtures/history-1/history.db?immutable=1", uri=True)
new = sqlite3.connect("history/history.db")
for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
    cursor = old.execute(f"SELECT * FROM {table}")
    kept = set(new.execute(f"SELECT {', '.join(it[0] for it in cursor.description)} FROM {table}"))
    rows = cursor.fetchall()
    print(table if rows and all(row in kept for row in rows) else f"LOST:{table}")
"#;

#[test]
fn a_history_of_format_1_is_read_whole() {
    require!(Program("python3"));
    let lab = lab_with_history();
    let verdicts = |night: &Value| -> Value {
        night["points"].as_array().unwrap().iter().map(|point| point["verdict"].clone()).collect()
    };
    let night =
        |number| verdict(&lab, &format!("rankscope history history --night {number} --json")).1[0].clone();
    assert_eq!(verdicts(&night(1)), json!(["baseline", "baseline", "failed"]));
    let last = night(4);
    assert_eq!(verdicts(&last), json!(["unchanged", "regressed", "failed"]));
    let (point, cause) = (&last["points"][1], &last["points"][1]["difference"]["cause"]);
    assert_eq!((&cause["name"], &cause["ranks"]), (&json!("relax"), &json!([1])));
    let commit = rows(&lab, "SELECT git_commit FROM nights WHERE number = 3").remove(0);
    assert_eq!(
        (&point["since"]["commit"]["id"], &point["measures"][1]["value"]),
        (&json!(commit), &json!(20.0))
    );

    // Each run comes out as SQLite's own library reads it.
    let columns = "attempts wall_ns window_ns ranks mpi failure path";
    lab.write(
        "runs.py",
        &format!("import csv, sys\nfor row in csv.DictReader(sys.stdin): print(*[row[it] or None for it in '{columns}'.split()])"),
    );
    let printed = lab.ok("rankscope history history --csv | python3 runs.py");
    let stored =
        rows(&lab, &format!("SELECT {} FROM runs ORDER BY point, night, repeat", columns.replace(' ', ", ")));
    assert!(stored.len() == 24 && printed.lines().eq(&stored), "{printed}");

    let compared = verdict(&lab, "rankscope compare history/nights/solver/000[23]/runs/p2-r1.1 --json").1;
    assert_eq!(
        (&compared["cause"]["name"], &compared["after"]["commit"]["id"]),
        (&json!("relax"), &json!(commit))
    );
}

#[test]
fn a_night_is_added_to_it_and_a_newer_format_is_refused() {
    require!(Program("python3"));
    let lab = lab_with_history();
    lab.write(
        "solver.yaml",
        "command: echo solved 1\nprofile: {agent: false}\n\
         sweep: {matrix: {cells: [10]}, repeats: 2, figures: {cells: {pattern: 'solved (.*)', better: higher}}}",
    );
    let (code, found) = verdict(&lab, "rankscope sweep solver.yaml -o history --json");
    assert_eq!((code, &found["night"]["number"]), (3, &json!(5)));
    assert!(
        found["points"][0]["text"].as_str().unwrap().starts_with("cells 90% lower since night 5"),
        "{found}"
    );
    lab.write("survivors.py", SURVIVORS);
    assert_eq!(
        lab.ok("python3 survivors.py | xargs"),
        "nights points runs figures run_ranks parts verdicts acceptances\n"
    );

    rows(&lab, "PRAGMA user_version = 1000");
    let refused = lab.sh("rankscope sweep solver.yaml -o history");
    let error = String::from_utf8(refused.stderr).unwrap();
    assert!(refused.status.code() == Some(1) && error.contains("a history of format 1000"), "{error}");
}
