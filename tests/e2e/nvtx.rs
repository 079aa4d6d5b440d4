//! NVTX through the real probe, with NVIDIA's own headers and libraries.

use crate::support::Need::Tool;
use crate::support::{Lab, require};

const VERSION_3: &str = r#"-I"$nvidia/include/nvtx3""#;
const VERSION_2: &str = r#"-I"$nvidia/nvtx2" "$nvidia/nvtx2/libnvToolsExt.so.1" -Wl,-rpath,"$nvidia/nvtx2""#;

fn build_tour(lab: &Lab, version: &str) {
    lab.ok(&format!(
        r#"nvidia=$REPOSITORY/target/tools/nvidia
        cc -pthread -o tour "$REPOSITORY/tests/programs/nvtx_tour.c" {version} -ldl"#
    ));
}

#[test]
fn versions_2_and_3_give_the_same_ranges_up_to_a_kill() {
    require!(Tool("nvidia"));
    for version in [VERSION_2, VERSION_3] {
        let lab = Lab::local();
        build_tour(&lab, version);
        let (plain, profiled) =
            (lab.sh("./tour; exit $?"), lab.sh("rankscope run -o run -- ./tour; exit $?"));
        assert_eq!((profiled.status.code(), profiled.stdout), (Some(128 + libc::SIGKILL), plain.stdout));
        let run = lab.run("run");
        run.assert_whole(1);
        assert_eq!(
            run.rows(
                "SELECT name, thread_names ->> ('$.\"' || thread || '\"'), details, unfinished
                FROM events, ranks WHERE kind = 'range' ORDER BY events.start_ns"
            ),
            [
                "outer trainer - 0",
                "wide ∑ trainer - 0",
                r#"narrow mark trainer {"mark":true} 0"#,
                r#"wide mark trainer {"mark":true} 0"#,
                r#"registered trainer {"domain":"solver","async":true} 0"#,
                r#"outlasts trainer {"domain":"i/o \"é\""} 0"#,
                r#"registered wide trainer {"domain":"i/o \"é\"","mark":true} 0"#,
                r#"started trainer {"domain":"solver","async":true} 0"#,
                r#"handed over trainer {"async":true} 0"#,
                "left open by its thread hëlper - 0",
                &format!(r#"{} trainer {{"mark":true}} 0"#, "x".repeat(512)),
                r#"(unnamed) trainer {"mark":true} 0"#,
                "open at the kill trainer - 1",
                r#"started before the kill trainer {"async":true} 1"#,
            ]
        );
        let within = "SELECT a.name, count(*) FROM events a JOIN events b ON b.start_ns > a.start_ns AND b.end_ns <= a.end_ns
            WHERE a.name IN ('outer', 'wide ∑', 'outlasts') GROUP BY 1";
        assert_eq!(run.rows(within), ["outer 11", "outlasts 1", "wide ∑ 2"]);
        assert_eq!(run.number("SELECT sum(end_ns - start_ns) FROM events WHERE details ->> 'mark'"), 0);

        lab.ok("rankscope export run --format perfetto -o trace");
        let trace = String::from_utf8_lossy(&std::fs::read(lab.path("trace")).unwrap()).into_owned();
        assert!(["trainer", "hëlper", "handed over"].iter().all(|text| trace.contains(text)));
    }
}

#[test]
fn the_python_package_is_recorded() {
    require!(Tool("python"));
    let lab = Lab::local();
    lab.write(
        "ranges.py",
        r#"
import nvtx

@nvtx.annotate()
def decorated():
    nvtx.mark("half way", domain="app", payload=7)

with nvtx.annotate("step", color="red", category="training"):
    decorated()
nvtx.end_range(nvtx.start_range("started", domain="app"))
"#,
    );
    let run = lab.profile(r#""$REPOSITORY/target/tools/python/bin/python" ranges.py"#);
    run.assert_whole(1);
    assert_eq!(
        run.rows("SELECT name, details FROM events ORDER BY start_ns"),
        [
            "step -",
            "decorated -",
            r#"half way {"domain":"app","mark":true}"#,
            r#"started {"domain":"app","async":true}"#
        ]
    );
}

#[test]
fn endless_names_take_bounded_memory_and_lose_only_their_numbers() {
    require!(Tool("nvidia"));
    let lab = Lab::local();
    build_tour(&lab, VERSION_3);
    let megabytes = lab.ok("rankscope run -o run -- env RANKSCOPE_BUFFER=16777216 ./tour 110000");
    let [pushed, registered] =
        megabytes.split_whitespace().map(|it| it.parse().unwrap()).collect::<Vec<u32>>()[..]
    else {
        panic!("{megabytes}")
    };
    // Keeping all 440,000 registered names would take 26 MiB.
    assert!(pushed == 0 && registered < 8, "{megabytes}");
    let run = lab.run("run");
    assert_eq!(run.report["trust"]["events_lost"], 0);
    let names = "SELECT name, count(*) FROM events WHERE name LIKE '%#' OR name = 'step 99998' GROUP BY 1";
    assert_eq!(run.rows(names), ["epoch # 1", "step # 10001", "step 99998 1"]);
    assert!(run.warnings().contains("more than 100000 different names"));
}

#[test]
fn the_users_own_tool_keeps_nvtx_and_the_report_says_so() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "tool.c",
        "#include <stdio.h>\nint InitializeInjectionNvtx2(void *table) { return puts(\"theirs\"), 1; }",
    );
    lab.ok("cc -shared -fPIC -o tool.so tool.c");
    let output =
        lab.ok("NVTX_INJECTION64_PATH=$PWD/tool.so rankscope run -o run -- gpu-script -e 'mark here'");
    assert_eq!(output, "theirs\n");
    assert!(lab.run("run").warnings().contains("NVTX_INJECTION64_PATH names another tool"));
}
