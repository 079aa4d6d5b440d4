//! The command line as a user meets it, mistakes included.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, require};

#[track_caller]
fn assert_refused(lab: &Lab, line: &str, code: i32, message: &str) {
    let output = lab.sh(line);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(code) && output.stdout.is_empty() && said.contains(message),
        "{}: {said}",
        output.status
    );
}

#[test]
fn mistakes_are_refused_by_name_before_anything_is_made() {
    let lab = Lab::local();
    lab.write("job.yaml", "name: x\ncommand: ./app\n\nrank: 4\n");
    for command in ["run", "check", "submit"] {
        assert_refused(
            &lab,
            &format!("rankscope {command} job.yaml"),
            2,
            "error: job.yaml:4:1: unknown key `rank`. Did you mean `ranks`?",
        );
    }
    lab.write("srun.yaml", "command: ./app\nlauncher: srun\n");
    assert_refused(&lab, "rankscope run srun.yaml", 2, "no Slurm answers here");
    assert_refused(&lab, "rankscope run bin/rankscope", 2, "rankscope run -- bin/rankscope");
    assert_refused(&lab, "rankscope run -- ./missing", 127, "cannot run ./missing");
    assert_refused(&lab, "rankscope init", 2, "job.yaml exists already");
    assert_refused(&lab, "rankscope report nowhere", 2, "nowhere does not exist");
    assert_refused(&lab, "rankscope merge bin", 2, "bin holds no run");
    assert_refused(&lab, "rankscope report job.yaml", 1, "cannot read job.yaml");
    assert_refused(
        &lab,
        "echo 'echo hi' >script; rankscope submit script -o run",
        2,
        "starts with a line like #!/bin/bash",
    );
    assert_eq!(lab.ok("ls | xargs"), "bin job.yaml script srun.yaml\n");
}

#[test]
fn a_run_is_never_overwritten() {
    let lab = Lab::local();
    lab.ok("mkdir run && touch run/notes && rankscope run -o run -- true");
    let before = lab.ok("find run -type f | sort | xargs cksum");
    lab.write("job.sbatch", "#!/bin/sh\ntrue\n");
    for command in
        ["run -o run -- touch ran", "submit job.sbatch -o run", "exec -o run touch ran", "env -o run"]
    {
        assert_refused(&lab, &format!("rankscope {command}"), 2, "run already holds a run");
    }
    assert_eq!((lab.ok("find run -type f | sort | xargs cksum"), lab.path("ran").exists()), (before, false));
}

#[test]
fn a_users_own_files_in_the_run_directory_are_left_alone() {
    let lab = Lab::local();
    lab.ok("mkdir -p a/agents a/logs b c && touch a/agents/ppo.py a/logs/mine b/report.json c/nodes && rankscope run -o a -- true");
    assert!(lab.path("a/agents/ppo.py").exists() && lab.path("a/logs/mine").exists());
    for folder in ["b", "c"] {
        assert_refused(&lab, &format!("rankscope run -o {folder} -- true"), 2, "files by a run's names");
    }
}

#[test]
fn open_mpis_own_way_of_passing_variables_still_works() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    for hosts in ["", "-H localhost"] {
        assert_eq!(
            lab.ok(&format!("rankscope run -- mpirun -n 1 {hosts} --mca mca_base_env_list A=1 printenv A")),
            "1\n"
        );
        assert_eq!(
            lab.ok(&format!(
                "OMPI_MCA_mca_base_env_list=A=2 rankscope run -- mpirun -n 1 {hosts} printenv A"
            )),
            "2\n"
        );
    }
}

#[test]
fn a_bare_program_keeps_its_input_output_signals_and_code() {
    let lab = Lab::local();
    // The shell blocks signals while it starts a command, so it reads its own state first.
    let job = "sh -c 'while read -r l; do case $l in Sig[BI]*) echo $l; esac; done </proc/$$/status; cat; ls /proc/$$/fd; exit 42'";
    let [plain, profiled] =
        ["", "rankscope run -o run --"].map(|ours| lab.sh(&format!("echo hello | nohup {ours} {job}")));
    assert_eq!(
        (profiled.status.code(), String::from_utf8(profiled.stdout)),
        (Some(42), String::from_utf8(plain.stdout))
    );
    let run = lab.run("run");
    assert_eq!(
        (&run.report["ranks"][0]["useful_ns"], &run.report["efficiency"]["parallel"]),
        (&json!(null), &json!(null))
    );
    assert_eq!(
        lab.sh("exec rankscope run -o term -- sh -c 'kill -TERM $$'").status.signal(),
        Some(libc::SIGTERM)
    );
}

#[test]
fn a_yaml_job_runs_in_its_folder_with_its_text_kept_as_text() {
    let lab = Lab::local();
    let yaml = "\u{feff}command: [printenv, A, B, PWD]\r\nenv: {A: 3.10, B: '$(touch x) `y` \"z\" ''q'''}\r\nsetup: [cd .]\r\n";
    lab.write("a folder/job.yaml", yaml);
    assert_eq!(
        lab.ok("rankscope run 'a folder/job.yaml'"),
        format!("3.10\n$(touch x) `y` \"z\" 'q'\n{}\n", lab.path("a folder").display())
    );
    assert!(lab.ok("rankscope check 'a folder/job.yaml'").contains("runs:   printenv A B PWD"));
    lab.write("bad.yaml", "command: touch ran\nsetup: [sh -c 'exit 4']\n");
    assert_refused(&lab, "rankscope run bad.yaml", 4, "setup failed at: sh -c 'exit 4'");
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_timeline_answers_by_itself_and_cannot_be_changed() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let run = lab.profile("mpirun -n 3 ./imbalance 0 1 1 2");
    lab.ok("rankscope merge run0 && cp run0/timeline.db 'file:my?.db' && rm -r run0");
    assert_eq!(lab.run("file:my?.db").report, run.report);
    let sql = |query: &str| format!("rankscope sql 'file:my?.db' \"{query}\"");
    let either =
        "SELECT count(*) AS n, char(27) AS text FROM events WHERE rank = 0 OR rank = '1' OR kind = 'mpi'";
    assert_eq!(lab.ok(&sql(either)), "n\ttext\n30\t\\u{1b}\n");
    assert_eq!(lab.ok(&format!("{} --json", sql("SELECT 1 WHERE 0"))), "[]\n");
    for query in ["DELETE FROM ranks", "VACUUM INTO 'copy'", "ATTACH 'copy' AS c", "PRAGMA user_version = 9"]
    {
        assert_refused(&lab, &sql(query), 1, "read-only");
    }
    assert_refused(&lab, &sql("SELECT nothing_here FROM events"), 1, "no such column: nothing_here");
    assert_refused(
        &lab,
        "rankscope report 'file:my?.db' --step 3",
        2,
        "there is no step 3: this run has step 0",
    );
    // Byte 63 is the end of SQLite's user_version.
    lab.ok("printf '\\011' | dd of='file:my?.db' bs=1 seek=63 conv=notrunc status=none");
    assert_refused(
        &lab,
        "rankscope report 'file:my?.db'",
        1,
        "a timeline of format 9, and this rankscope reads up to format 1",
    );
}

#[test]
fn a_terminal_gets_progress_bars() {
    require!(Program("script"));
    let lab = Lab::local();
    let screen =
        lab.ok("TERM=xterm script -qec 'stty cols 100 rows 30; rankscope run -o run -- true' /dev/null");
    assert!(
        screen.contains("\x1b[2K") && screen.contains(" merging ") && !screen.contains("rankscope: merging")
    );
}

#[test]
fn the_probe_goes_where_it_can_be_preloaded() {
    let lab = Lab::local();
    lab.ok("mkdir 'my home' && HOME=\"$PWD/my home\" rankscope run -o run -- true && ls run/probe/*/librankscope.so run/ranks/rank0.*");
    lab.ok(
        "rankscope run -o 'my run' -- true && ls .cache/rankscope/*/librankscope.so 'my run'/ranks/rank0.*",
    );
}

#[test]
fn doctor_tries_each_thing_and_gives_a_remedy() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let healthy = lab.ok("salloc -Q -N2 rankscope doctor");
    for line in [
        "ok    MPI         recorded a rank of Open MPI",
        "ok    Slurm",
        "is shared by 2 nodes",
        "ok    UDP         pings align",
        "CUPTI",
        "perf events",
    ] {
        assert!(healthy.contains(line), "no `{line}`");
    }
    let private = tempfile::tempdir_in("/tmp").unwrap();
    let sick = lab
        .sh(&format!("RANKSCOPE_CUPTI=/missing salloc -Q -N2 rankscope doctor {}", private.path().display()));
    let said = String::from_utf8(sick.stdout).unwrap();
    for line in [
        "FAIL  directory   0 of 2 nodes left data",
        "a file system that all nodes share",
        "FAIL  CUPTI",
        "set RANKSCOPE_CUPTI",
    ] {
        assert!(sick.status.code() == Some(1) && said.contains(line), "no `{line}`");
    }
}

#[test]
fn completions_are_a_script_that_bash_accepts() {
    assert!(
        Lab::local()
            .ok("eval \"$(rankscope completions bash)\"; complete -p rankscope")
            .contains("-F _rankscope")
    );
}

#[test]
fn completions_offer_no_internal_command() {
    let offer = r#"eval "$(rankscope completions bash)"
        COMP_WORDS=(rankscope s) COMP_CWORD=1; _rankscope rankscope s rankscope; echo "${COMPREPLY[@]}""#;
    assert_eq!(Lab::local().ok(offer), "submit status sql sweep\n");
}
