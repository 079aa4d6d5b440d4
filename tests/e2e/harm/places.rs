//! Folders that a node or a container cannot see, and folders that go away. Each node has its own `/tmp`.

use super::{APP, as_alone, ranks_with_sends};
use crate::support::Need::Cluster;
use crate::support::{Lab, require};

#[test]
fn a_job_whose_nodes_cannot_see_the_cache_is_profiled() {
    require!(Cluster);
    let (lab, unshared) = (Lab::on_cluster(), tempfile::tempdir_in("/tmp").unwrap());
    lab.compile("examples/imbalance.c");
    let cache = unshared.path().display();
    lab.ok(&format!("XDG_CACHE_HOME={cache} rankscope run -o run -- srun --mpi=pmix -N2 -o said {APP}"));
    assert_eq!(lab.read("said"), "total 1 after 5 steps\n");
    lab.run("run").assert_whole(2);
    assert_eq!(ranks_with_sends(&lab.run("run")), ["2"]);
}

#[test]
fn a_job_whose_nodes_cannot_see_the_run_directory_runs_as_alone_and_is_told_so() {
    require!(Cluster);
    let (lab, unshared) = (Lab::on_cluster(), tempfile::tempdir_in("/tmp").unwrap());
    lab.write("task", "#!/bin/sh\n/bin/echo \"[$LD_PRELOAD] [$LD_AUDIT]\"\n");
    for (number, export) in ["ALL", "NONE"].into_iter().enumerate() {
        let dir = format!("{}/{number}", unshared.path().display());
        lab.ok(&format!("rankscope run -o {dir} -- srun -N2 --export={export} -o said ./task"));
        assert_eq!(lab.read("said"), "[] []\n[] []\n");
        let warnings = lab.run(&dir).warnings();
        assert!(
            warnings.contains("no rank was captured: the nodes or containers of the tasks cannot see"),
            "{warnings}"
        );
    }
}

#[test]
fn a_node_that_cannot_see_the_run_directory_is_the_reason_for_its_missing_rank() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("examples/imbalance.c");
    let link = format!("/tmp/{}-link", lab.path("").file_name().unwrap().display());
    lab.ok(&format!("mkdir real && ln -s $PWD/real {link}"));
    lab.on_node("n1", &format!("ln -s $PWD/real {link}"));
    lab.ok(&format!("rankscope run -o {link}/run -- srun --mpi=pmix -N2 -w n1,n2 -o said {APP}; rm {link}"));
    assert_eq!(lab.read("said"), "total 1 after 5 steps\n");
    let warnings = lab.run("real/run").warnings();
    assert!(warnings.contains("rank 1: no data: only 1 of the nodes n[1-2] can see"), "{warnings}");
}

#[test]
fn a_users_task_prolog_works_and_fails_as_alone() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("good", "#!/bin/sh\necho 'export GIFT=1'\necho 'print hello'\n");
    lab.write("bad", "#!/bin/sh\nexit 3\n");
    let (alone, _) = as_alone(
        &lab,
        "for prolog in good bad missing; do
            SLURM_TASK_PROLOG=$PWD/$prolog srun -Q -w n1 -o said printenv GIFT 2>/dev/null; echo $?; cat said
        done",
    );
    assert!(alone.starts_with("0\nhello\n1\n") && alone.contains("failed status=3"), "{alone}");
}

/// Enroot cuts a value at its first line.
#[test]
fn tasks_get_our_settings_in_single_lines_and_nothing_that_export_holds_back() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let output =
        lab.ok("SECRET=1 LD_PRELOAD=libm.so.6 rankscope run -o run -- srun --export=NONE /usr/bin/env -0");
    let names: Vec<&str> = output.split('\0').filter_map(|entry| Some(entry.split_once('=')?.0)).collect();
    assert!(names.contains(&"RANKSCOPE_RUN_DIR") && names.contains(&"LD_PRELOAD"), "{output}");
    for unwanted in ["\n", "SECRET", "libm.so", "LD_AUDIT", "TASK_PROLOG"] {
        assert!(!output.contains(unwanted), "{unwanted:?} in {output}");
    }
    assert_eq!(lab.ok("rankscope run -o own -- srun -l echo --export=NONE"), "0: --export=NONE\n");
    lab.write("folder/show", "#!/bin/sh\necho \"$@\"\n");
    assert_eq!(lab.ok("rankscope run -o far -- srun -D folder -u ./show --export a"), "--export a\n");
}

#[test]
fn the_cache_may_be_unwritable_or_deleted_while_the_job_runs() {
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let (_, run) = as_alone(&lab, &format!("rm -rf ~/.cache; mpirun -n 2 {APP}"));
    assert_eq!(ranks_with_sends(&run), ["2"]);
    lab.ok("RANKSCOPE_CACHE_DIR=/proc/nowhere rankscope run -o run -- true");
    assert_eq!(lab.run("run").report["trust"]["ranks_captured"], 1);
}

#[test]
fn a_program_that_cannot_reach_the_probe_starts_without_it() {
    let lab = Lab::local();
    let (alone, run) = as_alone(&lab, "rm -rf same0/probe; /bin/sh -c /bin/true");
    assert_eq!(alone, "code 0\n");
    assert!(run.warnings().contains("`/bin/sh` was started where the probe's file cannot be read"));
}

#[test]
fn what_the_job_leaves_running_can_still_start_programs() {
    let lab = Lab::local();
    lab.write("left.c", "#include <stdlib.h>\n#include <unistd.h>\nint main(void) { while (access(\"go\", F_OK)) usleep(1000); return system(\"echo late\"); }\n");
    lab.ok("cc -o left left.c && rankscope run -o run -- sh -c './left >said 2>&1 &' && touch go");
    assert_eq!(lab.await_file("said"), "late");
}

#[test]
fn with_no_place_for_the_probe_the_job_runs_unprofiled() {
    let lab = Lab::local();
    let output = lab.sh("RANKSCOPE_CACHE_DIR=a:b rankscope run -o 'my run' -- sh -c 'echo ran; exit 3'");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"ran\n"[..]));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("without profiling") && said.contains("Set RANKSCOPE_CACHE_DIR"), "{said}");
    assert!(!lab.path("my run").exists());
}

#[test]
fn a_job_that_the_profiled_one_queues_does_not_depend_on_the_run_directory() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.ok("salloc -Q -N1 rankscope run -o run -- sbatch -o said --wrap 'echo \"[$LD_PRELOAD]\"'");
    assert_eq!(lab.await_file("said"), "[]");
}
