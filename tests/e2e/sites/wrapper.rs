//! A job that has waited its turn runs, whatever keeps rankscope from its node.

use super::parts;
use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, require};

/// Each is done in the job's own folder, between `submit` and the job's start.
const FAULTS: [(&str, &str); 9] = [
    ("missing", "rm rankscope"),
    ("forbidden", "rm rankscope; echo >rankscope"),
    ("empty", "rm rankscope; install /dev/null rankscope"),
    // For 64-bit Arm.
    (
        "foreign",
        r"rm rankscope; cp /bin/true rankscope; printf '\267' | dd of=rankscope bs=1 seek=18 conv=notrunc",
    ),
    ("loader", "rm rankscope; sed s/ld-linux/ld-other/ /bin/true >rankscope; chmod +x rankscope"),
    ("crash", r"rm rankscope; printf '#!/bin/sh\nkill -ILL $$\n' >rankscope; chmod +x rankscope"),
    ("hang", r"rm rankscope; printf '#!/bin/sh\nexec sleep 200\n' >rankscope; chmod +x rankscope"),
    ("unreachable", "rm -r run"),
    ("damaged", "echo { >run/run.json"),
];

const SCRIPT: &str = r#"#!/usr/bin/env perl
#SBATCH -o out -e err --mem=10
$| = 1;
$SIG{USR1} = sub { $signals++ };
system("scancel --batch --signal=USR1 $ENV{SLURM_JOB_ID}");
select(undef, undef, undef, 0.02) until $signals;
print join("|", @ARGV), " after $signals signal, as ", $0 =~ s,.*/,,r, "\n";
exit 7;
"#;

#[test]
fn the_script_runs_once_as_it_would_have() {
    require!(Cluster, Program("perl"));
    let lab = Lab::on_cluster();
    lab.write("job.sbatch", SCRIPT);
    let submit = "RANKSCOPE_SLURM_TIMEOUT=$limit exec ./rankscope submit ../job.sbatch -o run --wait --sbatch=-H 'a  b' '' '$c'";
    let jobs = FAULTS.map(|(name, _)| {
        let limit = if name == "hang" { 1 } else { 30 };
        lab.start(&format!("limit={limit}; mkdir {name} && cd {name} && ln ../bin/rankscope . && {submit}"))
    });
    for (name, fault) in FAULTS {
        let job = lab.await_file(&format!("{name}/run/logs/slurm-job-id"));
        lab.ok(&format!("cd {name}; {fault}; scontrol release {job}"));
    }
    for ((name, _), job) in FAULTS.into_iter().zip(jobs) {
        let (code, out, err) =
            (job.wait().status.code(), lab.read(&format!("{name}/out")), lab.read(&format!("{name}/err")));
        assert_eq!(
            (code, out.as_str()),
            (Some(7), "a  b||$c after 1 signal, as slurm_script\n"),
            "{name}: {err}"
        );
        assert!(
            err.starts_with("rankscope: running the job without profiling") && err.lines().count() == 1,
            "{err}"
        );
    }
    let (code, _, error) = parts(lab.sh("rankscope report missing/run"));
    assert!(code == Some(1) && error.contains("left no profile"), "{error}");
}

#[test]
fn it_does_so_in_any_shell_and_with_nowhere_to_write() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    for shell in ["/bin/sh", "/bin/bash -e"] {
        lab.write(
            "job.sbatch",
            &format!("#!{shell}\nread -r line\necho \"$line $1 \\$ `echo x`\"\nexit 7\n"),
        );
        lab.ok("ln bin/rankscope gone && ./gone submit job.sbatch --dry-run >wrapped && rm gone && chmod +x wrapped");
        // A size limit of zero stands for full disks. Only pipes can then be written to.
        for setting in [":", "set -eu; export SHELLOPTS", "PATH=/nowhere", "ulimit -f 0"] {
            let job = lab.sh(&format!(
                "set -o pipefail; echo input | ({setting}; TMPDIR=$PWD exec ./wrapped one) 2>&1 | tail -1"
            ));
            assert_eq!(parts(job), (Some(7), "input one $ x\n".into(), String::new()), "{shell} {setting}");
        }
    }
}

#[test]
fn a_sweeps_task_runs_once_and_the_verdict_says_why_it_has_no_time() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write(
        "s.yaml",
        "command: echo {{ word }} >>ran\nsweep: {matrix: {word: [a, \"b'\"]}, repeats: 2, build: rm bin/rankscope}",
    );
    let (code, verdict, _) = parts(lab.sh("rankscope sweep s.yaml -o history"));
    assert!(code == Some(1) && verdict.contains("it ran without profiling"), "{verdict}");
    assert!(verdict.contains("bin/rankscope") && verdict.contains("No such file"), "{verdict}");
    assert_eq!(lab.ok("sort ran"), "a\na\nb'\nb'\n");
}
