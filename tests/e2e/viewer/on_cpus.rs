//! The page for real jobs on CPUs.

use serde_json::{Value, json};

use super::serve;
use crate::support::Need::{Program, Tool};
use crate::support::{Lab, Run, is_met, require};

/// Clicks a run's first finding, and reads on the timeline the function that it names.
pub fn read_culprit(lab: &Lab, run: &Run) {
    if is_met(Tool("browser")) {
        lab.browse("stacks.js", &[&culprit(run).to_string(), &format!("{}/report.html", run.name)]);
    }
}

fn culprit(run: &Run) -> Value {
    let first = &run.report["findings"][0];
    json!({"rank": first["ranks"][0], "name": first["where"], "text": first["text"]})
}

fn with_stored_lammps() -> Lab {
    let lab = Lab::without_jobs();
    lab.ok(r#"tar -xzf "$REPOSITORY/tests/fixtures/applications/lammps.tar.gz" && mv lammps/uneven-1/run . && rankscope merge run"#);
    lab
}

#[test]
fn lammps_first_finding_leads_to_its_function_in_both_browsers() {
    require!(Tool("browser"), Program("node"));
    let lab = with_stored_lammps();
    let run = lab.run("run");
    let (mut expected, name) = (culprit(&run), "LAMMPS_NS::PairLJCut::compute");
    assert_eq!((&expected["rank"], &expected["name"]), (&json!(0), &json!(name)));
    let (from, to) = (1_000_000_000, 2_000_000_000);
    expected["span"] = format!("{from}_{to}_0").into();
    expected["sampled_ns"] = run
        .number(&format!(
            "WITH RECURSIVE under(id) AS (
                SELECT id FROM stacks WHERE function = '{name}'
                UNION SELECT stacks.id FROM stacks JOIN under ON caller = under.id)
             SELECT sum(weight_ns) FROM samples WHERE rank = 0 AND time_ns BETWEEN {from} AND {to} AND stack IN under"
        ))
        .into();
    let (_server, address) = serve(&lab, "run");
    for browser in ["chromium", "firefox"] {
        lab.browse_in(browser, "stacks.js", &[&expected.to_string(), "run/report.html", &address]);
    }
}

#[test]
fn the_page_reads_on_a_phone_by_the_keyboard_and_on_paper() {
    require!(Tool("browser"), Program("node"));
    let lab = with_stored_lammps();
    let (_server, address) = serve(&lab, "run");
    lab.browse("reading.js", &["run/report.html", &address]);
}

#[test]
fn the_cpu_tab_leads_with_the_line_that_differs() {
    require!(Tool("browser"), Program("mpirun"));
    let lab = Lab::local();
    lab.compile("tests/programs/late_line.c");
    lab.profile("mpirun -n 4 ./late_line");
    let line =
        include_str!("../../programs/late_line.c").lines().position(|it| it.contains("only the late rank"));
    let (_server, address) = serve(&lab, "run0");
    lab.browse("late_line.js", &[&(line.unwrap() + 1).to_string(), "run0/report.html", &address]);
}

#[test]
fn a_hang_heads_every_tab_and_what_is_missing_is_on_the_first_screen() {
    require!(Tool("browser"), Program("mpirun"));
    let lab = Lab::local();
    lab.compile("tests/programs/late_line.c");
    lab.sh("rankscope run -o hung --hang-timeout 2s --cancel-on-hang -- mpirun -n 4 ./late_line stuck");
    lab.sh("rankscope run -o both --hang-timeout 2s --cancel-on-hang -- mpirun -n 4 ./late_line stuck too");
    lab.ok("cp -r hung partial && rm -r partial/ranks/rank1.* partial/journals && rankscope merge partial");
    lab.ok("rankscope run -o unsampled --no-agent -- mpirun -n 1 ./late_line");
    let waited_ns =
        lab.run("hung").number("SELECT sum(end_ns - start_ns) FROM events WHERE unfinished AND rank != 2");
    let (_server, address) = serve(&lab, "hung");
    let pages =
        ["hung/report.html", &address, "partial/report.html", "unsampled/report.html", "both/report.html"];
    lab.browse("endings.js", &[&[&*waited_ns.to_string()], &pages[..]].concat());
}
