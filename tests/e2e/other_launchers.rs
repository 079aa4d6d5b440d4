//! Ranks that inherit little from the launcher: over ssh, and in containers. `make test-sites` has the same
//! with Open MPI 5, Intel MPI and Apptainer.

use crate::hotspots::as_user;
use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, Mpi, Run, require};

/// Like ssh, it starts the remote command with a fresh environment.
const SSH: &str = r#"#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec "$REPOSITORY/slurm/cluster.sh" enter "$1" env -i PATH=/usr/bin:/bin sh -c "${*:2}"
"#;

/// The launcher needs n1's name and network, but this machine's processes, to enter the others.
const ON_N1: &str = r#"#!/bin/bash
export OMPI_MCA_plm_rsh_agent=$PWD/ssh OMPI_MCA_oob_tcp_if_include=eth0
exec nsenter -t "$("$REPOSITORY/slurm/cluster.sh" pid n1)" -u -n unshare -m \
    bash -c 'mount --bind "$CLUSTER_DIR/hosts" /etc/hosts && exec env "$@"' bash "$@"
"#;

#[test]
fn every_variable_crosses_ssh_however_the_job_passes_its_own() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("ssh", SSH);
    lab.write("on-n1", ON_N1);
    lab.write("tune", "-x OWN=1\n-x LD_PRELOAD=libm.so.6\n");
    lab.write("list/.openmpi/mca-params.conf", "mca_base_env_list = OWN=1\n");
    lab.write("lines/.openmpi/mca-params.conf", "-x OWN=1\n");
    lab.write("script", "#!/bin/sh\nOMPI_MCA_mca_base_env_list=OWN=1 mpirun \"$@\"\n");
    // The pid that marks a bare program's parent means nothing on another host.
    let ours = "^(RANKSCOPE_|LD_PRELOAD|[A-Z]+_INJECTION64_PATH|OWN=)";
    lab.write(
        "show",
        &format!("#!/bin/sh\nenv | grep -E '{ours}' | grep -v RANK_PARENT | sort >\"$1.$(hostname)\"\n"),
    );
    let ways = [
        ("", "mpirun -x OWN=1"),
        ("", "mpirun --tune tune"),
        ("", "mpirun --mca mca_base_env_list OWN=1"),
        ("OMPI_MCA_mca_base_env_list=OWN=1", "mpirun"),
        ("HOME=$PWD/list", "mpirun"),
        ("HOME=$PWD/lines", "mpirun"),
        ("", "./script"),
    ];
    for (index, (setting, mpirun)) in ways.into_iter().enumerate() {
        // Open MPI's own lists cannot carry a value with these characters.
        lab.ok(&format!(
            "./on-n1 {setting} RANKSCOPE_SPOOL_DIR=/tmp RANKSCOPE_CUPTI=/cupti rankscope run -o 'a=b; {index}' \
             --no-agent -- {mpirun} -H n1,n2 -n 2 $PWD/show {index}"
        ));
        let [near, far] = ["n1", "n2"].map(|node| lab.read(&format!("{index}.{node}")));
        assert_eq!(far, near, "{setting} {mpirun}");
        assert_eq!(far.contains("librankscope.so:libm.so.6\n"), mpirun.contains("tune"), "{far}");
        for part in ["OWN=1", "NVTX_INJECTION64_PATH=/", "RANKSCOPE_CUPTI=/cupti", &format!("/a=b; {index}/")]
        {
            assert!(far.contains(part), "{setting} {mpirun}: no {part} in {far}");
        }
    }
}

/// Two ranks, each in a container of its own whose program lies in a folder that the node sees as empty.
fn profile_contained<'a>(lab: &'a Lab, namespaces: &str, setup: &str) -> Run<'a> {
    lab.write(
        "inside",
        &format!(
            "#!/bin/sh -e\nmount -t tmpfs image opt\ncp planted opt\n{setup}\nexec unshare --map-user=4321 opt/planted \"$@\"\n"
        ),
    );
    // The ranks share no memory, so that MPI itself works in every kind of container.
    lab.profile(&format!(
        "env MPIR_CVAR_NOLOCAL=1 mpirun -n 2 unshare --map-root-user --mount {namespaces} \
         ./inside ring 1 diffuse compute 40"
    ))
}

fn container_lab() -> Lab {
    let lab = Lab::local().with(Mpi::Mpich);
    lab.compile("examples/planted.c");
    lab.ok("mkdir opt");
    lab
}

#[test]
fn a_rank_is_sampled_with_a_user_id_pids_files_and_shared_memory_of_its_own() {
    require!(Program("unshare"), Tool("mpich"));
    let lab = container_lab();
    let (own_pids, own_memory) = ("--pid --fork --mount-proc", "mount -t tmpfs shm /dev/shm");
    for (namespaces, setup) in [("", ""), (own_pids, ""), ("--fork", own_memory), (own_pids, own_memory)] {
        let (run, case) = (profile_contained(&lab, namespaces, setup), format!("{namespaces} {setup}"));
        run.assert_whole(2);
        assert_eq!(run.report["steps"].as_array().unwrap().len(), 1, "{case}");
        let hottest = |rank: u32| {
            let json = lab.ok(&format!("rankscope hotspots --json --ranks {rank} {}", run.name));
            serde_json::from_str::<Vec<serde_json::Value>>(&json).unwrap()
        };
        let seconds = [0, 1].map(|rank| {
            let found = hottest(rank).into_iter().find(|row| row["function"] == "diffuse");
            found.map_or(0.0, |row| row["total_ns"].as_f64().unwrap() / 1e9)
        });
        // Rank 1 computes there for 16 times 40 ms, and rank 0 for 3 ms.
        assert!(seconds[0] < 0.1 && (0.3..0.9).contains(&seconds[1]), "{case}: {seconds:?}");
        let unknown = "SELECT count(*) FROM (SELECT rank, thread FROM events WHERE kind = 'mpi' \
                       EXCEPT SELECT rank, thread FROM samples)";
        assert_eq!(run.number(unknown), 0, "{case}: calls and samples must name the same threads");
    }
}

#[test]
fn without_an_agent_the_task_that_starts_a_container_is_no_rank() {
    require!(Program("unshare"), Tool("mpich"));
    let lab = container_lab();
    lab.ok("MPIR_CVAR_NOLOCAL=1 rankscope run -o run --no-agent -- mpirun -n 2 unshare -Urpf --mount-proc ./planted ring");
    let run = lab.run("run");
    run.assert_whole(2);
    assert_eq!(run.rows("SELECT step, rank, pid, command FROM ranks"), ["0 0 1 planted", "0 1 1 planted"]);
}

#[test]
fn a_rank_that_misses_the_agent_does_not_say_that_none_ran() {
    require!(Tool("mpich"));
    let lab = container_lab();
    let run = lab.profile("mpirun -genv RANKSCOPE_SPOOL_DIR $PWD/opt -n 2 ./planted ring");
    run.assert_whole(2);
    let notes = run.report["sampling_notes"].to_string();
    assert!(notes.contains("did not reach the node's agent") && !notes.contains("no agent ran"), "{notes}");
}

/// Apptainer's starters do both: the one in Go, and the setuid one.
#[test]
fn a_rank_is_sampled_after_a_starter_that_execs_from_a_thread_or_cannot_be_watched() {
    require!(Program("cc"), Program("setpriv"));
    let lab = Lab::local();
    lab.ok("cc -O1 -g -pthread -o starter \"$REPOSITORY/tests/programs/starter.c\" && install -m 111 starter unreadable");
    for way in ["threads", "hidden"] {
        lab.ok(&as_user(&format!("rankscope run -o {way} -- ./starter {way}")));
        let samples = lab.run(way).number("SELECT count(*) FROM samples WHERE function = 'work'");
        assert!(samples > 10, "{way}: {samples} samples of half a second's work");
    }
}
