//! The jobs that people already have, unchanged.

use serde_json::json;

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, Mpi, Run, eventually, require};

/// A job of 5 sends for each rank.
const APP: &str = "./imbalance 0 1 1 5";

fn lab_with(mpi: Mpi) -> Lab {
    let lab = Lab::on_cluster().with(mpi);
    lab.compile("examples/imbalance.c");
    lab
}

/// Every step is whole, and has that many ranks.
#[track_caller]
fn assert_steps(run: &Run, ranks: &[u64]) {
    let sends = run.rows("SELECT count(DISTINCT rank), count(*) FROM events WHERE name = 'MPI_Send' GROUP BY step ORDER BY step");
    assert_eq!(sends, ranks.iter().map(|ranks| format!("{ranks} {}", 5 * ranks)).collect::<Vec<_>>());
    assert_eq!(run.report["steps"].as_array().unwrap().len(), ranks.len());
    for (step, &ranks) in ranks.iter().enumerate() {
        let trust = &run.step(step)["trust"];
        assert_eq!((&trust["ranks_expected"], &trust["warnings"]), (&json!(ranks), &json!([])));
    }
}

/// Takes a job's output, less srun's notices that its step had to wait. A launcher may return before Slurm has
/// freed its step's CPUs, so whether the next srun prints those is chance.
fn take_output(lab: &Lab) -> String {
    let is_notice = |line: &str| {
        line.starts_with("srun: ")
            && (line.contains(" step creation ") || line.contains(" Step created for "))
    };
    lab.ok("cat out && rm out").split_inclusive('\n').filter(|line| !is_notice(line)).collect()
}

/// Queues a script with and without rankscope, checks that its output and exit code are the same,
/// and returns the run and that output.
fn submit<'a>(lab: &'a Lab, script: &str, arguments: &str) -> (Run<'a>, String) {
    let (interpreter, rest) = script.split_once('\n').unwrap();
    lab.write("job.sbatch", &format!("{interpreter}\n#SBATCH --output=out\n{rest}\n"));
    let plain = lab.sh(&format!("sbatch --wait job.sbatch {arguments}")).status.code();
    let expected = take_output(lab);
    let profiled = lab.sh(&format!("rankscope submit job.sbatch -o run --wait -- {arguments}"));
    assert_eq!((profiled.status.code(), take_output(lab)), (plain, expected.clone()));
    assert!(profiled.stdout.starts_with(b"Submitted batch job "));
    assert!(lab.path("run/report.json").exists(), "the job merges by itself");
    (lab.run("run"), expected)
}

#[test]
fn each_way_of_starting_ranks_in_a_script_is_a_step() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    lab.write(
        "select_gpu",
        "#!/bin/bash\nexport CUDA_VISIBLE_DEVICES=$SLURM_LOCALID\nhostname >/dev/null\n\"$@\"\n",
    );
    let script = format!(
        "#!/bin/bash
#SBATCH -N 2 -n 4 --comment=\"a # b\"
#SBATCH --gres=gpu:2
echo \"$SLURM_JOB_NAME in ${{PWD##*/}} with $# arguments: $2\"
srun --mpi=pmix {APP}
mpirun -n 3 {APP}
/usr/bin/srun --mpi=pmix -n 2 {APP}
srun --mpi=pmix bash -c 'true; {APP}; true'
srun --mpi=pmix -n 3 ./select_gpu {APP}
srun --mpi=pmix -n 2 --overlap {APP} &
srun --mpi=pmix -n 2 --overlap {APP} &
wait
exit 7"
    );
    let (run, output) = submit(&lab, &script, "-x 'two words'");
    assert!(output.starts_with("job.sbatch in lab-") && output.contains("with 2 arguments: two words\n"));
    assert_eq!(run.outcome(), json!(["job", "failed", 7]));
    assert_steps(&run, &[4, 3, 2, 4, 3, 2, 2]);
}

#[test]
fn a_step_that_waits_for_its_cpus_is_recorded_once() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    let script = format!(
        "#!/bin/sh
#SBATCH -N2
srun sh -c 'touch held; until scontrol show step $SLURM_JOB_ID | grep -q PENDING; do sleep 0.05; done' &
until [ -e held ]; do sleep 0.05; done
srun --mpi=pmix {APP}
wait; rm held"
    );
    let (run, output) = submit(&lab, &script, "");
    assert_eq!(output, "total 1 after 5 steps\n");
    assert_eq!(run.rows("SELECT step, count(*) FROM events WHERE name = 'MPI_Send' GROUP BY 1"), ["1 10"]);
}

#[test]
fn mpich_under_srun_and_its_own_mpirun_and_the_wrong_pmi() {
    require!(Cluster, Tool("mpich"));
    let lab = lab_with(Mpi::Mpich);
    let (run, _) = submit(
        &lab,
        &format!("#!/bin/sh\n#SBATCH -N2 -n4\nsrun --mpi=pmi2 {APP}\nmpirun -n 3 {APP}\nmpirun -n 3 {APP}"),
        "",
    );
    assert_steps(&run, &[4, 3, 3]);
    // Each task starts an MPI job of its own here, and so sends to itself.
    let run = lab.profile(&format!("srun --mpi=none -N2 {APP}"));
    assert!(run.warnings().starts_with("ranks 0-1: each task ran as an MPI job of one rank"));
    assert_eq!(run.rows("SELECT DISTINCT sender, receiver FROM messages ORDER BY 1"), ["0 0", "1 1"]);
}

#[test]
fn export_none_on_either_command_still_gets_every_rank() {
    require!(Cluster);
    for (directive, option) in [("#SBATCH --export=NONE", ""), ("", "--export=NONE")] {
        let lab = lab_with(Mpi::OpenMpi);
        let app = format!(
            "/usr/bin/env OMPI_MCA_btl=self,tcp OMPI_MCA_pml=ob1 OMPI_MCA_mpi_yield_when_idle=1 {APP}"
        );
        let (run, _) = submit(
            &lab,
            &format!("#!/bin/bash\n#SBATCH -N2\n{directive}\nsrun --mpi=pmix {option} {app}"),
            "",
        );
        assert_steps(&run, &[2]);
    }
}

#[test]
fn a_scripts_own_preload_and_task_prolog_work_beside_ours() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    lab.ok("mpicc -shared -fPIC -o tool.so \"$REPOSITORY/tests/programs/pmpi_tool.c\"");
    lab.write("prolog", "#!/bin/sh\necho 'print from the prolog'\n");
    let script = format!(
        "#!/bin/bash
#SBATCH -N2
LD_PRELOAD=$PWD/tool.so srun --mpi=pmix {APP} | sort
LD_PRELOAD=$PWD/tool.so:$LD_PRELOAD srun --mpi=pmix {APP} | sort
LD_PRELOAD=$PWD/tool.so:$LD_PRELOAD mpirun -n 2 {APP} | sort
srun --mpi=pmix --task-prolog=$PWD/prolog {APP} | sort"
    );
    let (run, output) = submit(&lab, &script, "");
    assert_eq!(
        (output.matches("the tool saw 5 sends").count(), output.matches("from the prolog").count()),
        (6, 2)
    );
    assert_steps(&run, &[2, 2, 2, 2]);

    let output = lab.ok(&format!("SLURM_TASK_PROLOG=$PWD/prolog LD_PRELOAD=$PWD/tool.so rankscope run -o outer -- srun --mpi=pmix -N2 {APP}"));
    assert_eq!(
        (output.matches("the tool saw 5 sends").count(), output.matches("from the prolog").count()),
        (2, 2)
    );
    assert_steps(&lab.run("outer"), &[2]);
}

#[test]
fn a_checkpoint_trap_gets_its_signal_exactly_once() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    // Slurm sends B:USR1 as `scancel --batch` does, which spares waiting for the time limit.
    let script = format!(
        "#!/bin/bash
#SBATCH -N2 --time=10 --signal=B:USR1@60
trap 'echo checkpoint' USR1
trap 'echo everybody' USR2
srun --mpi=pmix {APP}
scancel --batch --signal=USR1 $SLURM_JOB_ID; sleep 1; sleep 0.5
(trap '' USR2; scancel --full --signal=USR2 $SLURM_JOB_ID; sleep 1.5) & wait; wait
srun --mpi=pmix {APP}"
    );
    let (run, output) = submit(&lab, &script, "");
    assert_eq!(output, "total 1 after 5 steps\ncheckpoint\neverybody\ntotal 1 after 5 steps\n");
    assert_steps(&run, &[2, 2]);
}

#[test]
fn a_script_can_find_and_run_itself() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    let script = "#!/bin/bash\n[[ $1 ]] && exec echo \"as a $1\"\n\"$0\" worker
dirname \"$(scontrol show job $SLURM_JOB_ID | awk -F= '/Command=/ { print $2 }')\"";
    assert_eq!(submit(&lab, script, "").1, format!("as a worker\n{}\n", lab.ok("pwd").trim()));
}

#[test]
fn a_job_that_the_script_submits_is_no_part_of_the_run() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    let script = format!(
        "#!/bin/sh\n#SBATCH -n2\nsrun --mpi=pmix {APP}\nsbatch -Q --wait -n3 -o next --wrap 'srun --mpi=pmix {APP}'\n"
    );
    lab.write("job.sbatch", &script);
    lab.ok("rankscope submit job.sbatch -o run --wait");
    assert_eq!(lab.read("next"), "total 3 after 5 steps\n");
    assert_steps(&lab.run("run"), &[2]);
}

#[test]
fn a_script_need_not_be_for_a_shell() {
    require!(Cluster, Program("perl"));
    let lab = lab_with(Mpi::OpenMpi);
    let script = format!(
        "#!/usr/bin/env perl\n#SBATCH -N2\n$| = 1; print \"@ARGV\\n\";\nsystem('srun --mpi=pmix {APP}');\nexit 3;"
    );
    assert_steps(&submit(&lab, &script, "a b").0, &[2]);
}

#[test]
fn options_of_a_site_reach_slurm_untouched() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    let version = r#"$(srun --version | awk -F'[ .]' '{ print $2 * 65536 + $3 * 256 + $4 }')"#;
    lab.ok(&format!(
        "cc -DVERSION={version} -shared -fPIC -o site.so \"$REPOSITORY/tests/programs/site_option.c\""
    ));
    // Slurm's commands look for plugstack.conf beside the configuration that they are given.
    lab.ok("mkdir etc && cp \"$SLURM_CONF\" etc && echo \"required $PWD/site.so\" >etc/plugstack.conf");
    let site = "SLURM_CONF=$PWD/etc/slurm.conf";
    lab.ok(&format!("{site} rankscope run -o direct -- srun --flavour 'a b' -N2 --mpi=pmix {APP}"));
    assert_steps(&lab.run("direct"), &[2]);
    lab.write("job.sbatch", &format!("#!/bin/sh\n#SBATCH -N2 --flavour=script\nsrun --mpi=pmix {APP}\n"));
    lab.write(
        "job.yaml",
        &format!("command: srun --mpi=pmix {APP}\nslurm: {{nodes: 2, flavour: 'it''s \"#1\" \\ $x'}}\n"),
    );
    lab.ok(&format!("{site} rankscope submit job.sbatch -o script --wait && {site} rankscope submit job.yaml -o yaml --wait"));
    assert_steps(&lab.run("script"), &[2]);
    assert_steps(&lab.run("yaml"), &[2]);
    assert_eq!(lab.ok("uniq flavours"), "a b\nscript\nit's \"#1\" \\ $x\n");
    assert_eq!(lab.sh("rankscope submit job.yaml -o refused").status.code(), Some(2));
    assert!(!lab.path("refused").exists());
}

#[test]
fn mpmd_is_one_step() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    lab.write("programs", &format!("0 {APP}\n1-2 ./other 0 1 1 5\n"));
    lab.ok("cp imbalance other");
    let script = format!(
        "#!/bin/sh\n#SBATCH -N2 -n3\nsrun --mpi=pmix --multi-prog programs\nmpirun -n 1 {APP} : -n 2 ./other 0 1 1 5"
    );
    let (run, _) = submit(&lab, &script, "");
    assert_steps(&run, &[3, 3]);
    assert_eq!(run.rows("SELECT DISTINCT command FROM steps"), ["imbalance : other"]);
}

#[test]
fn a_heterogeneous_job_gets_agents_in_every_component() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    // One step over both components works too, but then Slurm 22.05's own srun sometimes never returns.
    let script = format!(
        "#!/bin/sh\n#SBATCH -N1 -w n1\n#SBATCH hetjob\n#SBATCH -N2 -w n2,n3\nsrun --mpi=pmix --het-group=0 {APP}\nsrun --mpi=pmix --het-group=1 {APP}"
    );
    let (run, _) = submit(&lab, &script, "");
    assert_steps(&run, &[1, 2]);
    assert_eq!(run.rows("SELECT name, method FROM nodes"), ["n1 reference", "n2 ping", "n3 ping"]);
}

#[test]
fn an_arrays_tasks_share_a_node_and_nothing_else() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    // Each waits for the other, so both run on the node at once.
    let script = format!(
        "#!/bin/sh\n#SBATCH --array=1-2 -w n1 -n2 --mem=100\ntouch here.$SLURM_ARRAY_TASK_ID
until [ -e here.1 ] && [ -e here.2 ]; do sleep 0.05; done\nsrun --mpi=pmix -n $SLURM_ARRAY_TASK_ID {APP}\n"
    );
    lab.write("job.sbatch", &script);
    lab.ok("rankscope submit job.sbatch -o run --wait");
    assert_steps(&lab.run("run/task-1"), &[1]);
    assert_steps(&lab.run("run/task-2"), &[2]);
    assert!(
        String::from_utf8(lab.sh("rankscope report run").stderr)
            .unwrap()
            .contains("from run/task-1 to run/task-2")
    );
}

#[test]
fn a_requeued_job_keeps_its_first_attempt() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    let script = format!(
        "#!/bin/bash\n#SBATCH -N2 -n3 --requeue\nsrun --mpi=pmix -n $((2 + ${{SLURM_RESTART_COUNT:-0}})) {APP}
[[ $SLURM_RESTART_COUNT ]] || {{ scontrol requeue $SLURM_JOB_ID; sleep 100; }}\n"
    );
    lab.write("job.sbatch", &script);
    let submitted = lab.start("rankscope submit job.sbatch -o run --wait");
    let job = lab.await_file("run/logs/slurm-job-id");
    eventually("the requeue", || {
        lab.ok(&format!("squeue -h -j {job} -o %r")).contains("BeginTime").then_some(())
    });
    lab.ok(&format!("scontrol update job={job} StartTime=now"));
    assert!(submitted.wait().status.success());
    assert_steps(&lab.run("run/restart-1"), &[3]);
    let first = lab.run("run");
    assert_eq!(
        (&first.report["job"]["outcome"], &first.report["trust"]["ranks_captured"]),
        (&json!("killed"), &json!(2))
    );
}

#[test]
fn an_ordinary_user_with_awkward_paths() {
    require!(Cluster, Program("setpriv"));
    let lab = lab_with(Mpi::OpenMpi);
    let folder = "it's a \"$dir\" 100%j";
    lab.write(
        &format!("{folder}/my job.sbatch"),
        &format!("#!/bin/sh\n#SBATCH -N2\nsrun --mpi=pmix --export=ALL ../{APP}\n"),
    );
    lab.write(
        &format!("{folder}/my job.yaml"),
        "command: [../imbalance, 0, 1, 1, 5]\nranks: 2\nlauncher_args: --mpi=pmix\nenv: {SECRET: hunter2}\n",
    );
    lab.write(
        "as-user",
        "#!/bin/bash -e\ncd it*\nexport TOKEN=hunter2\nrankscope submit 'my job.sbatch' --wait -o 'a $run ' >/dev/null\nrankscope run 'my job.yaml' -o 'b;run'\n",
    );
    assert_eq!(
        lab.ok("chown nobody it* && setpriv --reuid=nobody --regid=nogroup --clear-groups ./as-user"),
        "total 1 after 5 steps\n"
    );
    for name in ["a $run ", "b;run"] {
        assert_steps(&lab.run(&format!("{folder}/{name}")), &[2]);
    }
    assert_eq!(lab.ok("find it*/*run* ! -user nobody; grep -rl hunter2 it*/*run* || true"), "");
}

#[test]
fn a_dry_run_prints_a_script_and_makes_nothing() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    lab.write(
        "job.sbatch",
        "#!/bin/bash\r\n#SBATCH -N2\r\n\r\n# comment\r\n#SBATCH -t 5\r\necho hi\r\n#SBATCH --ignored\r\n",
    );
    let printed = lab.ok("rankscope submit job.sbatch -o run --dry-run");
    assert!(printed.starts_with(
        "#!/bin/bash\n#SBATCH --job-name=job.sbatch\n#SBATCH -N2\n\n# comment\n#SBATCH -t 5\n# rankscope"
    ));
    assert!(!lab.path("run").exists());
    let job =
        lab.ok("rankscope submit job.sbatch -o run --sbatch=--hold").replace("Submitted batch job ", "");
    assert_eq!(
        lab.ok(&format!("scontrol write batch_script {} -", job.trim())).trim_end(),
        printed.trim_end()
    );
    assert_eq!(lab.run("run").report["job"]["outcome"], "running");
}

#[test]
fn exec_and_env_need_no_supervisor() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    assert_eq!(
        lab.ok(&format!("srun --mpi=pmix -N3 rankscope exec -o wrapped {APP}")),
        "total 3 after 5 steps\n"
    );
    lab.ok(&format!(
        "eval \"$(rankscope env -o shell)\"; srun --mpi=pmix -N2 {APP} | sed s/a/b/; mpirun -n 3 {APP}"
    ));
    assert_steps(&lab.run("shell"), &[2, 3]);
    let wrapped = lab.run("wrapped");
    assert_steps(&wrapped, &[3]);
    assert_eq!(wrapped.report["job"]["outcome"], "completed");
    // A later launch joins the run, and the report notices.
    lab.ok(&format!("srun --mpi=pmix -N2 rankscope exec -o wrapped {APP}"));
    assert_steps(&lab.run("wrapped"), &[3, 2]);
    assert_eq!(lab.sh("rankscope exec -o wrapped ls /missing").status.code(), Some(2));
    assert_eq!(lab.run("wrapped").report["job"]["outcome"], "failed");
}

#[test]
fn mpirun_over_ssh_gets_an_agent_on_each_host() {
    require!(Cluster, Tool("mpich"));
    let launchers = [
        (
            Mpi::OpenMpi,
            "mpirun --mca plm_rsh_agent $PWD/ssh --mca oob_tcp_if_include eth0 -H n1,n2:2,n3 -n 4",
        ),
        (Mpi::Mpich, "mpirun -launcher ssh -launcher-exec $PWD/ssh -hosts n1,n2,n3 -n 4"),
    ];
    for (mpi, mpirun) in launchers {
        let lab = lab_with(mpi);
        // Like ssh, it starts the remote command with a fresh environment.
        let enter = r#""$REPOSITORY/slurm/cluster.sh" enter "$1" env -i PATH=/usr/bin:/bin sh -c "${*:2}""#;
        lab.write("ssh", &format!("#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nexec {enter}\n"));
        // The launcher needs n1's name and network, but this machine's processes, to enter the others.
        let job = format!("rankscope run -o run -- {mpirun} $PWD/{APP}");
        lab.write(
            "login",
            &format!("#!/bin/bash\nmount --bind \"$CLUSTER_DIR/hosts\" /etc/hosts && {job}\n"),
        );
        let output =
            lab.ok(r#"nsenter -t "$("$REPOSITORY/slurm/cluster.sh" pid n1)" -u -n unshare -m ./login"#);
        assert_eq!(output, "total 6 after 5 steps\n");
        let run = lab.run("run");
        assert_steps(&run, &[4]);
        assert_eq!(
            run.rows("SELECT name, method FROM nodes ORDER BY 1"),
            ["n1 reference", "n2 ping", "n3 ping"]
        );
    }
}

#[test]
fn ranks_that_cannot_be_profiled_run_untouched_and_are_named() {
    require!(Cluster);
    let lab = lab_with(Mpi::OpenMpi);
    lab.write("hide", "#!/bin/bash\n[[ $SLURM_PROCID == 1 ]] && exec env -i $(env | grep -E '^(PMIX|OMPI|SLURM_[^R])[A-Za-z0-9_]*=\\S*$') \"$@\"\nexec \"$@\"\n");
    assert_eq!(
        lab.ok(&format!("rankscope run -o hidden -- srun --mpi=pmix -N3 ./hide {APP}")),
        "total 3 after 5 steps\n"
    );
    let run = lab.run("hidden");
    assert!(
        run.warnings().starts_with("rank 1: no MPI call was seen") && run.warnings().contains("`env -i`")
    );
    assert_eq!(
        (&run.report["trust"]["ranks_captured"], &run.report["ranks"][1]["useful_ns"]),
        (&json!(2), &json!(null))
    );
    assert_eq!(run.rows("SELECT DISTINCT sender, receiver FROM messages"), ["2 0"]);

    // A serial stub of the kind that solvers ship: as a library with its own interface, and linked in.
    lab.write(
        "stub.c",
        "int MPI_Init(int *a, char ***b) { return 0; }\nint MPI_Barrier(int c) { return c; }\n",
    );
    lab.write("serial.c", "int MPI_Init(int *, char ***), MPI_Barrier(int);\nint main(void) { return MPI_Init(0, 0) + MPI_Barrier(42) - 42; }\n");
    lab.ok("cc -shared -fPIC -o libstub.so stub.c && cc -o foreign serial.c ./libstub.so && cc -o linked serial.c stub.c && cc -static -o static serial.c stub.c");
    assert!(
        lab.profile("srun -N2 ./foreign")
            .warnings()
            .starts_with("ranks 0-1: MPI was not recorded: its MPI library")
    );
    let linked = lab.profile("srun -N2 ./linked");
    assert!(
        linked.warnings().contains("links MPI statically")
            && linked.report["efficiency"]["parallel"].is_null()
    );
    lab.write("programs", "0 ./linked\n1 ./static\n");
    assert!(
        lab.profile("srun -N2 --multi-prog programs")
            .warnings()
            .contains("rank 1: no data: `./static` is linked statically")
    );
}
