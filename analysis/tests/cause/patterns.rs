//! Each pattern, planted. Savings are compared with the program run again without the fault.

use rankscope_analysis::FindingKind::*;
use rankscope_analysis::{AccountKind, Evidence, Report, Verdict};
use rankscope_trace::sketch::MS;
use rankscope_trace::{Role, State};

use crate::program::Program;
use crate::{between, blamed, entry, place, report, savings};

/// Work by step and rank, then an all-reduce.
fn lockstep(ranks: usize, steps: usize, work: impl Fn(usize, usize) -> i64) -> Program {
    let mut program = Program::new(ranks, 1);
    program.allreduce(2);
    for step in 0..steps {
        program.all_work(|rank| work(step, rank));
        program.allreduce(2);
    }
    program
}

fn on_nodes(program: &Program, ranks_per_node: usize) -> Report {
    report(program.sketch_as(&program.everybody(), |run, rank| {
        run.on_node(&format!("n{}", rank / ranks_per_node), 0, 0)
    }))
}

/// Scatter that is the same in every run of a test.
fn noise(step: usize, rank: usize, below: u64) -> i64 {
    let mixed = ((step * 64 + rank + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33).rem_euclid(below) as i64
}

fn link_ends(report: &Report) -> Vec<String> {
    let Evidence::SlowLink(link) = &report.findings[0].evidence else { panic!("{:?}", report.findings) };
    link.nodes.clone()
}

#[test]
fn a_steady_straggler() {
    let report = report(lockstep(4, 10, |_, rank| if rank == 2 { 50 } else { 10 }).sketch());
    assert_eq!((blamed(&report), savings(&report)), (vec![(Straggler, vec![2])], (300, 400)));
    assert_eq!(place(&report), between(("MPI_Allreduce", 2), ("MPI_Allreduce", 2)));
    let (finding, worst) = (&report.findings[0], report.findings[0].worst.as_ref().unwrap());
    assert_eq!((finding.late_ns, worst.rank, worst.end_ns - worst.start_ns), (Some(40 * MS), 2, 40 * MS));
    assert_eq!((&worst.waiting[..], finding.below_clock_bound), (&[0, 1, 3][..], false));
}

#[test]
fn a_straggler_in_every_fifth_step_saves_all_of_its_delay() {
    let report =
        report(lockstep(4, 50, |step, rank| if (step % 5, rank) == (3, 1) { 50 } else { 10 }).sketch());
    assert_eq!((blamed(&report), savings(&report)), (vec![(Straggler, vec![1])], (300, 400)));
}

#[test]
fn two_stragglers_in_different_phases_are_two_findings_though_the_totals_are_close() {
    let mut program = Program::new(2, 1);
    for _ in 0..10 {
        program.all_work(|rank| [50, 10][rank]);
        program.allreduce(1);
        program.all_work(|rank| [10, 48][rank]);
        program.allreduce(2);
    }
    assert_eq!(blamed(&report(program.sketch())), [(Straggler, vec![0]), (Straggler, vec![1])]);
}

#[test]
fn a_delay_spreads_through_a_halo_exchange_and_only_its_source_is_blamed() {
    let with = |delay: i64| {
        let mut program = Program::new(8, 1);
        for step in 0..20 {
            program.all_work(|rank| 40 + noise(step, rank, 3) + if rank == 5 { delay } else { 0 });
            program.halo(10);
        }
        program
    };
    let (report, real) = (report(with(30).sketch()), with(30).length() - with(0).length());
    assert_eq!(blamed(&report), [(Straggler, vec![5])]);
    assert!((savings(&report).1 - real).abs() < real / 20, "{:?} {real}", savings(&report));
    assert_eq!(blamed(&crate::report(with(0).sketch())), []);
}

#[test]
fn any_stage_of_a_pipeline_can_be_blamed_and_filling_it_is_no_fault() {
    let with = |slow: usize| {
        let mut program = Program::new(4, 1);
        for _ in 0..20 {
            for rank in 0..4 {
                program.work(rank, if rank == slow { 30 } else { 10 });
                (rank < 3).then(|| program.message(rank, rank + 1, 5));
            }
        }
        program
    };
    for slow in 0..4 {
        let (report, real) = (report(with(slow).sketch()), with(slow).length() - with(9).length());
        assert_eq!(blamed(&report)[0], (Straggler, vec![slow as u32]));
        assert!(report.findings[1..].iter().all(|it| it.ranks.is_empty()), "{:?}", report.findings);
        assert!((savings(&report).1 - real).abs() <= real / 10, "{slow}: {:?} {real}", savings(&report));
    }
    assert_eq!(blamed(&report(with(9).sketch())), [(Pipeline, vec![])]);
}

#[test]
fn an_uneven_decomposition() {
    let report = on_nodes(&lockstep(8, 10, |_, rank| [40, 44, 44, 40, 4, 4, 4, 4][rank]), 2);
    assert_eq!(blamed(&report), [(Imbalance, vec![0, 1, 2, 3])]);
    // The mean is 23, and the clocks are only known to a millisecond.
    assert!((savings(&report).0 - 210).abs() <= 10, "{:?}", savings(&report));
}

#[test]
fn a_node_is_slow_if_everything_is_slower_on_it() {
    let with = |second_phase: i64| {
        let mut program = Program::new(8, 1);
        for _ in 0..10 {
            program.all_work(|rank| if rank / 2 == 2 { 60 } else { 30 });
            program.allreduce(1);
            program.all_work(|rank| if rank / 2 == 2 { second_phase } else { 20 });
            program.allreduce(2);
        }
        on_nodes(&program, 2)
    };
    let report = with(40);
    assert_eq!(
        (blamed(&report), &report.findings[0].nodes[..]),
        (vec![(SlowNode, vec![4, 5])], &["n2".to_string()][..])
    );
    assert_eq!(blamed(&with(20)), [(Straggler, vec![4, 5])]);
}

#[test]
fn lateness_that_moves_is_jitter_though_the_load_balance_is_perfect() {
    let report = report(lockstep(4, 20, |step, rank| if step % 4 == rank { 50 } else { 10 }).sketch());
    assert_eq!((blamed(&report), savings(&report)), (vec![(Jitter, vec![0, 1, 2, 3])], (600, 800)));
    assert_eq!(report.efficiency.load_balance, Some(1.0));
    for ranks in [2, 4, 16] {
        let at_random =
            lockstep(
                ranks,
                40,
                |step, rank| if noise(step, 0, ranks as u64) == rank as i64 { 50 } else { 10 },
            );
        assert_eq!(crate::report(at_random.sketch()).findings[0].kind, Jitter, "{ranks}");
    }
}

#[test]
fn jitter_stays_jitter_when_the_ranks_that_had_a_turn_more_are_also_last_to_finish() {
    let mut program = lockstep(4, 19, |step, rank| if (step + 1) % 4 == rank { 50 } else { 10 });
    program.all_work(|rank| if rank == 0 { 1 } else { 2 });
    program.allreduce(3);
    assert_eq!(blamed(&report(program.sketch())), [(Jitter, vec![0, 1, 2, 3])]);
}

#[test]
fn jitter_is_found_among_more_instances_than_are_kept_apart() {
    let report = report(lockstep(2, 20_000, |step, rank| if step % 2 == rank { 6 } else { 2 }).sketch());
    assert_eq!(blamed(&report), [(Jitter, vec![0, 1])]);
    assert!((savings(&report).0 - 40_000).abs() < 10, "{:?}", savings(&report));
}

#[test]
fn one_hiccup_is_no_finding_and_one_long_stall_is() {
    let with = |stall| {
        report(lockstep(4, 30, |step, rank| if (step, rank) == (17, 3) { stall } else { 20 }).sketch())
    };
    assert_eq!(blamed(&with(80)), []);
    assert_eq!((blamed(&with(420)), savings(&with(420))), (vec![(Straggler, vec![3])], (300, 400)));
}

#[test]
fn imbalance_that_grows() {
    let report =
        report(lockstep(4, 30, |step, rank| 20 + if rank == 1 { 2 * step as i64 } else { 0 }).sketch());
    assert_eq!((blamed(&report), savings(&report).1), (vec![(GrowingImbalance, vec![1])], 29 * 30));
}

#[test]
fn a_serial_section() {
    let mut program = Program::new(4, 1);
    for _ in 0..10 {
        program.all_work(|_| 30);
        program.collective(Role::AllToOne, &program.everybody(), 0, 1);
        program.work(0, 20);
        program.collective(Role::OneToAll, &program.everybody(), 0, 2);
    }
    let report = report(program.sketch());
    assert_eq!((blamed(&report), savings(&report)), (vec![(Serial, vec![0])], (150, 200)));
    assert_eq!(place(&report), between(("MPI_Reduce", 1), ("MPI_Bcast", 2)));
}

/// In each round rank 0 prepares, sends every worker a task, and collects the results.
fn rounds(master_ms: i64, task_ms: impl Fn(usize) -> i64) -> Report {
    let mut program = Program::new(4, 1);
    for _ in 0..12 {
        program.work(0, master_ms);
        (1..4).for_each(|worker| program.message(0, worker, 1));
        (1..4).for_each(|worker| program.work(worker, task_ms(worker)));
        (1..4).for_each(|worker| program.message(worker, 0, 3));
    }
    report(program.sketch())
}

#[test]
fn a_master_that_waits_for_its_workers_is_no_fault_but_a_slow_one_of_either_is() {
    assert_eq!(blamed(&rounds(0, |_| 30)), []);
    assert_eq!(blamed(&rounds(0, |worker| if worker == 2 { 60 } else { 30 })), [(Straggler, vec![2])]);
    assert_eq!(blamed(&rounds(20, |_| 30)), [(Serial, vec![0])]);

    let mut gathering = Program::new(4, 1);
    for _ in 0..12 {
        gathering.collective(Role::OneToAll, &gathering.everybody(), 0, 1);
        gathering.all_work(|rank| if rank == 0 { 0 } else { 30 });
        gathering.collective(Role::AllToOne, &gathering.everybody(), 0, 2);
    }
    assert_eq!(blamed(&report(gathering.sketch())), []);
}

#[test]
fn a_slow_worker_is_found_although_it_is_given_fewer_tasks() {
    let with = |slow_ms: i64| {
        let mut program = Program::new(4, 0);
        let start = |program: &mut Program, worker: usize, task: usize| {
            program.message(0, worker, 1);
            program.work(worker, noise(task, 0, 20) + if worker == 3 { slow_ms } else { 20 });
        };
        (1..4).for_each(|worker| start(&mut program, worker, worker));
        for task in 4..200 {
            let free = (1..4).min_by_key(|&worker| program.now[worker]).unwrap();
            program.message(free, 0, 3);
            start(&mut program, free, task);
        }
        program
    };
    let (report, real) = (report(with(80).sketch()), with(80).length() - with(20).length());
    assert_eq!(blamed(&report), [(Straggler, vec![3])]);
    assert!((savings(&report).1 - real).abs() <= real * 15 / 100, "{:?} {real}", savings(&report));
    assert_eq!(blamed(&crate::report(with(20).sketch())), []);
}

#[test]
fn a_slow_link() {
    // A token goes round four nodes, with a reply and a second message at each hop.
    let with = |slow: i64| {
        let mut program = Program::new(4, 1);
        for rank in (0..10).flat_map(|_| 0..4) {
            let next = (rank + 1) % 4;
            program.latency = if rank == 2 { slow } else { 1 };
            [(rank, next), (next, rank), (rank, next)]
                .into_iter()
                .for_each(|(from, to)| program.message(from, to, 1));
        }
        on_nodes(&program, 1)
    };
    let report = with(11);
    assert_eq!(
        (blamed(&report), link_ends(&report)),
        (vec![(SlowLink, vec![2, 3])], ["n2", "n3"].map(String::from).into())
    );
    assert!((savings(&report).0 - 300).abs() <= 15, "{:?}", savings(&report));
    assert_eq!(blamed(&with(1)), []);
}

#[test]
fn a_node_that_sends_slowly_is_named_alone_though_another_pair_is_a_little_slow() {
    let mut program = Program::new(4, 1);
    for rank in (0..10).flat_map(|_| 0..4) {
        for (from, to) in [(rank, (rank + 1) % 4), ((rank + 1) % 4, rank)] {
            program.latency = match (from, to) {
                (2, 1) => 100,
                (2, 3) => 200,
                (0, 1) => 5,
                _ => 1,
            };
            program.message(from, to, 1);
        }
    }
    assert_eq!(link_ends(&on_nodes(&program, 1)), ["n2"]);
}

#[test]
fn a_slow_link_that_work_partly_hides() {
    let mut program = Program::new(4, 1);
    for rank in (0..10).flat_map(|_| 0..4) {
        program.latency = if rank == 2 { 21 } else { 1 };
        program.exchange(&[(rank, (rank + 1) % 4)], 1, 2);
        program.latency = 1;
        program.allreduce(4);
    }
    let report = on_nodes(&program, 1);
    assert_eq!(
        (blamed(&report), link_ends(&report)),
        (vec![(SlowLink, vec![2, 3])], ["n2", "n3"].map(String::from).into())
    );
}

#[test]
fn a_delay_smaller_than_the_clock_bound_is_flagged() {
    let mut program = Program::new(2, 40);
    for _ in 0..10 {
        program.all_work(|rank| [10, 30][rank]);
        program.allreduce(2);
    }
    let finding = &on_nodes(&program, 1).findings[0];
    assert!(finding.below_clock_bound, "{finding:?}");
}

#[test]
fn a_killed_run_still_names_its_straggler() {
    let program = lockstep(3, 10, |_, rank| if rank == 1 { 50 } else { 10 });
    let killed = |run: rankscope_trace::sketch::Sketch, _| {
        run.change(|process| process.ending = rankscope_trace::Ending::Killed)
    };
    assert_eq!(blamed(&report(program.sketch_as(&[0, 1, 2], killed))), [(Straggler, vec![1])]);
}

#[test]
fn two_ranks_that_hide_each_other_share_what_fixing_both_saves() {
    let mut program = Program::new(4, 0);
    for _ in 0..20 {
        program.all_work(|rank| if rank == 1 { 40 } else { 10 });
        program.collective(Role::OneToAll, &program.everybody(), 0, 1);
        program.all_work(|rank| if rank == 3 { 40 } else { 10 });
        program.allreduce(2);
    }
    let report = report(program.sketch());
    let mut found = blamed(&report);
    found.sort_by_key(|it| it.1.clone());
    assert_eq!(found, [(Straggler, vec![1]), (Straggler, vec![3])]);
    // Steps of 50 would take the mean, 35.
    assert!((report.findings.iter().map(|it| it.saving_ns / MS).sum::<i64>() - 300).abs() <= 15);
}

#[test]
fn serial_work_before_a_send_is_not_taken_for_the_receivers_own() {
    let mut program = Program::new(2, 0);
    for _ in 0..20 {
        program.all_work(|_| 10);
        program.allreduce(1);
        program.work(0, 40);
        program.message(0, 1, 2);
    }
    let report = report(program.sketch());
    assert_eq!((blamed(&report), savings(&report)), (vec![(Serial, vec![0])], (400, 800)));
}

#[test]
fn a_worker_that_is_dealt_more_tasks_is_a_straggler() {
    let mut program = Program::new(4, 0);
    for round in 0..60 {
        let workers = || (1..4).filter(move |&worker| worker == 3 || round < 20);
        workers().for_each(|worker| program.message(0, worker, 1));
        workers().for_each(|worker| program.work(worker, 10));
        workers().for_each(|worker| program.message(worker, 0, 3));
    }
    assert_eq!(blamed(&report(program.sketch())), [(Straggler, vec![3])]);
}

#[test]
fn an_even_wavefront_loses_its_filling_and_draining_and_no_rank_is_blamed() {
    let mut program = Program::new(4, 0);
    for _ in 0..10 {
        for rank in (0..3).flat_map(|_| 0..4) {
            program.work(rank, 10);
            (rank < 3).then(|| program.message(rank, rank + 1, 5));
        }
        program.allreduce(9);
    }
    let report = report(program.sketch());
    assert_eq!((blamed(&report), savings(&report).0), (vec![(Pipeline, vec![])], 300));
    assert_eq!([AccountKind::ByDesign, AccountKind::Waiting].map(|kind| entry(&report, kind)), [1200, 0]);
}

#[test]
fn ranks_that_take_turns_by_a_token_or_by_barriers() {
    let with = |pass_on: fn(&mut Program, usize)| {
        let mut program = Program::new(4, 0);
        for _ in 0..10 {
            program.all_work(|_| 20);
            program.allreduce(1);
            for rank in 0..4 {
                program.work(rank, 10);
                pass_on(&mut program, rank);
            }
            program.allreduce(2);
        }
        report(program.sketch())
    };
    let by_token = with(|program, rank| _ = (rank < 3).then(|| program.message(rank, rank + 1, 5)));
    for report in [by_token, with(|program, _| program.allreduce(5))] {
        assert_eq!((blamed(&report), savings(&report).0), (vec![(Turns, vec![0, 1, 2, 3])], 300));
    }
}

#[test]
fn a_long_task_costs_time_only_if_it_is_handed_out_late() {
    let with = |long: usize| {
        let mut program = Program::new(4, 0);
        for task in 0..31 {
            let free =
                if task < 3 { task + 1 } else { (1..4).min_by_key(|&worker| program.now[worker]).unwrap() };
            (task >= 3).then(|| program.message(free, 0, 3));
            program.message(0, free, 1);
            program.work(free, if task == long { 300 } else { 20 });
        }
        let mut workers = [1, 2, 3];
        workers.sort_by_key(|&worker| program.now[worker]);
        workers.into_iter().for_each(|worker| program.message(worker, 0, 3));
        program
    };
    let (last, first) = (report(with(30).sketch()), report(with(0).sketch()));
    assert_eq!(
        (blamed(&last), savings(&last).0),
        (vec![(LongTask, vec![1])], with(30).length() - with(0).length())
    );
    assert_eq!((&first.verdict, entry(&first, AccountKind::ByDesign)), (&Verdict::Healthy, 300));
}

#[test]
fn a_last_task_that_is_no_longer_than_a_hiccup_counts_if_samples_show_that_it_had_its_core() {
    let spent = |state: State| {
        let mut program = Program::new(3, 0);
        for task in 0..21 {
            let free = if program.now[1] <= program.now[2] { 1 } else { 2 };
            (task >= 2).then(|| program.message(free, 0, 3));
            program.message(0, free, 1);
            program.spend(free, State::Running, &["task", "main"], 5);
            (task == 20).then(|| program.spend(free, state, &["task", "main"], 95));
        }
        [2, 1].into_iter().for_each(|worker| program.message(worker, 0, 3));
        blamed(&report(program.sketch())).contains(&(LongTask, vec![1]))
    };
    assert_eq!([State::Running, State::Runnable].map(spent), [true, false]);
}

#[test]
fn a_long_task_that_comes_first_in_a_fixed_share_was_not_handed_out_late() {
    let mut program = Program::new(4, 0);
    (1..4).for_each(|worker| program.message(0, worker, 1));
    let mut results = Vec::new();
    for (task, worker) in (0..30).map(|task| (task, 1 + task % 3)) {
        program.work(worker, if task == 0 { 1000 } else { 100 });
        results.push(program.send(worker, 0, 3));
    }
    results.into_iter().for_each(|result| _ = program.receive(0, result, 4));
    let report = report(program.sketch());
    assert_eq!(blamed(&report), [(Straggler, vec![1])]);
}

#[test]
fn slight_scatter_on_all_ranks_is_no_finding() {
    let scattered = lockstep(4, 400, |step, rank| 40 + noise(step, rank, 6));
    assert_eq!(report(scattered.sketch()).verdict, Verdict::Healthy);
}

#[test]
fn a_rank_with_all_of_the_data_is_a_straggler_though_the_other_skips_its_calls() {
    let mut program = Program::new(2, 0);
    for _ in 0..12 {
        program.all_work(|rank| if rank == 0 { 100 } else { 1 });
        program.message(0, 1, 1);
        program.allreduce(5);
    }
    assert_eq!(blamed(&report(program.sketch())), [(Straggler, vec![0])]);
}

#[test]
fn an_excess_that_rises_and_levels_off_is_growing() {
    let with = |extra: fn(i64) -> i64| {
        let mut program = Program::new(4, 0);
        for step in 0..32 {
            program.all_work(|rank| 20 + if rank == 1 { extra(step) } else { 0 });
            program.allreduce(1);
        }
        blamed(&report(program.sketch()))
    };
    assert_eq!(with(|step| 3 * step.min(16)), [(GrowingImbalance, vec![1])]);
    assert_eq!(with(|step| if step < 12 { 0 } else { 48 }), [(Straggler, vec![1])]);
}
