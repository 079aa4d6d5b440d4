//! Waits, their causes and the patterns among them, on runs whose answers follow from the definitions.

mod account;
mod by_name;
mod call_paths;
mod cores;
mod counters;
mod files;
mod gpus;
mod iterations;
mod memory;
mod patterns;
mod program;
mod properties;
mod reference;
mod roles;
mod segments;
mod slow_calls;
mod stream_waits;
mod stretch;
mod threads;
mod tree;
mod waits;
mod windows;

use rankscope_analysis::{
    AccountKind, CallSite, Delay, Evidence, FindingKind, Location, Name, Report, analyse,
};
use rankscope_trace::sketch::{MS, Sketch};

fn report(sketch: Sketch) -> Report {
    analyse(&sketch.build().unwrap(), None).unwrap()
}

fn waited(report: &Report) -> Vec<i64> {
    report.ranks.iter().map(|rank| rank.waited_ns.unwrap() / MS).collect()
}

fn caused(report: &Report) -> Vec<i64> {
    report.ranks.iter().map(|rank| rank.caused_ns.unwrap() / MS).collect()
}

fn blamed(report: &Report) -> Vec<(FindingKind, Vec<u32>)> {
    report.findings.iter().map(|finding| (finding.kind, finding.ranks.clone())).collect()
}

/// The first finding's, if its excess is shared out and if it is removed.
fn savings(report: &Report) -> (i64, i64) {
    let round = |ns: i64| (ns + MS / 2) / MS;
    (round(report.findings[0].saving_ns), round(report.findings[0].saving_if_removed_ns.unwrap()))
}

fn place(report: &Report) -> Name {
    report.findings[0].place.clone().unwrap()
}

/// An entry of the account, in milliseconds over all ranks.
fn entry(report: &Report, kind: AccountKind) -> i64 {
    (report.account[kind] / MS as f64).round() as i64
}

/// That of the first finding.
fn delay(report: &Report) -> &Delay {
    match &report.findings[0].evidence {
        Evidence::Straggler(straggler) => &straggler.delay,
        Evidence::Imbalance(delay) | Evidence::Serial(delay) => delay,
        other => panic!("{other:?}"),
    }
}

fn given(name: &str) -> Name {
    Name::Given(name.into())
}

/// The code between two calls, each with its line of `app.c`.
fn between(last: (&str, u32), next: (&str, u32)) -> Name {
    let [last, next] = [last, next].map(|(call, line)| CallSite {
        call: call.into(),
        location: Some(Location::Line(format!("app.c:{line}"))),
    });
    Name::Between(last, next)
}
