//! What reaches `sbatch`, and what comes back from it and from the job.

use super::{SITE, TIMED_OUT, parts, stand_in};
use crate::support::Need::Cluster;
use crate::support::{Lab, eventually, require};

#[test]
fn the_whole_leading_comment_block_stays_before_the_first_command() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let header =
        "#SBATCH -H\n#DW jobdw capacity=1GB\n\n  # why\n#BB_LUA pool=fast\n#PBS -N translated\n#SITE \\\n";
    lab.write("job.sbatch", &format!("#!/bin/bash\n{header}true\n#DW too late\n"));
    let job = lab.ok("rankscope submit job.sbatch -o run --sbatch=--parsable");
    let queued = lab.ok(&format!("scontrol write batch_script {} -", job.trim()));
    let comments =
        queued.split_inclusive('\n').take_while(|line| line.trim().chars().next().is_none_or(|it| it == '#'));
    let comments: String = comments.collect();
    assert!(comments.contains(header) && !comments.contains("too late"), "{queued}");
    assert_eq!(lab.ok(&format!("squeue -h -o %j -j {job}")), "translated\n");
}

#[test]
fn lines_that_end_in_a_carriage_return_alone_are_refused() {
    let lab = Lab::local();
    for (script, line) in
        [("#!/bin/sh\r#SBATCH -N2\rtrue\r", 1), ("#!/bin/sh\n#SBATCH -N2\r#SBATCH -t5\rtrue\n", 2)]
    {
        lab.write("job.sbatch", script);
        let (code, _, error) = parts(lab.sh("rankscope submit job.sbatch -o run"));
        assert!(
            code == Some(2)
                && error.contains(&format!("job.sbatch:{line}: a line ends in a carriage return")),
            "{error}"
        );
        assert!(!lab.path("run").exists());
    }
    lab.write("job.sbatch", "#!/bin/sh\nprintf '50%%\r'\n");
    assert!(lab.ok("rankscope submit job.sbatch --dry-run").ends_with("printf '50%%\r'\n"));
}

#[test]
fn a_job_is_found_when_sbatch_does_not_name_it() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("job.sbatch", "#!/bin/sh\necho ran >>ledger\nexit 7\n");
    let gives_up = format!("echo 'sbatch: error: Batch job submission failed: {TIMED_OUT}' >&2; exit 1");
    let faults = [
        format!(r#""$real" "$@" >/dev/null; {gives_up}"#),
        format!(r#"(sleep 0.5; "$real" "$@") >/dev/null 2>&1 & {gives_up}"#),
        r#""$real" "$@" >/dev/null; kill -KILL $$"#.into(),
        r#"exec "$real" --quiet "$@""#.into(),
    ];
    let start = |(number, fault): (usize, &String)| {
        stand_in(&lab, "sbatch", fault);
        lab.ok(&format!("mv site site{number}"));
        lab.start(&format!(
            "PATH=$PWD/site{number}:$PATH rankscope submit job.sbatch --no-agent --wait -o run{number}"
        ))
    };
    for (number, job) in faults.iter().enumerate().map(start).collect::<Vec<_>>().into_iter().enumerate() {
        let (code, said, _) = parts(job.wait());
        let manifest: serde_json::Value =
            serde_json::from_str(&lab.read(&format!("run{number}/run.json"))).unwrap();
        assert_eq!(
            (code, said),
            (Some(7), format!("Submitted batch job {}\n", manifest["slurm_job_id"].as_str().unwrap()))
        );
    }
    assert_eq!(lab.read("ledger"), "ran\n".repeat(4));

    stand_in(&lab, "sbatch", &gives_up);
    let (code, _, error) =
        parts(lab.sh(&format!("{SITE} RANKSCOPE_SLURM_TIMEOUT=1 rankscope submit job.sbatch -o unsure")));
    assert!(code == Some(1) && error.contains("cannot tell whether Slurm took the job"), "{error}");
    assert!(lab.path("unsure/run.json").exists());
}

#[test]
fn a_queued_job_is_seldom_looked_at_and_its_output_is_shown_over_nfs() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.ok("cc -shared -fPIC -o nfs.so \"$REPOSITORY/tests/programs/stale_names.c\"");
    lab.write(
        "job.yaml",
        "command: echo short\nlauncher: none\nslurm: {hold: true, export: NONE}\nprofile: {agent: false}",
    );
    let began = std::time::Instant::now();
    let job = lab.start("OPENED=$PWD/opened LD_PRELOAD=$PWD/nfs.so exec rankscope run job.yaml -o run");
    eventually("a look at the queue", || job.stderr().contains("JobHeldUser").then_some(()));
    let opened = lab.read("opened");
    let looks =
        opened.lines().filter(|path| ["run.json", "job.out", "job.err"].iter().any(|it| path.ends_with(it)));
    // Two of them made the output files. Load can only make it look less often.
    assert!(looks.count() as f64 <= 2.0 + 4.0 * began.elapsed().as_secs_f64(), "{opened}");
    lab.ok("scontrol release $(cat run/logs/slurm-job-id)");
    assert_eq!(job.wait().stdout, b"short\n");
}
