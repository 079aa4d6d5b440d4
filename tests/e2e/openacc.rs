//! OpenACC regions: from GCC's own runtime, and from a program that plays one that says more.

use std::fs;

use serde_json::Value;

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, Run, repository, require};

const EXAMPLE: &str = "examples/jacobi_acc.f90";
/// Says when it is started, and at each compute construct.
const USERS_TOOL: &str = r#"
#include <acc_prof.h>
#include <stdio.h>
static void on_event(acc_prof_info *info, acc_event_info *event, acc_api_info *api) { puts("region"); }
void acc_register_library(acc_prof_reg add, acc_prof_reg remove, acc_prof_lookup_func find) {
    puts("started");
    add(acc_ev_compute_construct_start, on_event, acc_reg);
}
"#;

fn with_users_tool(lab: Lab) -> Lab {
    lab.write("tool.c", USERS_TOOL);
    lab.ok("gcc -shared -fPIC -o tool.so tool.c");
    lab
}

/// The regions of `report.json` in order of line, each as its values for these keys.
fn regions(run: &Run, keys: &[&str]) -> Vec<String> {
    let mut regions: Vec<&Value> = run.report["openacc"].as_array().unwrap().iter().collect();
    regions.sort_by_key(|region| (region["line"].as_u64(), region["name"].as_str()));
    let text = |region: &Value| {
        keys.iter().map(|&key| region[key].to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    regions.into_iter().map(text).collect()
}

#[test]
fn each_of_gfortrans_regions_is_at_its_directives_line() {
    require!(Program("gfortran"));
    let lab = with_users_tool(Lab::local());
    lab.ok(&format!("gfortran -fopenacc -O2 -g -o jacobi \"$REPOSITORY/{EXAMPLE}\""));
    let source = fs::read_to_string(repository().join(EXAMPLE)).unwrap();
    let line = |directive: &str| {
        1 + source.lines().position(|it| it.contains(&format!("!$acc {directive}"))).unwrap()
    };
    let expected = [
        ("acc compute", "parallel loop", 200),
        ("acc compute", "kernels", 200),
        ("acc enter data", "enter data", 1),
        ("acc init", "enter data", 1),
        ("acc data", "data", 1),
        ("acc end data", "data", 1),
        ("acc update", "update", 200),
        ("acc exit data", "exit data", 1),
    ];
    let expected = expected.map(|(name, directive, count)| format!("{name} {} {count}", line(directive)));

    // The user's own tool sees what it sees without us.
    let alone = lab.ok("ACC_PROFLIB=$PWD/tool.so ./jacobi | sort");
    assert_eq!(lab.ok("ACC_PROFLIB=$PWD/tool.so rankscope run -o run -- ./jacobi | sort"), alone);
    assert_eq!(alone.matches("region").count(), 400);

    let run = lab.run("run");
    run.assert_whole(1);
    let query = "SELECT name, line, count(*) FROM events JOIN sites USING (site)
        WHERE kind = 'openacc' AND file LIKE '%/jacobi_acc.f90' GROUP BY 2, 1";
    assert_eq!(run.rows(query), expected);
    assert_eq!(regions(&run, &["name", "line", "count"]), expected);
    let text = lab.ok("rankscope report run");
    let row = text.lines().find(|it| {
        it.contains(&format!("jacobi_acc.f90:{} ", line("parallel loop"))) && it.contains("compute")
    });
    assert!(row.is_some_and(|row| row.contains("solver::relax") && row.contains(" 200 ")), "{text}");

    lab.write("off.yaml", "command: ./jacobi\nlauncher: none\nprofile: {openacc: false}\n");
    lab.ok("rankscope run off.yaml -o off");
    assert_eq!(lab.run("off").number("SELECT count(*) FROM events WHERE kind = 'openacc'"), 0);
}

/// libgomp would load whatever `ACC_PROFLIB` names, even into a static program.
#[test]
fn a_program_with_only_openmp_is_left_alone() {
    let lab = Lab::local();
    let program = "int main(void) {\n#pragma omp parallel num_threads(1)\n  puts(getenv(\"ACC_PROFLIB\") ?: \"unset\");\n}";
    lab.write("omp.c", &format!("#include <stdio.h>\n#include <stdlib.h>\n{program}\n"));
    assert_eq!(lab.ok("gcc -fopenmp -o omp omp.c && rankscope run -o run -- ./omp"), "unset\n");
    assert_eq!(lab.run("run").rows("SELECT active FROM ranks"), ["0"]);
}

#[test]
fn a_runtime_that_gives_lines_has_its_bytes_waits_and_kernels_recorded() {
    require!(Tool("nvidia"), Tool("browser"));
    let lab = with_users_tool(Lab::local().with_gpus());
    lab.compile_for_gpus("tests/programs/acc_runtime.c");
    // NVHPC's runtime is known by the name of its library.
    lab.ok("gcc -shared -x c /dev/null -o libacchost.so");
    let nvhpc =
        "LD_PRELOAD=$PWD/libacchost.so ACC_PROFLIB=$PWD/tool.so rankscope run -o listed -- ./acc_runtime";
    let preloaded = "LD_PRELOAD=$PWD/tool.so rankscope run -o preloaded -- ./acc_runtime ask-the-loader";
    for (name, command) in [("listed", nvhpc), ("preloaded", preloaded)] {
        assert_eq!(lab.ok(command), "started\nregion\nregion\nregion\n");
        let run = lab.run(name);
        run.assert_whole(1);
        assert_eq!(
            run.rows("SELECT name, site, bytes, details, count(*) FROM events WHERE kind = 'openacc' AND name != 'acc exit data'
                      GROUP BY 1, 2, 3, 4 ORDER BY min(start_ns)"),
            [
                "acc data /src/flow.f90:10 - - 1",
                r#"acc upload /src/flow.f90:10 5000000000 {"variable":"u"} 1"#,
                r#"acc upload /src/flow.f90:10 24 {"variable":"v"} 1"#,
                r#"acc compute /src/flow.f90:20 - {"queue":7} 3"#,
                r#"acc launch /src/flow.f90:20 - {"kernel":"advect_20_gpu","queue":7} 3"#,
                r#"acc wait /src/flow.f90:30 - {"queue":7} 3"#,
                "acc update /src/flow.f90:40 - - 1",
                r#"acc download /src/flow.f90:40 800 {"variable":"u"} 1"#,
                r#"acc wait /src/flow.f90:40 - {"implicit":true} 1"#,
            ]
        );
        let keys =
            ["name", "function", "count", "bytes_to_device", "bytes_from_device", "kernels", "kernel_ns"];
        assert_eq!(
            regions(&run, &keys).into_iter().filter(|it| it.contains(" advect ")).collect::<Vec<_>>(),
            [
                "acc data advect 1 5000000024 0 [] 0",
                "acc compute advect 3 0 0 [advect_20_gpu] 15000000",
                "acc wait advect 3 0 0 [] 0",
                "acc update advect 1 0 800 [] 0",
            ]
        );
        let unplaced = "SELECT file LIKE '%acc_runtime.c' FROM events JOIN sites USING (site) WHERE name = 'acc exit data'";
        assert_eq!(run.rows(unplaced), ["1"]);
    }

    // The page's table, without the host's times.
    let table = lab.browse("table.js", &["listed/report.html", "OpenACC", "OpenACC directives"]);
    let planted = |row: &str| {
        let cells: Vec<&str> = row.split('|').collect();
        [&cells[..4], &cells[7..]].concat().join("|")
    };
    let mut rows: Vec<String> =
        table.lines().filter(|it| !it.starts_with("exit data")).map(planted).collect();
    rows.sort();
    assert_eq!(
        rows,
        [
            "Directive|At|In|Calls|Kernels|To GPU|From GPU",
            "compute|flow.f90:20|advect|3|15.0 ms|–|–",
            "data|flow.f90:10|advect|1|–|4.66 GiB|–",
            "update|flow.f90:40|advect|1|–|–|800 B",
            "wait|flow.f90:30|advect|3|–|–|–",
        ]
    );
}
