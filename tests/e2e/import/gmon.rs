//! Programs built with `-pg`, beside gprof.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{assert_refused, import, items, read_json};
use crate::support::{Lab, Need, data, require};

const BUILD: &str = "gcc -O1 -g -pg \"$REPOSITORY/tests/programs/counted.c\"";

fn hotspots(lab: &Lab, run: &str) -> BTreeMap<String, Value> {
    let all: Value = serde_json::from_str(&lab.ok(&format!("rankscope hotspots {run} --json"))).unwrap();
    items(&all).iter().map(|it| (it["function"].as_str().unwrap().into(), it.clone())).collect()
}

#[test]
fn calls_and_self_times_equal_those_of_gprof() {
    require!(Need::Program("gprof"), Need::Program("gfortran"));
    let lab = Lab::local();
    let fortran = "gfortran -O1 -fno-inline -g -pg \"$REPOSITORY/tests/programs/counted.f90\"";
    for (build, module) in [(BUILD, ""), (fortran, "work::")] {
        for position in ["-fPIE -pie", "-fno-PIE -no-pie"] {
            let flat = lab.ok(&format!("{build} {position} -o app && ./app && gprof -b -p app gmon.out"));
            let (run, _) = import(&lab, "gmon.out --exe app");
            run.assert_whole(1);
            let ours = hotspots(&lab, &run.name);
            assert_eq!(
                [100, 5100].map(Value::from),
                ["heavy", "light"].map(|it| ours[&format!("{module}{it}")]["calls"].clone())
            );
            assert!(ours[&format!("{module}heavy")]["file"].as_str().unwrap().contains("programs/counted."));

            // Share, running total, self seconds, calls, two means and the name.
            let rows = flat.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            let rows: Vec<_> =
                rows.filter(|row| row.first().is_some_and(|it| it.parse::<f64>().is_ok())).collect();
            let number = |text: &str| text.parse::<f64>().unwrap();
            // Its shares have more digits than its seconds, but add up to a little over 100.
            let (whole, mut compared) = (rows.iter().map(|row| number(row[0])).sum::<f64>(), 0);
            for row in rows.iter().filter(|row| row.len() == 7 && row[6] != "MAIN__") {
                let ours = &ours[&row[6].replace("__work_MOD_", module)];
                assert_eq!(ours["calls"].to_string(), row[3], "{row:?}");
                let [ns, share] = ["self_ns", "self_share"].map(|key| ours[key].as_f64().unwrap());
                assert!((ns / 1e9 - number(row[2])).abs() < 0.00501, "{ours} and {row:?}");
                assert!((share - number(row[0]) / whole).abs() < 0.0002, "{ours} and {row:?}");
                compared += 1;
            }
            assert!(compared >= 2, "{flat}");
        }
    }
}

#[test]
fn each_rank_keeps_its_file_and_only_its_own_executable_will_do() {
    require!(Need::Program("mpirun"));
    let lab = Lab::local();
    lab.ok(&format!("{BUILD} -o app && mkdir plain own"));
    let run = lab.profile("mpirun -n 2 -wdir plain \"$PWD/app\"");
    assert_eq!(lab.ok("ls -A plain"), "gmon.out\n", "as without rankscope");
    assert_eq!(lab.ok("ls run0/gmon | cut -d. -f2"), "rank0\nrank1\n");
    let (imported, said) = import(&lab, "run0/gmon --exe app");
    imported.assert_whole(2);
    assert!(said.contains("ranks 0-1: from the files' names"), "{said}");
    for run in [&run, &imported] {
        let ours = hotspots(&lab, &run.name);
        assert_eq!([&ours["heavy"]["calls"], &ours["descend"]["recursive_calls"]], [100 + 200, 49 * 300]);
    }
    lab.ok("cd own && GMON_OUT_PREFIX=mine rankscope run -o ../prefixed -- ../app && cmp mine.* ../prefixed/gmon/*");

    lab.ok(&format!(
        "{BUILD} -O0 -o other; strip -o stripped app
         {} -o ordinary; head -c -10 plain/gmon.out >cut",
        BUILD.replace("-pg", "")
    ));
    for (arguments, words) in [
        ("", "--exe"),
        ("--exe other", "does not match"),
        ("--exe ordinary", "not linked with -pg"),
        ("--exe stripped", "is stripped"),
        ("--exe absent", "cannot read absent"),
        ("--exe cut", "not a 64-bit little-endian ELF"),
    ] {
        assert_refused(&lab, &format!("plain/gmon.out {arguments}"), &[words]);
    }
    // As if functions had moved within code of the same size: the last arc ends one byte later.
    let mut moved = std::fs::read(lab.path("plain/gmon.out")).unwrap();
    let at = moved.len() - 12;
    moved[at] = moved[at].wrapping_add(1);
    std::fs::write(lab.path("moved"), moved).unwrap();
    if cfg!(target_arch = "x86_64") {
        assert_refused(&lab, "moved --exe app", &["does not match", "counts no call"]);
    }
    assert!(import(&lab, "cut --exe app").0.warnings().contains("cut is cut off"));
}

#[test]
fn a_public_file_has_its_reference_counts() {
    require!(Need::Data("gmon"));
    let reference = &read_json(&data().join("gmon/pl-search.ref.json"))["decoded_from_the_documented_layout"];
    let counts = format!(
        "{} samples, and {} calls along {} arcs",
        reference["histograms"][0]["samples"], reference["calls"], reference["arcs"]
    );
    assert_refused(
        &Lab::local(),
        &format!("'{}'", data().join("gmon/pl-search.gmon.out.zst").display()),
        &[&counts],
    );
}
