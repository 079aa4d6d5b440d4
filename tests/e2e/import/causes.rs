//! The late rank is found in real traces, whatever their clocks say.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{import, items};
use crate::support::{Lab, Need, data, repository, require};

const HOUR_US: i64 = 3_600_000_000;
/// By rank: none, up to 50 ms, and hours.
const SHIFTS_US: [[i64; 8]; 3] = [
    [0; 8],
    [50_000, -50_000, -31_000, 17_003, 0, 44_444, -9_000, -50_000],
    [3 * HOUR_US, -HOUR_US, -7 * HOUR_US + 13, 0, 11 * HOUR_US, HOUR_US / 2, 5, -2 * HOUR_US],
];

/// Adds to the whole microseconds of each time, which leaves its decimals as they are.
fn shifted(trace: &str, shift_us: i64) -> String {
    let mut pieces = trace.split("\"ts\": ");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        let (whole, rest) = piece.split_at(piece.find(|it: char| !it.is_ascii_digit()).unwrap());
        text + "\"ts\": " + &(whole.parse::<i64>().unwrap() + shift_us).to_string() + rest
    })
}

/// The report of a set under each of the shifts. Its files are in order of rank.
fn reports(set: &Path, unpack: &str) -> [Value; 3] {
    let lab = Lab::without_jobs();
    let mut files: Vec<_> = fs::read_dir(set).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let read = |file| {
        String::from_utf8(lab.command(unpack).stdin(fs::File::open(file).unwrap()).output().unwrap().stdout)
    };
    let traces: Vec<String> = files.iter().map(|file| read(file).unwrap()).collect();
    let reports = SHIFTS_US.map(|shifts| {
        for (place, (trace, shift_us)) in traces.iter().zip(shifts).enumerate() {
            lab.write(&format!("traces/{place}.json"), &shifted(trace, shift_us));
        }
        let (run, _) = import(&lab, "traces");
        let trust = &run.report["trust"];
        assert_eq!([&trust["ranks_captured"], &trust["causality_violations"]], [traces.len(), 0]);
        run.report
    });
    for (report, shifts) in reports.iter().zip(SHIFTS_US) {
        for ((node, unshifted), shift_us) in
            items(&report["nodes"]).iter().zip(items(&reports[0]["nodes"])).zip(shifts)
        {
            let [offset_ns, own_ns] = [node, unshifted].map(|it| it["clock"]["offset_ns"].as_i64().unwrap());
            let error_ns = offset_ns - own_ns - (shift_us - shifts[0]) * 1000;
            assert!(
                error_ns.abs() <= node["clock"]["bound_ns"].as_i64().unwrap(),
                "{node} is off by {error_ns}"
            );
        }
    }
    reports
}

#[test]
fn the_first_finding_names_the_rank_that_loads_slowly() {
    require!(Need::Program("zstd"));
    for report in reports(&repository().join("tests/fixtures/kineto/ddp-h100"), "zstd -dc") {
        assert_eq!(items(&report["findings"][0]["ranks"]), [2], "{:#}", report["findings"]);
    }
}

#[test]
fn the_last_rank_of_a_public_job_causes_the_most_waiting() {
    require!(Need::Data("kineto"));
    for report in reports(&data().join("kineto/param-dlrm-8rank"), "gzip -dc") {
        let worst = items(&report["ranks"]).iter().max_by_key(|rank| rank["caused_ns"].as_i64().unwrap());
        assert_eq!(worst.unwrap()["rank"], 7);
    }
}
