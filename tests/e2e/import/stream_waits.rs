//! Which event a stream waits for, from each tool that records it.

use super::import;
use super::training::{self, STEPS};
use crate::support::{Lab, Need, data, require};

const WAITS: &str =
    "SELECT details, count(*) FROM events WHERE name = 'cudaStreamWaitEvent' GROUP BY 1 ORDER BY 1";

#[test]
fn pytorchs_sync_events_put_the_blame_on_the_kernel_that_was_waited_for() {
    let lab = Lab::without_jobs();
    let with = |is_recorded: bool| {
        training::write(&lab, "traces", |trace, rank| {
            let end = if rank == 2 { 30_000 } else { 10_000 };
            trace.kernel("gemm", 7, 20, end);
            let record = trace.call("cudaEventRecord");
            if is_recorded {
                trace.wait(13, -1, -1);
            }
            trace.kernel("bystander", 13, 20, end + 5);
            match is_recorded {
                true => trace.wait(20, 7, record as i64),
                false => drop(trace.call("cudaStreamWaitEvent")),
            }
            trace.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, end + 10, 31_000);
            31_000
        });
        import(&lab, "traces").0
    };
    let (recorded, guessed, count) = (with(true), with(false), 4 * STEPS);
    assert_eq!(
        recorded.rows(WAITS),
        [
            format!(r#"{{"waiting_stream":13}} {count}"#),
            format!(r#"{{"waiting_stream":20,"awaited_stream":7,"calls_since_record":3}} {count}"#)
        ]
    );
    assert_eq!(guessed.rows(WAITS), [format!("- {count}")]);
    assert_eq!([&recorded, &guessed].map(|run| &run.report["causes"][0]["name"]), ["gemm", "bystander"]);
}

/// The expected values are those of plain SQL on the files. Nsight Systems' has no records of events, so it is
/// given two for each that is waited for, of which the later counts.
#[test]
fn the_waits_of_nsight_systems_and_nvprof_are_those_of_their_tables() {
    require!(Need::Data("nvprof"), Need::Data("nsys"), Need::Program("zstd"), Need::Program("python3"));
    let lab = Lab::without_jobs();
    lab.write(
        "expect.py",
        "import sqlite3, sys
file, event, kind, process = sys.argv[1:]
database = sqlite3.connect(file)
if file == 'nsys':
    for stream, distance in (99, 2), (7, 1):
        database.execute(f'''INSERT INTO CUPTI_ACTIVITY_KIND_CUDA_EVENT (deviceId, contextId, streamId, correlationId, globalPid, eventId)
            SELECT deviceId, contextId, {stream}, min(correlationId) - {distance}, globalPid, eventId
            FROM CUPTI_ACTIVITY_KIND_SYNCHRONIZATION WHERE syncType = 2 GROUP BY globalPid, eventId''')
    database.commit()
last = lambda column: f'''(SELECT {column} FROM CUPTI_ACTIVITY_KIND_CUDA_EVENT r WHERE r.eventId = w.{event} AND {process}
    AND r.correlationId < w.correlationId ORDER BY r.correlationId DESC LIMIT 1)'''
for row in database.execute(f'''SELECT correlationId, streamId, {last('r.streamId')}, correlationId - {last('r.correlationId')}
        FROM CUPTI_ACTIVITY_KIND_SYNCHRONIZATION w WHERE {kind} = 2 ORDER BY 1, 2'''):
    print(*('-' if value is None else value for value in row))
",
    );
    for (file, name, columns) in [
        ("nsys/nsysai-h100-2gpu-1s.sqlite.zst", "nsys", "eventId syncType r.globalPid=w.globalPid"),
        ("nvprof/blinkplus-nccl.nvvp.zst", "nvprof", "cudaEventId type 1"),
    ] {
        let expected = lab.ok(&format!(
            "zstd -dq <'{}/{file}' >{name}; python3 expect.py {name} {columns}",
            data().display()
        ));
        let stored = import(&lab, name).0.rows(
            "SELECT DISTINCT correlation, details ->> 'waiting_stream', details ->> 'awaited_stream', details ->> 'calls_since_record'
             FROM events WHERE kind = 'cuda_api' AND details ->> 'waiting_stream' IS NOT NULL ORDER BY 1, 2",
        );
        assert!(stored.len() >= 12);
        assert_eq!(stored, Vec::from_iter(expected.lines()), "{name}");
    }
}
