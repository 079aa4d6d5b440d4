//! Exports, as Perfetto's own trace processor, DuckDB and Python's SQLite read them.

use std::fs::File;
use std::path::{Path, PathBuf};

use rankscope_export::{Selection, export_chrome, export_perfetto, export_sqlite};
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::sketch::{MS, Sketch, barrier, kernel, mpi, on, recv, send};
use rankscope_trace::{Communicator, CommunicatorId, Event, Gpu, Kind, Members, NodeTime, Operation, Peer};
use rankscope_trace::{Phase, ProcessInfo, RankWriter, Role, RunTime, Timeline, Track};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, repository, require, tools};

/// Slices with the names of their process and track, and times in milliseconds.
const SLICES: &str = "(SELECT slice.id, process.name AS process, track.name AS track, category, slice.name,
    ts / 1000000 AS start, dur / 1000000 AS length, ts, dur, depth, slice.arg_set_id
    FROM slice JOIN process_track AS track ON track.id = track_id JOIN process USING (upid))";

#[test]
fn the_exports_of_a_real_run_agree_with_sql() {
    require!(Tool("python"), Program("node"), Program("mpirun"));
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let run = lab.profile("mpirun -n 4 ./imbalance 2 30 10 6");
    let rows = |query: &str| -> Value {
        let values = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Value>();
        run.sql(query).iter().map(values).collect()
    };

    lab.ok("rankscope export run0 --format perfetto -o all.pftrace");
    let sums = format!(
        "SELECT process, track, name, count(*), sum(dur), sum(ts), sum(extract_arg(arg_set_id, 'debug.bytes'))
         FROM {SLICES} GROUP BY 1, 2, 3"
    );
    let arrows = format!(
        "SELECT a.process, b.process, a.ts, b.ts + b.dur FROM flow
         JOIN {SLICES} AS a ON a.id IN (slice_out, slice_in) AND a.name = 'MPI_Send'
         JOIN {SLICES} AS b ON b.id = slice_out + slice_in - a.id ORDER BY 3, 4"
    );
    let queries = [&sums, "SELECT count(*) FROM slice", &arrows];
    let answers = query_perfetto(&lab, &lab.path("all.pftrace"), queries);
    lab.ok("rankscope export run0 --format chrome -o all.json");
    let queries = queries.map(for_chrome);
    assert_eq!(query_perfetto(&lab, &lab.path("all.json"), queries.each_ref().map(String::as_str)), answers);

    let [sums, count, arrows] = answers;
    let messages = rows(
        "SELECT format('rank %d (%s)', sender, node), format('rank %d (%s)', receiver, node), send_ns, recv_ns
         FROM messages, (SELECT node FROM ranks LIMIT 1) ORDER BY 3, 4",
    );
    assert!(messages.as_array().unwrap().len() >= 4 * 6);
    assert_eq!(arrows, messages);
    let expected = rows(
        "SELECT format('rank %d (%s)', rank, node), 'main thread', name, count(*), sum(end_ns - start_ns),
         sum(start_ns), sum(bytes) FROM events GROUP BY 1, 2, 3",
    );
    assert_eq!(sums, expected);
    // Four calls in each of six steps, besides MPI_Init and MPI_Finalize.
    assert_eq!(count, json!([[4 * (4 * 6 + 2)]]));

    lab.ok("rankscope export run0 --format sqlite -o all.db");
    let tables = ["events", "messages", "collectives", "ranks", "steps", "nodes", "communicators", "meta"];
    let queries = tables.map(|table| format!("SELECT * FROM {table}"));
    let queries = queries.each_ref().map(String::as_str);
    assert_eq!(query_sqlite(&lab, &lab.path("all.db"), queries), queries.map(rows));

    lab.ok("rankscope export run0 --format parquet -o tables");
    let in_files =
        tables.map(|table| format!("SELECT * FROM '{}/{table}.parquet'", lab.path("tables").display()));
    assert_eq!(query_duckdb(&lab, &in_files), queries.map(rows));
}

#[test]
fn duckdb_finds_the_same_counts_and_sums_in_a_part_of_a_run_that_fills_several_row_groups() {
    require!(Tool("python"));
    let lab = Lab::local();
    crate::viewer::halo::Halo::new(4, 220_000).write(&lab.path("run")).unwrap();
    let export = "rankscope export run --format parquet --ranks 1-3 --from 0.1";
    lab.ok(&format!("{export} -o events.parquet && {export} --table gpu_readings -o readings"));
    let (events, readings) = (lab.path("events.parquet"), lab.path("readings"));
    let sums = "SELECT rank, kind, name, count(*), sum(end_ns - start_ns), sum(bytes), count(peer), max(details) FROM";
    let power = "SELECT count(*), sum(power_mw), count(energy_mj) FROM";
    let found = query_duckdb(
        &lab,
        &[
            format!("{sums} '{}' GROUP BY 1, 2, 3 ORDER BY 1, 2, 3", events.display()),
            format!("{power} read_parquet('{}')", readings.display()),
            format!("SELECT count(DISTINCT row_group_id) FROM parquet_metadata('{}')", events.display()),
        ],
    );
    let run = lab.run("run");
    let rows = |query: String| -> Value {
        run.sql(&query)
            .iter()
            .map(|row| row.as_object().unwrap().values().cloned().collect::<Value>())
            .collect()
    };
    let expected = [
        rows(format!("{sums} events WHERE rank > 0 AND end_ns >= 1e8 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3")),
        rows(format!("{power} gpu_readings WHERE time_ns >= 1e8")),
        json!([[2]]),
    ];
    assert_eq!(found, expected);

    let refused = lab.sh(&format!("{export} --table event -o wrong.parquet"));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("there is no table `event`. Choose one of"));
    assert_eq!((refused.status.code(), lab.path("wrong.parquet").exists()), (Some(2), false));
}

#[test]
fn the_command_line_chooses_step_ranks_and_time() {
    require!(Tool("python"));
    let lab = Lab::local();
    std::fs::copy(TwoSteps::build().path(), lab.path("timeline.db")).unwrap();
    lab.ok("rankscope export timeline.db --format sqlite -o part.db --step 1 --ranks 0,2-7 --from 0.111s --to 127ms");
    let [events] =
        query_sqlite(&lab, &lab.path("part.db"), ["SELECT step, rank, name FROM events ORDER BY 2, 3"]);
    assert_eq!(events, json!([[1, 0, "MPI_Send"], [1, 0, "MPI_Test"], [1, 2, "MPI_Test"]]));

    for (choice, reason) in
        [("--step 2", "no step 2"), ("--ranks 9", "no such rank"), ("--from 111", "past the end")]
    {
        let refused = lab.sh(&format!("rankscope export timeline.db --format chrome -o none.json {choice}"));
        assert!(String::from_utf8_lossy(&refused.stderr).contains(reason), "{choice}");
        assert_eq!((refused.status.code(), lab.path("none.json").exists()), (Some(2), false));
    }
}

#[test]
fn perfetto_shows_gpu_readings_as_counters() {
    use rankscope_trace::{GpuReading, Throttle};
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let reading = |time, power_mw, energy_mj, throttle| GpuReading {
        time,
        power_mw: Some(power_mw),
        energy_mj: Some(energy_mj),
        throttle: Some(throttle),
        ..GpuReading::default()
    };
    let readings = [
        (2, 70_000, 9_000, Throttle::IDLE),
        (4, 700_500, 9_250, Throttle::POWER_CAP),
        (6, 0, 9_500, Throttle(0)),
    ];
    let sketch = Timeline::sketch().rank(0, [kernel("a", 7, 1, 9)]);
    let timeline =
        sketch.monitoring("GPU-0", readings.map(|(a, b, c, d)| reading(a, b, c, d))).build().unwrap();
    export_perfetto(&timeline, &Selection::default(), &mut File::create(lab.path("trace")).unwrap()).unwrap();
    let query = "SELECT name, group_concat(format('%d:%g', ts / 1000000, value), ' ') FROM
        (SELECT * FROM counter JOIN counter_track ON counter_track.id = track_id ORDER BY ts) GROUP BY 1";
    assert_eq!(
        query_perfetto(&lab, &lab.path("trace"), [query])[0],
        json!([
            ["GPU 0 energy (J)", "2:0 4:0.25 6:0.5"],
            ["GPU 0 power (W)", "2:70 4:700.5 6:0"],
            ["GPU 0 throttled by the power cap", "4:1 6:0"]
        ])
    );
}

#[test]
fn perfetto_shows_each_rank_thread_and_stream() {
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let sketch = Timeline::sketch()
        .rank(
            0,
            [send(1, 10, 12), mpi("MPI_Test", 3, 4).on_thread(9), kernel("a", 7, 5, 25), barrier(30, 41)],
        )
        .change(|process| process.pid = 1)
        .rank(
            1,
            [
                recv(0, 2, 13),
                kernel("a", 7, 1, 4),
                kernel("a", 7, 4, 8),
                kernel("b", 8, 2, 3),
                barrier(40, 41),
            ],
        )
        .on_node("n1", 0, 0)
        .losing(5, 20, 26);
    let sums =
        format!("SELECT process, track, category, count(*), sum(length) FROM {SLICES} GROUP BY 1, 2, 3");
    let [sums] = query_sketch(&lab, sketch, [&sums]);
    // Each rank also has an MPI_Init and an MPI_Finalize of no length.
    let expected = json!([
        ["rank 0 (n0)", "GPU 0 stream 7", "kernel", 1, 20],
        ["rank 0 (n0)", "main thread", "mpi", 4, 2 + 11],
        ["rank 0 (n0)", "thread 9", "mpi", 1, 1],
        ["rank 1 (n1)", "GPU 1 stream 7", "kernel", 2, 3 + 4],
        ["rank 1 (n1)", "GPU 1 stream 8", "kernel", 1, 1],
        ["rank 1 (n1)", "missing data", "missing", 1, 6],
        ["rank 1 (n1)", "thread 1", "mpi", 4, 11 + 1],
    ]);
    assert_eq!(sums, expected);
}

/// The trace processor that is at hand predates `process_ordering`, so Perfetto's schema reads it.
#[test]
fn perfetto_is_asked_to_list_processes_by_rank() {
    require!(Tool("python"));
    let script = "import json, sys
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
root, *tracks = [packet.track_descriptor for packet in Trace.FromString(open(sys.argv[1], 'rb').read()).packet]
print(json.dumps(root.HasField('uuid') and root.uuid == 0 and root.process_ordering == root.PROCESS_ORDERING_EXPLICIT))
print(json.dumps([[it.sibling_order_rank, it.process.process_name] for it in tracks if it.HasField('process')]))";
    let timeline = Timeline::sketch().rank(10, []).rank(9, []).rank(0, []).build().unwrap();
    let trace = perfetto(&timeline, &Selection::default());
    let order = json!([[1, "rank 0 (n0)"], [2, "rank 9 (n0)"], [3, "rank 10 (n0)"]]);
    assert_eq!(python(&Lab::local(), &["-c", script], trace.path(), &[]), [json!(true), order]);
}

#[test]
fn perfetto_nests_calls_and_keeps_the_times_of_what_only_overlaps() {
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let range = |name, start, end| on(Track::on_thread(Kind::Range, 1), name, start, end);
    let strokes = [
        mpi("starts with it", 10, 12),
        range("outer", 10, 20),
        mpi("ends with it", 15, 20),
        range("crosses", 18, 25),
        mpi("follows", 20, 22),
        mpi("hangs", 30, 40).unfinished(),
        kernel("first", 7, 1, 6),
        kernel("within", 7, 2, 3),
        kernel("across", 7, 4, 9),
        kernel("instant", 7, 9, 9),
    ];
    let slices = format!(
        "SELECT track, name, start, start + length, depth, extract_arg(arg_set_id, 'debug.unfinished')
         FROM {SLICES} WHERE name != 'MPI_Init' ORDER BY start, depth"
    );
    let [slices] = query_sketch(&lab, Timeline::sketch().rank(0, strokes), [&slices]);
    let expected = json!([
        ["GPU 0 stream 7", "first", 1, 6, 0, null],
        ["GPU 0 stream 7", "within", 2, 3, 0, null],
        ["GPU 0 stream 7", "across", 4, 9, 0, null],
        ["GPU 0 stream 7", "instant", 9, 9, 0, null],
        ["thread 1", "outer", 10, 20, 0, null],
        ["thread 1", "starts with it", 10, 12, 1, null],
        ["thread 1", "ends with it", 15, 20, 1, null],
        ["thread 1", "crosses", 18, 25, 0, null],
        ["thread 1", "follows", 20, 22, 0, null],
        ["thread 1", "hangs", 30, 40, 0, 1],
    ]);
    assert_eq!(slices, expected);
}

#[test]
fn perfetto_gives_back_every_span_however_they_are_tangled() {
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let all_within_12 = (0..12).flat_map(|start| (start..12).map(move |end| (start, end)));
    let very_deep = (0..600).map(|depth| (20 + depth, 2000 - depth));
    let spans: Vec<(i64, i64)> = all_within_12.chain(very_deep).collect();
    let strokes = spans.iter().flat_map(|&(start, end)| {
        let name = format!("{start}-{end}");
        [mpi(&name, start, end), kernel(&name, 7, start, end)]
    });
    let intact = format!(
        "SELECT category, count(*) FROM {SLICES} WHERE name = start || '-' || (start + length) GROUP BY 1"
    );
    let [intact] = query_sketch(&lab, Timeline::sketch().rank(0, strokes), [&intact]);
    assert_eq!(intact, json!([["kernel", spans.len()], ["mpi", spans.len()]]));
}

#[test]
fn perfetto_shows_arguments_and_an_arrow_from_a_launch_to_each_of_its_kernels() {
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let run = TwoSteps::build();
    let tracks = format!("SELECT DISTINCT process, track FROM {SLICES} WHERE category = 'kernel' ORDER BY 1");
    let arguments = format!(
        "SELECT name, key, coalesce(int_value, real_value, string_value) FROM {SLICES} JOIN args USING (arg_set_id)
         WHERE process = 'step 0 rank 0 (n0)' AND name IN ('MPI_Send', 'MPI_Test', 'solve') AND key GLOB 'debug.*'
         ORDER BY 1, 2"
    );
    let arrows = format!(
        "SELECT a.name, b.name, count(*), sum(a.process = b.process) FROM flow
         JOIN {SLICES} AS a ON a.id = slice_out JOIN {SLICES} AS b ON b.id = slice_in GROUP BY 1, 2"
    );
    let trace = perfetto(&run.timeline(), &Selection::default());
    let queries = [&*tracks, &arguments, &arrows];
    let answers = query_perfetto(&lab, trace.path(), queries);
    let (mut json, queries) = (NamedTempFile::new().unwrap(), queries.map(for_chrome));
    export_chrome(&run.timeline(), &Selection::default(), &mut json).unwrap();
    let [tracks, arguments, arrows] = answers;
    let in_json = query_perfetto(&lab, json.path(), [&queries[0], &queries[2]]);
    assert_eq!(in_json, [tracks.clone(), arrows.clone()]);
    let events: Value = serde_json::from_slice(&std::fs::read(json.path()).unwrap()).unwrap();
    let solve = events["traceEvents"].as_array().unwrap().iter().find(|it| it["name"] == "solve").unwrap();
    let expected =
        json!({"correlation": 1, "grid": "[8,1,1]", "registers": 32, "priority": -1, "occupancy": 0.5});
    assert_eq!((&solve["dur"], &solve["args"]), (&json!(6000.0), &expected));

    let expected = json!([
        ["step 0 rank 0 (n0)", "GPU 0 (H100) stream 7"],
        ["step 0 rank 1 (n0)", "GPU 1 (H100) stream 7"],
        ["step 0 rank 2 (n0)", "GPU 2 (H100) stream 7"],
        ["step 1 rank 0 (n0)", "GPU 0 (H100) stream 7"],
        ["step 1 rank 1 (n0)", "GPU 1 (H100) stream 7"],
        ["step 1 rank 2 (n0)", "GPU 2 (H100) stream 7"],
    ]);
    assert_eq!(tracks, expected);
    let expected = json!([
        ["MPI_Send", "debug.bytes", 64],
        ["MPI_Send", "debug.peer", 1],
        ["MPI_Send", "debug.site", "app+0x10"],
        ["MPI_Send", "debug.tag", 5],
        ["MPI_Test", "debug.count", 100],
        ["solve", "debug.correlation", 1],
        ["solve", "debug.grid", "[8,1,1]"],
        ["solve", "debug.occupancy", 0.5],
        ["solve", "debug.priority", -1],
        ["solve", "debug.registers", 32],
    ]);
    assert_eq!(arguments, expected);
    // All six ranks use the same correlations, and only a message's arrow may leave its own. Its
    // receive begins before its send, and Perfetto starts an arrow at the slice that begins first.
    let expected = json!([
        ["MPI_Recv", "MPI_Send", 2, 0],
        ["cudaGraphLaunch", "node a", 6, 6],
        ["cudaGraphLaunch", "node b", 6, 6],
        ["cudaLaunchKernel", "solve", 6, 6],
    ]);
    assert_eq!(arrows, expected);
}

#[test]
fn perfetto_keeps_only_what_is_chosen_and_cuts_nothing_short() {
    require!(Tool("python"), Program("node"));
    let lab = Lab::local();
    let slices = format!("SELECT process, name, start, length FROM {SLICES} ORDER BY 1, 3");
    let trace = perfetto(&TwoSteps::build().timeline(), &rank_1_of_step_1_between(109, 121));
    let [slices, arrows] = query_perfetto(&lab, trace.path(), [&slices, "SELECT count(*) FROM flow"]);
    let rank = "step 1 rank 1 (n0)";
    assert_eq!(slices, json!([[rank, "node b", 108, 2], [rank, "MPI_Recv", 115, 10]]));
    assert_eq!(arrows, json!([[0]]), "the launch is left out");
}

#[test]
fn sqlite_keeps_only_what_is_chosen() {
    require!(Tool("python"));
    let lab = Lab::local();
    let run = TwoSteps::build();
    let export = |selection: Selection| {
        let file = NamedTempFile::new().unwrap();
        export_sqlite(&run.path(), &selection, file.path()).unwrap();
        let queries = [
            "SELECT step, rank, name, start_ns / 1000000 FROM events ORDER BY start_ns",
            "SELECT step, sender, receiver, tag, bytes FROM messages",
            "SELECT step, name, ranks FROM collectives",
            "SELECT (SELECT count(*) FROM ranks), (SELECT group_concat(uuid) FROM gpus)",
        ];
        query_sqlite(&lab, file.path(), queries)
    };
    let [events, messages, collectives, described] = export(rank_1_of_step_1_between(109, 121));
    assert_eq!(events, json!([[1, 1, "node b", 108], [1, 1, "MPI_Recv", 115]]));
    assert_eq!(messages, json!([[1, 0, 1, 5, 64]]));
    assert_eq!(collectives, json!([]));
    assert_eq!(described, json!([[6, "GPU-0,GPU-1,GPU-2"]]));

    let [_, messages, collectives, _] =
        export(Selection { ranks: Some(vec![2..=9]), ..Selection::default() });
    assert_eq!(messages, json!([]));
    assert_eq!(collectives, json!([[0, "MPI_Barrier", 3], [1, "MPI_Barrier", 3]]));
}

#[test]
fn a_choice_that_can_hold_nothing_is_refused() {
    let run = TwoSteps::build();
    for (selection, reason) in [
        (Selection { step: Some(2), ..Selection::default() }, "there is no step 2"),
        (Selection { ranks: Some(vec![3..=9]), ..Selection::default() }, "none of the chosen ranks"),
        (rank_1_of_step_1_between(5, 4), "ends before it begins"),
    ] {
        let file = NamedTempFile::new().unwrap();
        let perfetto = export_perfetto(&run.timeline(), &selection, &mut Vec::new());
        for outcome in [perfetto, export_sqlite(&run.path(), &selection, file.path())] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(reason), "{message}");
        }
    }
}

#[test]
fn a_full_disk_is_an_error_even_for_a_trace_that_fits_in_the_buffer() {
    let mut full = File::options().write(true).open("/dev/full").unwrap();
    let error = export_perfetto(&TwoSteps::build().timeline(), &Selection::default(), &mut full).unwrap_err();
    assert!(error.to_string().contains("No space left"), "{error}");
}

fn rank_1_of_step_1_between(from: i64, to: i64) -> Selection {
    let (from, to) = (Some(RunTime(from * MS)), Some(RunTime(to * MS)));
    Selection { step: Some(1), ranks: Some(vec![1..=1]), from, to }
}

/// What a sketch cannot draw: two steps, 100 ms apart, of three ranks that launch GPU work.
struct TwoSteps(TempDir);

impl TwoSteps {
    fn build() -> TwoSteps {
        let run = TwoSteps(TempDir::new().unwrap());
        let ranks = (0..6).map(|index| run.write_rank(index / 3, index % 3)).collect();
        merge(Inputs { ranks, ..Inputs::default() }, &run.path(), &|_, _| ()).unwrap();
        run
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("timeline.db")
    }

    fn timeline(&self) -> Timeline {
        Timeline::open(&self.path()).unwrap()
    }

    fn write_rank(&self, step: u32, rank: u32) -> PathBuf {
        let time = |ms: i64| NodeTime((1000 + 100 * i64::from(step) + ms) * MS);
        let mut writer = RankWriter::create(self.0.path()).unwrap();
        writer
            .add_communicator(&mut Communicator { members: Members::range(0, 3), ..Default::default() })
            .unwrap();
        let site = writer.intern("app+0x10");
        let details = writer.intern(r#"{"grid":[8,1,1],"registers":32,"priority":-1,"occupancy":0.5}"#);
        let mut add = |track, name, start, end, rest: Event<NodeTime>| {
            let event = Event { name: writer.intern(name), start: time(start), end: time(end), ..rest };
            writer.add(track, event).unwrap();
        };

        let (api, gpu) = (Track::on_thread(Kind::CudaApi, 1), Track::on_stream(Kind::Kernel, 0, 7));
        let correlated = |correlation| Event { correlation, ..Event::default() };
        add(api, "cudaLaunchKernel", 0, 2, correlated(1));
        add(api, "cuLaunchKernel", 1, 2, correlated(1));
        add(api, "cudaGraphLaunch", 3, 4, correlated(2));
        add(api, "cudaDeviceSynchronize", 4, 8, correlated(3));
        add(gpu, "solve", 0, 6, Event { details, ..correlated(1) });
        add(gpu, "node a", 6, 8, correlated(2));
        add(gpu, "node b", 8, 10, correlated(2));

        let calls = Track::on_thread(Kind::Mpi, 1);
        let doing = |role, peer, tag| {
            let (phase, communicator) = (Phase::Whole, CommunicatorId(1));
            let operation = Operation { role, phase, communicator, peer, tag, bytes: Some(64), request: 0 };
            Event { site, operations: [operation].into(), ..Event::default() }
        };
        match rank {
            0 => add(calls, "MPI_Send", 20, 22, doing(Role::Send, Peer::Rank(1), Some(5))),
            1 => add(calls, "MPI_Recv", 15, 25, doing(Role::Receive, Peer::Rank(0), Some(5))),
            _ => {}
        }
        add(calls, "MPI_Test", 26, 29, Event { repeats: 99, ..Event::default() });
        add(calls, "MPI_Barrier", 30, 31, doing(Role::AllToAll, Peer::Nobody, None));

        let process = ProcessInfo {
            host: "n0".into(),
            pid: 100 + 3 * step + rank,
            rank,
            ranks: 3,
            launch: step.to_string(),
            active: true,
            mpi_library: Some("drawn".into()),
            start: time(0),
            end: time(31),
            gpus: vec![Gpu { uuid: format!("GPU-{rank}"), name: "H100".into(), ..Gpu::default() }],
            ..ProcessInfo::default()
        };
        let name = format!("{step}-{rank}.db");
        writer.finish(&name, &process).unwrap();
        self.0.path().join(name)
    }
}

/// In Chrome's format a track is a thread, and arguments have another prefix.
fn for_chrome(query: &str) -> String {
    let of_threads = "JOIN thread_track ON thread_track.id = track_id JOIN thread AS track USING (utid)";
    query.replace("JOIN process_track AS track ON track.id = track_id", of_threads).replace("debug.", "args.")
}

fn perfetto(timeline: &Timeline, selection: &Selection) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    export_perfetto(timeline, selection, &mut file).unwrap();
    file
}

fn query_sketch<const N: usize>(lab: &Lab, sketch: Sketch, queries: [&str; N]) -> [Value; N] {
    let trace = perfetto(&sketch.build().unwrap(), &Selection::default());
    query_perfetto(lab, trace.path(), queries)
}

/// The rows of each query, from a trace that must import with no complaint.
fn query_perfetto<const N: usize>(lab: &Lab, trace: &Path, queries: [&str; N]) -> [Value; N] {
    let complaints = "SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'
        UNION ALL SELECT 'never closed: ' || name, ts FROM slice WHERE dur < 0";
    let script = repository().join("tests/e2e/perfetto/query.py");
    let mut answers =
        python(lab, &[script.to_str().unwrap()], trace, &[&queries[..], &[complaints]].concat());
    assert_eq!(answers.pop(), Some(json!([])));
    answers.try_into().unwrap()
}

fn query_sqlite<const N: usize>(lab: &Lab, database: &Path, queries: [&str; N]) -> [Value; N] {
    let script = "import json, sqlite3, sys
for sql in sys.argv[2:]: print(json.dumps(sqlite3.connect(sys.argv[1]).execute(sql).fetchall()))";
    python(lab, &["-c", script], database, &queries).try_into().unwrap()
}

fn query_duckdb(lab: &Lab, queries: &[String]) -> Vec<Value> {
    let script = "import duckdb, json, sys
for sql in sys.argv[2:]: print(json.dumps(duckdb.connect(sys.argv[1]).execute(sql).fetchall()))";
    python(
        lab,
        &["-c", script],
        Path::new(":memory:"),
        &queries.iter().map(String::as_str).collect::<Vec<_>>(),
    )
}

/// Runs a script that reads a file and prints JSON values.
fn python(lab: &Lab, script: &[&str], file: &Path, arguments: &[&str]) -> Vec<Value> {
    let mut command = lab.command(r#""$0" "$@""#);
    command.arg(tools().join("python/bin/python")).args(script).arg(file).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}
