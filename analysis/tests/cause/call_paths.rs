//! The same work is recognised whichever calls surround it, and is named by the user's own function.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{CallPath, Report, Workload};
use rankscope_trace::{Role, State};

use crate::program::Program;
use crate::{between, blamed, delay, given, place, report, savings};

/// Every rank relaxes for 20 in each step, and rank 2 then does something more.
fn with_extra(range: bool, extra: impl Fn(&mut Program)) -> Report {
    let mut program = Program::new(4, 1);
    for _ in 0..10 {
        let start = program.now[0];
        (0..4).for_each(|rank| {
            program.spend(rank, State::Running, &["burn util.c:3", "relax app.c:20", "main"], 20)
        });
        extra(&mut program);
        program.allreduce(7);
        (0..4).filter(|_| range).for_each(|rank| program.range(rank, "step", start));
    }
    report(program.sketch())
}

fn spending(state: State, stack: &[&str]) -> Report {
    with_extra(false, |program| program.spend(2, state, stack, 15))
}

fn path(report: &Report) -> &CallPath {
    delay(report).sampled.as_ref().unwrap().path.as_ref().unwrap()
}

#[test]
fn samples_name_the_function_or_the_way_of_being_off_the_cpu() {
    let report =
        spending(State::Running, &["sin@/lib/libm.so.6", "burn util.c:3", "remesh mesh.c:41", "main"]);
    assert_eq!((place(&report), report.findings[0].state), (given("remesh"), Some(State::Running)));
    assert_eq!(
        (&report.findings[0].path, path(&report).line.as_deref()),
        (&vec!["main".to_owned(), "remesh".into()], Some("mesh.c:41"))
    );
    assert_eq!(&report.causes[0].functions[0].function, "burn");
    assert_eq!(place(&spending(State::Running, &["burn util.c:3", "relax app.c:20", "main"])), given("burn"));

    for state in [State::Asleep, State::Io] {
        let report = spending(state, &[]);
        assert_eq!(place(&report), between(("MPI_Allreduce", 7), ("MPI_Allreduce", 7)));
        assert_eq!(report.findings[0].state, Some(state));
        assert_eq!(
            place(&spending(state, &["nanosleep@/lib/libc.so.6", "load io.c:9", "main"])),
            given("load")
        );
    }
}

#[test]
fn the_users_function_leads_and_the_library_that_it_calls_follows() {
    let report = spending(
        State::Running,
        &["kernel@/lib/libblas.so", "dgemm_@/lib/libblas.so", "solve lu.c:8", "main"],
    );
    assert_eq!((place(&report), path(&report).callee.as_deref()), (given("solve"), Some("dgemm_")));
}

#[test]
fn a_function_that_only_passes_calls_on_from_many_callers_is_not_the_answer() {
    let spending = |callees: [&[&str]; 4]| {
        let phases = [("diffuse", 4), ("diffuse", 3), ("project", 4), ("adapt", 4)];
        place(&with_extra(false, |program| {
            for (callees, (phase, ms)) in callees.iter().zip(phases) {
                program.spend(2, State::Running, &[callees, &[phase, "main"][..]].concat(), ms);
            }
        }))
    };
    assert_eq!(spending([&["a", "walk"], &["b", "walk"], &["c", "walk"], &["d", "walk"]]), given("diffuse"));
    assert_eq!(spending([&["dgemm"]; 4]), given("dgemm"));
}

#[test]
fn a_range_is_named_if_it_says_it_better_than_a_function() {
    let remesh = |program: &mut Program| program.spend(2, State::Running, &["remesh", "main"], 15);
    assert_eq!(place(&with_extra(true, remesh)), given("remesh"));
    let in_a_range = |program: &mut Program| {
        let start = program.now[2];
        remesh(program);
        program.range(2, "adapt", start);
    };
    let report = with_extra(true, in_a_range);
    assert_eq!((place(&report), savings(&report)), (given("adapt"), (113, 150)));
}

/// Each rank has some pieces of work, and talks only to itself within each.
fn pieces(counts: [usize; 2]) -> Program {
    let mut program = Program::new(2, 0);
    for _ in 0..6 {
        for rank in (0..2).flat_map(|rank| std::iter::repeat_n(rank, counts[rank])) {
            for line in [1, 2] {
                program.spend(rank, State::Running, &["bands app.c:30", "main"], 25);
                program.collective(Role::AllToAll, &[rank], 0, line);
            }
        }
        program.allreduce(3);
    }
    program
}

#[test]
fn work_that_one_rank_does_more_often_is_evened_out_whole() {
    let report = report(pieces([3, 1]).sketch());
    assert_eq!((blamed(&report), place(&report)), (vec![(Straggler, vec![0])], given("bands")));
    assert_eq!(savings(&report).0, pieces([3, 1]).length() - pieces([2, 2]).length());
    assert!(
        matches!(delay(&report).workload, Workload::MoreOften(ratio) if ratio > 2.0),
        "{:?}",
        delay(&report)
    );
}

#[test]
fn only_the_difference_counts_where_ranks_do_their_work_on_either_side_of_a_call() {
    let with = |first: i64, second: i64| {
        let mut program = Program::new(2, 0);
        for _ in 0..10 {
            program.work(0, first);
            (0..2).for_each(|rank| program.collective(Role::AllToAll, &[rank], 0, 1));
            program.work(1, second);
            program.allreduce(2);
        }
        report(program.sketch())
    };
    assert_eq!(blamed(&with(30, 30)), []);
    assert_eq!((blamed(&with(50, 10)), savings(&with(50, 10))), (vec![(Straggler, vec![0])], (200, 400)));
}

#[test]
fn a_rank_is_known_to_have_more_to_do_only_beside_another_on_its_node() {
    let mut program = Program::new(2, 1);
    for _ in 0..10 {
        program.all_work(|rank| [20, 60][rank]);
        program.allreduce(1);
    }
    let apart = program.sketch_as(&[0, 1], |run, rank| run.on_node(&format!("n{rank}"), 0, 0));
    assert_eq!(
        [program.sketch(), apart].map(|run| delay(&report(run)).workload),
        [Workload::More, Workload::Unknown]
    );
}
