//! Capture windows.

use super::{gaps, kernels};
use crate::support::Need::Tool;
use crate::support::{Lab, require};

#[test]
fn the_program_opens_and_closes_windows_and_the_time_between_is_not_idle() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "script",
        "kernel early 1ms; sync; profiler start; kernel a 20ms; copy DtoH 8 1us; profiler stop
         kernel between 1ms; copy DtoH 8 1us; sleep 300ms
         profiler start; kernel b 20ms; sync; profiler stop; kernel late 1ms; sync",
    );
    lab.ok("rankscope run -o run --capture-cuda-profiler -- gpu-script script");
    let run = lab.run("run");
    run.assert_whole(1);
    assert_eq!(kernels(&run), "a b");
    let others = "SELECT kind, count(*) FROM events WHERE kind IN ('cuda_api', 'memcpy') GROUP BY 1";
    assert_eq!(run.rows(others), ["cuda_api 4", "memcpy 1"]);
    assert_eq!(gaps(&run), ["uncaptured"; 3]);
    // The gap between the windows holds the sleep, and so neither the window nor the idle time does.
    let (span_ns, gpu) =
        (run.number("SELECT max(end_ns) - min(start_ns) FROM events"), &run.report["ranks"][0]["gpus"][0]);
    for left in [&run.report["window_ns"], &gpu["idle_ns"]] {
        assert!(left.as_i64().unwrap() < span_ns - 200_000_000, "{left} of {span_ns}");
    }

    lab.ok("GPU_SCRIPT_SUBSCRIBED=1 rankscope run -o refused --capture-cuda-profiler -- gpu-script script");
    let refused = lab.run("refused");
    assert_eq!(kernels(&refused), "early a between b late");
    assert!(refused.warnings().contains("so the whole run was captured"));
}

#[test]
fn a_window_by_the_clock_holds_the_kernels_launched_in_it() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write("script", "repeat 100 { kernel k 20ms; sync }");
    lab.write("job.yaml", "command: gpu-script script\nprofile: {capture: {delay: 1s, duration: 500ms}}");
    lab.ok("rankscope run job.yaml -o run");
    let run = lab.run("run");
    run.assert_whole(1);
    // Half a second has room for 25 of them. A busy machine opens and closes the window late.
    let since_start = "SELECT min(events.start_ns - ranks.start_ns) FROM events, ranks WHERE kind = 'kernel'";
    assert!(run.number(since_start) >= 1_000_000_000);
    assert!((1..50).contains(&run.number("SELECT count(*) FROM events WHERE kind = 'kernel'")));
    assert_eq!(gaps(&run), ["uncaptured"; 2]);
}

#[test]
fn a_window_that_never_opens_says_so_and_leaves_the_rest_of_the_report() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.ok("rankscope run -o run --capture-delay 1h -- gpu-script -e 'kernel k 50ms; sync; mpi_barrier'");
    let run = lab.run("run");
    assert_eq!((kernels(&run), gaps(&run)), (String::new(), vec![]));
    assert_eq!(run.calls(0)["MPI_Barrier"], 1);
    assert!(run.warnings().contains("the capture window never opened"));
    assert!(run.report["window_ns"].as_i64() >= Some(50_000_000));
    for options in [
        "--capture-skip 2",
        "--capture-delay 1s --capture-range a",
        "--capture-delay 1s --capture-skip 1",
        "--capture-duration 0",
    ] {
        assert_eq!(lab.sh(&format!("rankscope run {options} -- true")).status.code(), Some(2), "{options}");
    }
}

#[test]
fn a_window_of_iterations_holds_just_those_and_still_names_the_straggler() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "script",
        "range steps { repeat 20 { range \"step $i\" {
            range load { on 2 { sleep 40ms } else { sleep 1ms } }
            at 4-15 { kernel inside 1ms } else { kernel outside 1ms }
            allreduce 1MiB 1ms; sync
        } } }",
    );
    lab.ok("rankscope run -o run --capture-range step --capture-skip 4 --capture-iterations 12 -- mpirun -np 4 gpu-script script");
    let run = lab.run("run");
    run.assert_whole(4);
    let counts = "SELECT name, count(*) FROM events WHERE name IN ('inside', 'outside', 'load') OR kind = 'nccl' AND bytes GROUP BY 1";
    assert_eq!(run.rows(counts), ["inside 48", "load 80", "ncclAllReduce 80"]);
    assert_eq!(run.rows("SELECT collectives, unmatched FROM steps"), ["12 0"]);
    assert_eq!(run.report["findings"][0]["ranks"], serde_json::json!([2]));
}
