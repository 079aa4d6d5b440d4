//! Each call is seen exactly once, with its peer and size, in every library and language.

use std::collections::BTreeMap;

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, Mpi, Run, require, tools};

fn check_tour(lab: &Lab, launcher: &str) {
    lab.compile("tests/programs/tour.c");
    let run = lab.profile(&format!("{launcher} ./tour"));
    run.assert_whole(4);

    let mut sent = Vec::new();
    for rank in 0..4 {
        let mut calls = BTreeMap::new();
        for line in lab.read(&format!("ledger.{rank}")).lines() {
            match line.split_once(' ').unwrap() {
                ("call", name) => *calls.entry(name.to_owned()).or_default() += 1,
                (_, message) => sent.push(message.to_owned()),
            }
        }
        assert_eq!(run.calls(rank), calls, "rank {rank}");
    }
    let mut matched = run.rows("SELECT sender, receiver, tag, bytes FROM messages");
    sent.sort();
    matched.sort();
    assert_eq!(matched, sent);
    assert_eq!(run.number("SELECT unmatched + (SELECT count(*) FROM pending) FROM steps"), 0);
    // A message's size is the sender's, so a wrong pairing would show against the receiver's.
    let crossed = "SELECT count(*) FROM (SELECT * FROM events WHERE name = 'MPI_Recv' AND tag = 31) AS e
                   JOIN messages AS m ON (receiver, recv_ns, m.bytes) = (rank, end_ns, e.bytes)";
    assert_eq!(run.number(crossed), 8);

    let details = run.rows("SELECT substr(name, 5), peer, bytes FROM events WHERE rank = 1");
    #[rustfmt::skip]
    let expected = [
        "Recv 0 4", "Recv 0 8", "Send - 4", "Sendrecv 2 24", "Probe 0 -", "Irecv - 32", "Mprobe 0 84",
        "Bcast 2 20", "Reduce 3 24", "Allreduce - 56", "Gather 1 32", "Gatherv 1 8", "Scatter 0 36", "Scatterv 0 8",
        "Allgather - 40", "Allgatherv - 8", "Alltoall - 176", "Alltoallv - 40", "Alltoallw - 40", "Reduce_scatter - 40",
        "Reduce_scatter_block - 192", "Scan - 52", "Exscan - 56", "Iallreduce - 60", "Ibcast 3 64",
        "Neighbor_allgather - 68", "Put 2 72", "Get 0 76", "File_write_at_all - 80", "File_read - 12",
        "File_write_all_begin - 84", "File_write_all_end - -", "File_iread_at_all - 8", "File_close - -",
    ];
    for row in expected {
        assert!(details.iter().any(|it| it == row), "no `{row}` among {details:?}");
    }
    let immediate = run.rows("SELECT name, ranks FROM collectives WHERE name LIKE 'MPI_I%' ORDER BY name");
    assert_eq!(immediate, ["MPI_Iallreduce 4", "MPI_Ibarrier 4", "MPI_Ibcast 4", "MPI_Intercomm_merge 4"]);
    check_dependents(&run);
}

/// The tour's windows, files, persistent collectives and intercommunicator.
fn check_dependents(run: &Run) {
    let collectives = |condition: &str| {
        run.rows(&format!(
            "SELECT substr(name, 5), ranks, root FROM collectives JOIN communicators ON id = communicator
             WHERE {condition} ORDER BY id, first_enter_ns"
        ))
    };
    let of_all = |names: &str| names.split(' ').map(|name| format!("{name} 4 -")).collect::<Vec<_>>();
    assert_eq!(collectives("label = 'window'"), of_all("Win_fence Win_fence Win_fence Win_free"));
    let on_file = "File_write_at_all File_set_view File_write_all_begin File_write_all_end File_iwrite_all \
                   File_iread_at_all File_sync File_close";
    assert_eq!(collectives("label = 'file'"), of_all(on_file));
    assert_eq!(collectives("label = 'world' AND name LIKE '%File%'"), of_all("File_open File_open"));
    assert_eq!(collectives("name LIKE 'MPI_Comm_disconnect'"), of_all("Comm_disconnect"));
    assert_eq!(collectives("label = 'inter 7'"), ["Bcast 4 3", "Reduce 4 0", "Intercomm_merge 4 -"]);
    let elsewhere = "SELECT name FROM events LEFT JOIN communicators ON id = communicator
                     WHERE name LIKE 'MPI_Win%' AND label IS NOT 'window' GROUP BY name";
    assert_eq!(run.rows(elsewhere), ["MPI_Win_allocate"]);
    if run.calls(0).contains_key("MPI_Allreduce_init") {
        let started = "SELECT label, ranks, root, bytes, count(*) FROM collectives JOIN communicators ON id = communicator
                       WHERE name = 'MPI_Start' GROUP BY 1, 2, 3, 4";
        assert_eq!(run.rows(started), ["MPI_Allreduce_init 4 - 84 3", "MPI_Bcast_init 4 3 88 3"]);
    }
}

#[test]
fn a_handle_that_is_given_out_again_is_right_or_unknown() {
    require!(Tool("mpich"));
    let lab = Lab::local().with(Mpi::Mpich);
    lab.compile("tests/programs/reused_handle.c");
    let run = lab.profile("mpirun -n 2 ./reused_handle");
    assert_eq!(run.rows("SELECT tag, peer FROM events WHERE name = 'MPI_Send'"), ["1 1", "2 -"]);
    assert_eq!(run.rows("SELECT sender, receiver, tag FROM messages"), ["0 1 1"]);
}

#[test]
fn ranks_that_hang_on_a_window_or_a_file_wait_for_the_one_that_is_missing() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("tests/programs/absentee.c");
    lab.sh("rankscope run -o run -- mpirun -n 3 ./absentee");
    let pending = lab.run("run").rows("SELECT rank, name, waiting_for FROM pending ORDER BY rank");
    assert_eq!(pending, ["0 MPI_Win_free [1,2]", "1 MPI_File_close [0,2]"]);
}

#[test]
fn a_tour_of_open_mpi_matches_the_programs_own_ledger() {
    require!(Program("mpirun"));
    check_tour(&Lab::local(), "mpirun -n 4");
}

#[test]
fn a_tour_of_mpich_matches_the_programs_own_ledger() {
    require!(Tool("mpich"));
    check_tour(&Lab::local().with(Mpi::Mpich), "mpirun -n 4");
}

#[test]
fn a_tour_of_the_standard_abi_matches_the_programs_own_ledger() {
    require!(Cluster, Tool("mpich5"));
    let lab = Lab::on_cluster().with(Mpi::Standard);
    check_tour(&lab, "srun --mpi=pmi2 -N1 -n4");
    assert!(lab.ok("ldd tour").contains("libmpi_abi"));
}

#[test]
fn threads_that_call_at_once_are_all_recorded_and_matched() {
    require!(Program("mpirun"), Tool("mpich"));
    for mpi in [Mpi::OpenMpi, Mpi::Mpich] {
        let lab = Lab::local().with(mpi);
        lab.compile("tests/programs/threads.c");
        let run = lab.profile("mpirun -n 2 ./threads");
        run.assert_whole(2);
        let calls =
            [("Barrier", 300), ("Comm_dup", 44), ("Comm_free", 40), ("Finalize", 1), ("Init_thread", 1)];
        let calls =
            calls.into_iter().chain([("Irecv", 2000), ("Isend", 2000), ("Sendrecv", 40), ("Waitall", 2000)]);
        assert_eq!(run.calls(0), calls.map(|(name, count)| (format!("MPI_{name}"), count)).collect());
        assert_eq!(run.number("SELECT count(DISTINCT thread) FROM events WHERE rank = 0"), 1 + 4 + 300);
        let messages =
            run.rows("SELECT tag, count(*), count(DISTINCT communicator) FROM messages GROUP BY tag");
        assert_eq!(messages, ["1 4000 1", "2 80 40"]);
    }
}

#[test]
fn a_call_site_is_the_line_that_addr2line_gives() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let run = lab.profile("mpirun -n 2 ./imbalance 0 1 1 2");
    let source = lab.ok("cat \"$REPOSITORY/examples/imbalance.c\"");
    for name in ["MPI_Send", "MPI_Allreduce"] {
        let sites = run.rows(&format!("SELECT DISTINCT site FROM events WHERE name = '{name}'"));
        let [site] = &sites[..] else { panic!("{sites:?}") };
        let (file, returns_to) = site.rsplit_once("+0x").unwrap();
        let place =
            lab.ok(&format!("addr2line -s -e {file} {:x}", u64::from_str_radix(returns_to, 16).unwrap() - 1));
        let line = 1 + source.lines().position(|line| line.contains(&format!("{name}("))).unwrap();
        assert_eq!(place.split_whitespace().next().unwrap(), format!("imbalance.c:{line}"));
    }
}

/// What `bindings.F90` and `bindings.py` both do.
#[track_caller]
fn check_bindings(run: &Run, init: &str) {
    run.assert_whole(2);
    let calls = [
        ("Allreduce", 1),
        ("Comm_dup", 1),
        ("Finalize", 1),
        (init, 1),
        ("Irecv", 3),
        ("Isend", 3),
        ("Waitall", 3),
    ];
    for rank in 0..2 {
        assert_eq!(run.calls(rank), calls.map(|(name, count)| (format!("MPI_{name}"), count)).into());
    }
    let messages =
        run.rows("SELECT sender, receiver, tag, bytes, count(*) FROM messages GROUP BY 1, 2, 3, 4");
    assert_eq!(messages, ["0 1 5 24 3", "1 0 5 24 3"]);
    assert_eq!(run.report["steps"].as_array().unwrap().len(), 1);
}

#[test]
fn all_three_fortran_bindings_are_seen_once() {
    require!(Cluster, Program("gfortran"), Tool("mpich"));
    for mpi in [Mpi::OpenMpi, Mpi::Mpich] {
        let lab = Lab::on_cluster().with(mpi);
        for binding in ["HEADER", "MODULE", "F08"] {
            lab.ok(&format!("mpifort -O2 -g -w -fallow-argument-mismatch -D{binding} -o app \"$REPOSITORY/tests/programs/bindings.F90\""));
            assert_eq!(lab.ok(&format!("rankscope run -o {binding} -- srun --mpi=$PMI -N2 ./app")), "3\n");
            let run = lab.run(binding);
            check_bindings(&run, "Init");
            // Each call has one site on both ranks, and that is its line in the program. gfortran 12 itself
            // gives the first and the last a wrong line.
            let source = lab.ok("cat \"$REPOSITORY/tests/programs/bindings.F90\"");
            let calls = (1..).zip(source.lines()).filter_map(|(line, text)| {
                let name = text.trim().strip_prefix("call ")?.split('(').next()?;
                (!["MPI_Comm_rank", "MPI_Init", "MPI_Finalize"].contains(&name))
                    .then(|| format!("{name} bindings {line}"))
            });
            let sites = "SELECT name, function, line FROM events LEFT JOIN sites USING (site)
                         WHERE name NOT IN ('MPI_Init', 'MPI_Finalize') GROUP BY site ORDER BY line";
            assert_eq!(run.rows(sites), calls.collect::<Vec<_>>(), "{mpi:?} {binding}");
        }
    }
}

#[test]
fn mpi4py_is_seen_once_and_its_forked_workers_not_at_all() {
    require!(Cluster, Tool("mpich"), Tool("python"));
    for (mpi, library) in
        [(Mpi::OpenMpi, "libmpi.so.40".into()), (Mpi::Mpich, tools().join("mpich/lib/libmpi.so.12"))]
    {
        let lab = Lab::on_cluster().with(mpi);
        let search = library.parent().unwrap().display();
        let python = format!(
            "env LD_LIBRARY_PATH={search} MPI4PY_LIBMPI={} {}",
            library.display(),
            tools().join("python/bin/python").display()
        );
        let job = format!("srun --mpi=$PMI -N2 {python} \"$REPOSITORY/tests/programs/bindings.py\"");
        check_bindings(&lab.profile(&job), "Init_thread");

        // On Open MPI 4 these reach functions that only the probe has.
        let expected = "3\n[[8, 8, 0, 7], [7, 0, 8, 8], [2, 0, 0, 2], [0, 8, 8, 0]]\n";
        assert_eq!(lab.ok(&format!("{job} arrays")), expected);
        assert_eq!(lab.ok(&format!("rankscope run -o arrays -- {job} arrays")), expected);
        let sizes = lab.run("arrays").rows("SELECT name, bytes FROM events WHERE rank = 1 AND name LIKE '%all%v' OR rank = 1 AND name = 'MPI_Gatherv' ORDER BY start_ns");
        assert_eq!(
            sizes,
            ["MPI_Gatherv 8", "MPI_Iallgatherv 8", "MPI_Alltoallv 8", "MPI_Neighbor_allgatherv 8"]
        );
    }
}

#[test]
fn an_exception_a_fork_and_a_late_finalize_pass_through() {
    require!(Cluster, Tool("mpich"));
    for mpi in [Mpi::OpenMpi, Mpi::Mpich] {
        let lab = Lab::on_cluster().with(mpi);
        lab.compile("tests/programs/throwing.cpp");
        assert_eq!(lab.ok("rankscope run -o run -- srun --mpi=$PMI -N2 ./throwing"), "caught\ncaught\n");
        let run = lab.run("run");
        run.assert_whole(2);
        assert_eq!(
            run.rows("SELECT name FROM events WHERE rank = 1"),
            ["MPI_Init", "MPI_Barrier", "MPI_Finalize"]
        );
    }
}

#[test]
fn hpcc_passes_its_checks_with_millions_of_polls_folded() {
    require!(Cluster, Program("hpcc"));
    let lab = Lab::on_cluster();
    // With more ranks than cores, its tests of latency take half a minute.
    lab.ok("sed '/ Ps$/s/^2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt");
    let run = lab.profile("srun --mpi=pmix -N1 -n2 hpcc");
    assert!(lab.read("hpccoutf.txt").contains("\nSuccess=1\n"));
    run.assert_whole(2);
    let polls = "FROM events WHERE name LIKE 'MPI_Test%'";
    let (calls, events) =
        (run.number(&format!("SELECT sum(count) {polls}")), run.number(&format!("SELECT count(*) {polls}")));
    assert!(calls > 1_000_000 && events < calls / 10, "{calls} polls in {events} events");
}
