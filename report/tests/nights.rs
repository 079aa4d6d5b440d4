//! Made-up nights with a planted cause, through the database to each output.

use std::os::unix::fs::PermissionsExt;

use rankscope_analysis::{AccountKind, FindingKind};
use rankscope_history::statistics::Verdict;
use rankscope_history::*;
use rankscope_report::sweep::{self, explanation};
use rankscope_trace::sketch::{barrier, kernel, mpi};
use rankscope_trace::{Peer, Phase, Role, Timeline};

const MS: i64 = 1_000_000;

/// A run in which rank `r` is on `nodes[r]` and spends `relax[r]` in `relax`, 600 ms in `assemble`, and the rest
/// waiting for the slowest.
fn run(point: &str, repeat: u32, nodes: &[&str], relax: &[i64]) -> (Point, Run) {
    let longest = relax.iter().max().unwrap();
    let part = |kind, name: &str, time: &dyn Fn(i64) -> i64| {
        let by_rank: Vec<(u32, i64)> = (0..).zip(relax.iter().map(|&own| time(own) * MS)).collect();
        Part { kind, name: name.into(), calls: None, total_ns: by_rank.iter().map(|it| it.1).sum(), by_rank }
    };
    let rank = |(rank, (node, own)): (u32, (&&str, &i64))| RankSummary {
        rank,
        node: node.to_string(),
        useful_ns: Some((600 + own) * MS),
    };
    let wall_ns = Some((600 + longest + i64::from(repeat)) * MS);
    let mean = relax.iter().sum::<i64>() as f64 / relax.len() as f64;
    let summary = Summary {
        wall_ns,
        window_ns: Some((600 + longest) * MS),
        nodes: Vec::from_iter(std::collections::BTreeSet::from_iter(nodes.iter().map(|it| it.to_string()))),
        efficiency: Efficiencies {
            load_balance: Some((600.0 + mean) / (600 + longest) as f64),
            communication: Some(1.0),
            ..Default::default()
        },
        ranks: (0..).zip(nodes.iter().zip(relax)).map(rank).collect(),
        parts: vec![
            part(PartKind::Function, "relax", &|own| own),
            part(PartKind::Function, "assemble", &|_| 600),
            part(PartKind::Mpi, "MPI_Allreduce", &|own| longest - own + 10),
        ],
        ..Default::default()
    };
    (Point(vec![("p".into(), point.into())]), Run { repeat, summary, ..Default::default() })
}

/// The verdict on the last of the nights. Night 7 has the commit `7777777`.
fn last_of(nights: u32, criteria: Criteria, runs: impl Fn(u32) -> Vec<(Point, Run)>) -> Assessment {
    let dir = tempfile::tempdir().unwrap();
    let add = |history: &History, number: u32| {
        let commit = Some(Commit { id: number.to_string().repeat(40), dirty: false });
        let started = format!("2026-03-{number:02}T01:00:00+00:00");
        let night = Night { sweep: "s".into(), number, started, commit, criteria: criteria.clone() };
        Assessment::add(history, &night, runs(number).into_iter().map(Ok), explanation).unwrap()
    };
    History::update(dir.path(), |history| Ok((1..=nights).map(|number| add(history, number)).last().unwrap()))
        .unwrap()
}

/// The sentence on night 8 for one point of four ranks, two to a node.
fn sentence(relax: impl Fn(u32) -> [i64; 4], change: impl Fn(u32, &mut Run)) -> String {
    let night = |night| {
        let mut runs: Vec<_> =
            (1..=5).map(|repeat| run("a", repeat, &["n1", "n1", "n2", "n2"], &relax(night))).collect();
        runs.iter_mut().for_each(|(_, run)| change(night, run));
        runs
    };
    explanation(&last_of(8, Criteria::default(), night).points[0]).unwrap_or_default()
}

#[test]
fn peak_memory_regresses_by_itself_and_small_changes_in_it_do_not() {
    let with = |before: i64, after: i64| {
        let peak = |night, run: &mut Run| {
            run.summary.inside.peak_memory_bytes = Some(if night >= 7 { after } else { before } << 20)
        };
        sentence(|_| [400; 4], peak)
    };
    let grown = with(400, 600);
    assert!(
        grown.starts_with("peak memory 50% higher since 7777777")
            && grown.ends_with("600 MiB against 400 MiB"),
        "{grown}"
    );
    assert_eq!([with(400, 400), with(1000, 1080), with(30, 50)], ["", "", ""]);
}

#[test]
fn the_work_that_grew_is_named_and_not_the_waiting() {
    let from_night_7 = |slow: [i64; 4]| move |night| if night >= 7 { slow } else { [400; 4] };
    assert_eq!(
        sentence(from_night_7([524; 4]), |_, _| ()),
        "12% slower since 7777777: `relax` +31% on all ranks"
    );
    assert_eq!(
        sentence(from_night_7([400, 600, 400, 400]), |_, _| ()),
        "20% slower since 7777777: `relax` +50% on rank 1"
    );
    assert_eq!(
        sentence(from_night_7([200; 4]), |_, _| ()),
        "20% faster since 7777777: `relax` -50% on all ranks"
    );
    let new_driver =
        |night, run: &mut Run| run.summary.driver = Some(if night >= 7 { "580" } else { "570" }.into());
    assert_eq!(
        sentence(from_night_7([400, 400, 600, 600]), new_driver),
        "20% slower since 7777777: `relax` +50% on ranks 2-3 (node n2); the GPU driver changed from 570 to 580"
    );
    assert!(
        sentence(|night| [if night >= 7 { 2000 } else { 1 }; 4], |_, _| ())
            .ends_with("`relax` x2000 on all ranks")
    );
    // Functions that were not sampled before have not grown from nothing.
    let sampled_late =
        |night, run: &mut Run| run.summary.parts.retain(|it| night >= 7 || it.kind == PartKind::Mpi);
    assert_eq!(
        sentence(from_night_7([400, 600, 400, 400]), sampled_late),
        "20% slower since 7777777: time outside communication +20% on rank 1"
    );
}

#[test]
fn a_second_regression_does_not_hide_behind_the_first() {
    let twice =
        |night| if night == 8 { [800, 800, 800, 1080] } else { [if night >= 6 { 800 } else { 400 }; 4] };
    let text = sentence(twice, |_, _| ());
    assert!(text.starts_with("68% slower since 6666666"), "{text}");
    assert!(text.ends_with("the latest step is +20% since 8888888: `relax` +35% on rank 3"), "{text}");
}

/// The last of these nights of one rank, each with its time in `relax`.
fn after(relax: &[i64], change: impl Fn(u32, &mut Run)) -> Assessment {
    last_of(relax.len() as u32, Criteria::default(), |night| {
        let mut runs =
            Vec::from_iter((1..=5).map(|repeat| run("a", repeat, &["n1"], &[relax[night as usize - 1]])));
        runs.iter_mut().for_each(|(_, run)| change(night, run));
        runs
    })
}

/// The verdict, and the nights on either side of the change.
fn dated(assessment: &Assessment) -> (Verdict, Option<(u32, u32)>) {
    let point = &assessment.points[0];
    (point.verdict, point.since.as_ref().map(|since| (since.previous_night, since.night)))
}

#[test]
fn the_commit_is_that_of_the_present_regression() {
    for back in [400, 412] {
        let last = after(&[&[400; 4][..], &[700; 3], &[back; 4], &[700]].concat(), |_, _| ());
        assert_eq!(dated(&last), (Verdict::Regressed, Some((11, 12))));
        assert_eq!(explanation(&last.points[0]).unwrap(), "30% slower since 1212121: `relax` +75% on rank 0");
    }
}

#[test]
fn disturbed_runs_are_not_judged_and_not_learnt_from() {
    let paused = Disturbance::Paused { paused_ns: 600 * MS };
    let disturb = |nights: &'static [u32], repeats: u32| {
        move |night, run: &mut Run| {
            run.disturbance = (nights.contains(&night) && run.repeat <= repeats).then_some(paused)
        }
    };
    let spoilt = after(&[400, 400, 1000], disturb(&[3], 5));
    assert_eq!((dated(&spoilt), spoilt.disturbed_runs()), ((Verdict::Inconclusive, None), 5));
    assert_eq!(
        explanation(&spoilt.points[0]).unwrap(),
        "the machine disturbed every run, so tonight is not judged (the job was paused for 600 ms)"
    );
    assert_eq!(dated(&after(&[1000, 400], disturb(&[1], 5))), (Verdict::Baseline, None));
    let later = [400, 400, 1000, 700, 700];
    assert_eq!(dated(&after(&later, disturb(&[3, 4], 5))), (Verdict::Regressed, Some((2, 5))));
    assert_eq!(dated(&after(&later[..4], disturb(&[3, 4], 2))).0, Verdict::Regressed);

    // Where nothing recorded it, that night's commit stays among the suspects.
    let unrecorded = after(&later[..4], |_, _| ());
    assert_eq!(dated(&unrecorded), (Verdict::Regressed, Some((2, 4))));
    assert_eq!(
        unrecorded.points[0].difference.as_ref().unwrap().circumstances,
        [Circumstance::SpikeBefore(3)]
    );
}

#[test]
fn a_lack_of_cores_disturbs_only_if_it_is_unusual_costly_and_not_the_jobs_own_doing() {
    let is_disturbed = |lack,
                        busy_threads,
                        lost_ms: i64,
                        finding: Option<(FindingKind, i64)>,
                        usual: Option<f64>| {
        let findings = finding.map(|(kind, ms)| Loss { kind, ranks: vec![1], saving_ns: ms * MS });
        let entries = vec![(AccountKind::NoCore, lost_ms * MS)];
        let run = Summary {
            wall_ns: Some(1000 * MS),
            account: Some(RunAccount { entries, findings: Vec::from_iter(findings), ..Default::default() }),
            load: Some(Load { lack, busy_threads }),
            ..Default::default()
        };
        Disturbance::of(&run, usual.map(|lack| Load { lack, busy_threads: 4 }), 0.02).is_some()
    };
    assert!(is_disturbed(0.5, 4, 250, None, Some(0.02)));
    assert!(is_disturbed(0.5, 4, 1, Some((FindingKind::NoCore, 400)), Some(0.02)));
    assert!(is_disturbed(0.75, 4, 750, None, Some(0.5)));
    assert!(!is_disturbed(0.55, 4, 550, None, Some(0.5)) && !is_disturbed(0.5, 4, 500, None, None));
    assert!(!is_disturbed(0.5, 4, 10, None, Some(0.02)));
    assert!(!is_disturbed(0.5, 8, 500, None, Some(0.02)));
    assert!(!is_disturbed(0.5, 4, 500, Some((FindingKind::SharedCores, 400)), Some(0.02)));
}

#[test]
fn a_lack_of_cores_that_lasts_becomes_usual() {
    let dir = tempfile::tempdir().unwrap();
    let usual = History::update(dir.path(), |history| {
        let add = |(number, lack)| {
            let (point, mut run) = run("a", 1, &["n1"], &[400]);
            run.summary.load = Some(Load { lack, busy_threads: 1 });
            let night = Night { number, ..Night::default() };
            Assessment::add(history, &night, [Ok((point.clone(), run))].into_iter(), explanation).unwrap();
            assert_eq!(history.usual_load("", &point, "edited").unwrap(), None);
            history.usual_load("", &point, "").unwrap().unwrap().lack
        };
        Ok(Vec::from_iter((1..).zip([0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.5]).map(add)))
    });
    assert_eq!(usual.unwrap(), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5]);
}

/// Ten rounds in which rank 1 writes for `write` ms, and both then take `transfer` ms over `meeting`.
fn rounds(meeting: &str, write: i64, transfer: i64) -> Summary {
    let rank = |own: i64| {
        let round = move |round: i64| {
            let (start, end) =
                (round * (20 + write + transfer) * MS, (round + 1) * (20 + write + transfer) * MS);
            let written = start + (10 + own) * MS;
            let meet =
                mpi(meeting, written + 10 * MS, end).with(Role::AllToAll, Phase::Whole, Peer::Nobody, 0);
            [mpi("MPI_File_write_at", start + 10 * MS, written), meet]
        };
        (0..10).flat_map(round)
    };
    let timeline = Timeline::sketch().rank(0, rank(1)).rank(1, rank(write)).build().unwrap();
    Summary::of(&timeline, &rankscope_analysis::analyse(&timeline, None).unwrap()).unwrap()
}

#[test]
fn a_call_that_communicates_is_named_only_for_its_transfer() {
    let cause = |before: Summary, after: Summary| {
        let without = |run: &Summary| [Summary { account: None, ..run.clone() }];
        let old = Difference::between(&without(&before), &without(&after), true).cause.map(|part| part.name);
        let new = Difference::between(&[before], &[after], true);
        assert_eq!(new.cause.as_ref().map(|part| &part.name), old.as_ref());
        (old, new.late_ranks)
    };
    for meeting in ["MPI_Barrier", "MPI_Allreduce"] {
        let found = cause(rounds(meeting, 1, 1), rounds(meeting, 30, 1));
        assert_eq!(found, (Some("MPI_File_write_at".into()), vec![1]));
    }
    let slow_network = |meeting| cause(rounds(meeting, 1, 1), rounds(meeting, 1, 30)).0;
    assert_eq!(
        [slow_network("MPI_Allreduce"), slow_network("MPI_Barrier")],
        [Some("MPI_Allreduce".into()), None]
    );
}

/// Rank 1 works for so long in a function without a name, and lacks a core for so long. Rank 0 sleeps until it is done.
fn with_sleeper(work_ms: i64, no_core_ms: i64) -> Summary {
    let (work_ns, runnable_ns) = (work_ms * MS, no_core_ms * MS);
    let wall_ns = work_ns + runnable_ns;
    let function = |name: &str, rank, ns| Part {
        kind: PartKind::Function,
        name: name.into(),
        calls: None,
        total_ns: ns,
        by_rank: vec![(rank, ns)],
    };
    let cores = Some(CoreTime { on_cpu_ns: work_ns, runnable_ns });
    let late = RankAccount { useful_ns: Some(wall_ns), caused_ns: wall_ns, cores };
    let path = CallPath { function: "[libm2.so]".into(), callers: vec!["solve".into(), "multiply".into()] };
    let entries =
        [(AccountKind::Waiting, wall_ns), (AccountKind::Useful, work_ns), (AccountKind::NoCore, runnable_ns)];
    Summary {
        wall_ns: Some(wall_ns),
        ranks: Vec::from_iter((0..2).map(|rank| RankSummary { rank, ..Default::default() })),
        parts: vec![function("nap", 0, wall_ns), function("[libm2.so]", 1, work_ns)],
        account: Some(RunAccount {
            entries: entries.map(|(kind, ns)| (kind, ns / 2)).into(),
            ranks: [(0, RankAccount::default()), (1, late)].into(),
            paths: vec![(path, vec![(1, work_ns)])],
            ..Default::default()
        }),
        ..Default::default()
    }
}

#[test]
fn waiting_is_traced_to_what_the_late_rank_does() {
    let text = |before: Summary, after: Summary| {
        let night = |night| {
            let summary = if night == 6 { &after } else { &before };
            let run = |repeat| Run { repeat, summary: summary.clone(), ..Default::default() };
            Vec::from_iter((1..=3).map(|repeat| (Point::default(), run(repeat))))
        };
        explanation(&last_of(6, Criteria::default(), night).points[0]).unwrap()
    };
    assert_eq!(
        text(with_sleeper(400, 0), with_sleeper(800, 0)),
        "100% slower since 6666666: `multiply` +100% on rank 1, under `solve`; \
         in the account, useful +200 ms, waiting for rank 1 +200 ms"
    );
    assert!(
        text(with_sleeper(400, 10), with_sleeper(400, 400))
            .contains(": time without a core +3900% on rank 1")
    );
    // On a node that is always crowded, the work is the cause.
    assert!(text(with_sleeper(400, 800), with_sleeper(800, 1600)).contains(": `multiply` +100% on rank 1"));
}

#[test]
fn a_slow_node_is_named() {
    let night = |nodes: [&'static str; 5], points: u32| {
        last_of(6, Criteria::default(), move |night| {
            let of_point = |point: u32| {
                let relax = move |node| if night == 6 && node == "n3" { 700 } else { 400 };
                (1..)
                    .zip(nodes)
                    .map(move |(repeat, node)| run(&point.to_string(), repeat, &[node], &[relax(node)]))
            };
            (0..points).flat_map(of_point).collect()
        })
    };
    let most = night(["n3", "n1", "n3", "n2", "n3"], 1);
    let text = "30% slower since 6666666: only runs on node n3 are slow (3 of 3 there, 0 of 2 elsewhere)";
    assert_eq!(
        (most.points[0].verdict, explanation(&most.points[0]).as_deref()),
        (Verdict::Regressed, Some(text))
    );
    let few = night(["n1", "n2", "n3", "n4", "n1"], 4);
    assert_eq!(few.with(Verdict::Unchanged).count(), 4);
    assert!(
        sweep::terminal(&few, ".")
            .contains("Only runs on node n3 are slow (4 of 4 there, 0 of 16 elsewhere).")
    );
    let moved = last_of(6, Criteria::default(), |night| {
        let (nodes, relax) = if night == 6 { (["n1", "n3"], [400, 700]) } else { (["n1", "n2"], [400; 2]) };
        (1..=5).map(|repeat| run("a", repeat, &nodes, &relax)).collect()
    });
    let text = explanation(&moved.points[0]).unwrap();
    assert!(text.ends_with("; every run since then used node n3, and none of the baseline's did"), "{text}");
}

#[test]
fn failed_runs_are_no_regression_and_a_lost_figure_is_no_all_clear() {
    let fail = |run: &mut Run| run.failure = Some("a node failed".into());
    assert_eq!(
        sentence(
            |night| [if night == 8 { 9000 } else { 400 }; 4],
            |night, run| if night == 8 {
                fail(run)
            }
        ),
        ""
    );
    let lone = sentence(
        |night| [if night == 8 { 900 } else { 400 }; 4],
        |night, run| {
            if night == 8 && run.repeat > 1 {
                fail(run)
            }
        },
    );
    assert_eq!(lone, "50% slower, but too few of its runs gave a value");
    let criteria = Criteria { figures: vec![("rate".into(), Better::Higher)], ..Criteria::default() };
    assert_eq!(
        last_of(2, criteria, |_| vec![run("a", 1, &["n1"], &[400])]).points[0].verdict,
        Verdict::Inconclusive
    );
}

#[test]
fn a_kernel_is_named_from_a_timeline_and_nccl_is_not() {
    let summary = |slow: i64| {
        let rank = |own: i64| {
            [
                kernel("stencil", 1, 0, own),
                kernel("ncclDevKernel_AllReduce", 1, own, slow + 5),
                barrier(slow + 5, slow + 6),
            ]
        };
        let timeline = Timeline::sketch().rank(0, rank(100)).rank(1, rank(slow)).build().unwrap();
        let report = rankscope_analysis::analyse(&timeline, None).unwrap();
        Summary::of(&timeline, &report).unwrap()
    };
    let cause = Difference::between(&[summary(100)], &[summary(150)], true).cause.unwrap();
    assert_eq!((cause.kind, &*cause.name), (PartKind::Kernel, "stencil"));
    assert_eq!(
        (cause.change, cause.calls_change, cause.ranks, cause.node),
        (Some(0.5), Some(0.0), vec![1], None)
    );
}

#[test]
fn a_curve_names_the_factor_that_gives_way() {
    let assess = |scaling, relax: [&'static [i64]; 2]| {
        let night = move |_| {
            relax.map(|relax| run(&relax.len().to_string(), 1, &vec!["n1"; relax.len()], relax)).into()
        };
        last_of(1, Criteria { scaling, ..Criteria::default() }, night)
    };
    let curve = |scaling, relax| assess(scaling, relax).scaling.remove(0);
    // 4,000 ms of work take 2,000 ms on the one rank of four that has half of it.
    let night = assess(Scaling::Strong, [&[3400], &[1400, 100, 50, 50]]);
    let uneven = &night.scaling[0];
    assert_eq!((uneven.points[1].speedup, uneven.points[1].computation), (2.0, Some(1.0)));
    assert_eq!(
        sweep::verdict_json(&night)["scaling"][0]["text"],
        "50% efficient from 1 rank to 4 ranks: load balance gives way, from 100% to 50%"
    );
    let weak = curve(Scaling::Weak, [&[400], &[650; 4]]);
    assert_eq!((weak.points[1].efficiency, weak.gives_way.unwrap().factor), (0.8, Factor::Computation));
    assert_eq!(curve(Scaling::Weak, [&[400], &[400; 4]]).gives_way, None);
}

#[test]
fn nodes_make_a_curve_only_where_the_matrix_chose_them() {
    let curves = |on_one: &str, on_two: &str| {
        let night = |_| {
            vec![run(on_one, 1, &["n1"; 4], &[400; 4]), run(on_two, 1, &["n1", "n1", "n2", "n2"], &[400; 4])]
        };
        last_of(1, Criteria::default(), night).scaling.len()
    };
    // The values are nodes, ranks on a node, and two sizes of a problem.
    assert_eq!([curves("1", "2"), curves("4", "2"), curves("1000", "8000")], [1, 1, 0]);
}

#[test]
fn a_value_stays_text_in_every_format() {
    let odd = "<b>|@all&\x1b[2J`";
    let assessment =
        last_of(2, Criteria::default(), |night| vec![run(odd, 1, &["n1"], &[400 * i64::from(night).pow(4)])]);
    let markdown = sweep::markdown(&assessment);
    assert!(markdown.contains("- p=\\<b\\>\\|@\u{200b}all\\&\\\\u{1b}\\[2J\\` **regressed**"), "{markdown}");
    for text in [sweep::junit(&assessment), sweep::html(std::slice::from_ref(&assessment), &[])] {
        assert!(text.contains("p=&lt;b&gt;|@all&amp;\\u{1b}[2J`") && !text.contains('\x1b'));
    }
    assert!(!(sweep::terminal(&assessment, ".") + &sweep::verdicts_csv(&assessment)).contains('\x1b'));
}

#[test]
fn writers_at_once_lose_nothing_and_one_that_fails_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let add = |number: u32, runs: Vec<anyhow::Result<(Point, Run)>>| {
        History::update(dir.path(), |history| {
            Assessment::add(history, &Night { number, ..Night::default() }, runs.into_iter(), explanation)
        })
        .is_ok()
    };
    let good = || Ok(run("a", 1, &["n1"], &[400]));
    std::thread::scope(|scope| {
        (1..=6).for_each(|number| drop(scope.spawn(move || assert!(add(number, vec![good()])))))
    });
    assert!(!add(7, vec![good(), Err(anyhow::anyhow!("the disk is full"))]));
    assert_eq!(History::open(dir.path()).unwrap().unwrap().nights("").unwrap().len(), 6);

    let file = History::file(dir.path());
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o660)).unwrap();
    assert!(add(7, vec![good()]));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o660);
}

#[test]
fn a_night_with_no_verdict_neither_ends_a_regression_nor_revives_an_accepted_one() {
    let kept = |is_accepted: bool| {
        let dir = tempfile::tempdir().unwrap();
        let nights = History::update(dir.path(), |history| {
            let add = |number: u32, relax, failure: Option<&str>| {
                let (started, criteria) = (format!("2026-03-0{number}T01:00:00+00:00"), Criteria::default());
                let night = Night { sweep: "s".into(), number, started, commit: None, criteria };
                let runs = (1..=5).map(|repeat| run("a", repeat, &["n1"], &[relax]));
                let ended = |(point, run)| Ok((point, Run { failure: failure.map(String::from), ..run }));
                Assessment::add(history, &night, runs.map(ended), explanation).unwrap()
            };
            (1..=6).for_each(|number| drop(add(number, 400, None)));
            let slow = add(7, 900, None);
            if is_accepted {
                history.accept(&slow.night, &slow.points[0], "2026-03-07T09:00:00+00:00")?;
            }
            history.nights_around_regressions(&add(8, 900, Some("a node failed")).night)
        });
        Vec::from_iter(nights.unwrap())
    };
    assert_eq!([kept(false), kept(true)], [vec![6, 7], vec![]]);
}
