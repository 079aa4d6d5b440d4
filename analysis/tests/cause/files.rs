//! Time on files. Savings are compared with the program run again with less of that.

use rankscope_analysis::FindingKind::FileIo;
use rankscope_analysis::{AccountKind, Evidence, FileCause, Report, Verdict};
use rankscope_trace::RankReading;
use rankscope_trace::State::{self, Io, Kernel, Running};

use crate::program::Program;
use crate::{blamed, entry, given, report};

const MB: u64 = 1_000_000;
const WRITE: [&str; 3] = ["__GI___libc_write@/lib/libc.so.6", "dump out.c:9", "main"];
const PRINT: [&str; 4] = ["__printf_fp@/lib/libc.so.6", "fprintf@/lib/libc.so.6", "dump out.c:9", "main"];

/// In every fifth step, each rank spends its `ms` in a state and a stack.
fn program(state: State, stack: &[&str], ms: [i64; 4]) -> Program {
    let mut program = Program::new(4, 0);
    for step in 0..40 {
        for (rank, ms) in ms.into_iter().enumerate() {
            program.spend(rank, Running, &["solve app.c:3", "main"], 10);
            program.spend(rank, state, stack, if step % 5 == 0 { ms } else { 0 });
        }
        program.allreduce(1);
    }
    program
}

/// Each rank has written its bytes, in its calls, by the end.
fn counted(program: Program, page_faults: Option<u64>, written: impl Fn(usize) -> [u64; 2]) -> Report {
    report(program.sketch_as(&program.everybody(), |sketch, rank| {
        let [written_bytes, write_calls] = written(rank).map(Some);
        let (time, read_bytes, read_calls) = (program.length(), Some(0), Some(0));
        sketch.reading([RankReading {
            time,
            written_bytes,
            write_calls,
            read_bytes,
            read_calls,
            page_faults,
            ..Default::default()
        }])
    }))
}

/// The ranks that spend any time write so many bytes in so many calls.
fn writing(state: State, stack: &[&str], ms: [i64; 4], bytes: u64, calls: u64) -> Report {
    counted(program(state, stack, ms), None, |rank| if ms[rank] > 0 { [bytes, calls] } else { [0; 2] })
}

/// With the saving in milliseconds.
fn cause(report: &Report) -> (FileCause, i64) {
    let Evidence::FileIo(files) = &report.findings[0].evidence else { panic!("{:?}", report.findings) };
    (files.cause, (report.findings[0].saving_ns as f64 / 1e6).round() as i64)
}

#[test]
fn small_writes_one_writer_and_a_slow_file_system_are_told_apart() {
    let one = [0, 80, 0, 0];
    // A megabyte needs 2 ms.
    assert_eq!(cause(&writing(Kernel, &WRITE, one, MB, 100_000)), (FileCause::SmallCalls, 638));
    assert_eq!(cause(&writing(Io, &WRITE, one, MB, 8)), (FileCause::SlowFileSystem, 638));
    let shared_out = program(Kernel, &WRITE, one).length() - program(Kernel, &WRITE, [20; 4]).length();
    let alone = writing(Kernel, &WRITE, one, 800 * MB, 8);
    assert_eq!(
        (cause(&alone), blamed(&alone)),
        ((FileCause::OneForAll, shared_out), vec![(FileIo, vec![1])])
    );
    assert_eq!((&alone.findings[0].place, entry(&alone, AccountKind::FileIo)), (&Some(given("dump")), 640));
    assert!(
        alone.findings[0].worst.is_some() && alone.ranks[1].resources.files.written_bytes == Some(800 * MB)
    );
}

#[test]
fn where_all_ranks_write_no_rank_is_blamed() {
    for (stack, expected) in [(&WRITE[..], FileCause::Volume), (&PRINT, FileCause::Encoding)] {
        let report = writing(Running, stack, [40; 4], 400 * MB, 1000);
        assert_eq!((cause(&report), blamed(&report)), ((expected, 320), vec![(FileIo, vec![])]));
    }
    assert_eq!(writing(Running, &PRINT, [4; 4], MB, 100).verdict, Verdict::Healthy);
}

#[test]
fn formatting_and_time_in_the_kernel_count_only_if_data_moves() {
    for (state, stack) in [(Running, &PRINT[..]), (Kernel, &[])] {
        let [quiet, busy] = [200, 400 * MB].map(|bytes| writing(state, stack, [40; 4], bytes, 10));
        assert_eq!(
            [quiet, busy].map(|report| entry(&report, AccountKind::FileIo)),
            [0, 4 * 320],
            "{state:?}"
        );
    }
}

#[test]
fn formatting_counts_on_every_rank_though_one_writes_it_all_and_page_faults_take_their_part_of_the_kernel() {
    let with = |state, stack: &[&str], writers: usize, page_faults| {
        let written = |rank| if rank < writers { [40 * MB, 88_000] } else { [0; 2] };
        let report = counted(program(state, stack, [40; 4]), page_faults, written);
        entry(&report, AccountKind::FileIo)
    };
    assert_eq!(with(Running, &PRINT, 1, None), 4 * 320);
    // Those writes usually cost as much as 100,000 faults.
    assert_eq!(with(Kernel, &[], 4, Some(300_000)), 320);
}

#[test]
fn without_lines_the_outermost_function_that_only_writes_is_named() {
    let stack = ["deflate@/lib/libz.so.1", "Stream::put", "Field::write", "Time::write", "main"];
    let report = writing(Running, &stack, [40; 4], 40 * MB, 100);
    assert_eq!(report.findings[0].path, ["main", "Time::write"]);
    assert!(
        matches!(&report.findings[0].evidence, Evidence::FileIo(it) if it.library.as_deref() == Some("libz"))
    );
}
