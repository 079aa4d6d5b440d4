//! A job's output and exit status are the same with rankscope as without, in whatever surroundings.

use std::process::Output;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::Need::{Program, Root};
use crate::support::{Lab, eventually, require};

/// `$LAB` is the test's folder.
const SMALL_JOBS: [&str; 14] = [
    "true",
    "sh -c 'echo out; echo err >&2; exit 42'",
    "sh -c 'kill -SEGV $$'",
    "sh -c 'echo before; kill -TERM $$'",
    "sh -c 'yes | head -n 2'",
    "sh -c 'ulimit -a; umask'",
    "sh -c 'rm -rf \"$LAB\"/runs/*; echo removed'",
    "sh -c 'head -c 300000 /dev/zero >\"$LAB/runs/large\"'",
    "grep -E '^Sig(Blk|Ign)' /proc/self/status",
    "ls /proc/self/fd",
    "cat",
    "awk 'BEGIN { while (n++ < 200000) all[n] = n; print length(all) }'",
    "perl -e 'if (fork) { wait; print $? >> 8, qq(\\n) } else { exit 5 }'",
    "perl -e '$size = 40e6; vec($text, $size, 8) = 1; print length $text'",
];
const SMALL_LIMITS: [&str; 13] = [
    "-f 0",
    "-f 1",
    "-f 100",
    "-v 200000",
    "-v 1000000",
    "-d 100000",
    "-n 16",
    "-n 32",
    "-u 8",
    "-u 70",
    "-s 256",
    "-l 0",
    "-t 5",
];
const MPI_JOBS: [&str; 4] = [
    "mpirun -n 2 \"$LAB/flood\"",
    "mpirun -q -n 2 sh -c '\"$LAB/flood\"; exit 3'",
    "\"$LAB/flood\"",
    "sh -c 'mpirun -n 1 \"$LAB/flood\" | tr a-z A-Z; exit 7'",
];
const MPI_LIMITS: [&str; 7] = ["-f 20000", "-v 1000000", "-d 200000", "-n 128", "-u 40", "-s 1024", "-l 0"];

/// Each is done as root, with mounts of its own.
const FOLDERS: [&str; 12] = [
    "export HOME=/missing",
    "unset HOME",
    "export XDG_CACHE_HOME=/proc/missing",
    "export RANKSCOPE_CACHE_DIR=/missing",
    "export RANKSCOPE_SPOOL_DIR=/missing",
    "export OMPI_MCA_orte_tmpdir_base=$LAB TMPDIR=/missing",
    "mount -t tmpfs -o size=12m tmpfs /dev/shm",
    "mount -t tmpfs -o size=4k,mode=777 tmpfs \"$LAB/runs\" && head -c 4096 /dev/zero >\"$LAB/runs/.full\"",
    "mount -t tmpfs -o size=64k,mode=777 tmpfs \"$LAB/runs\"",
    "mount -t tmpfs -o noexec,mode=777 tmpfs \"$LAB/home\"",
    "mount -t tmpfs -o ro tmpfs \"$LAB/home\"",
    "export OMPI_MCA_btl=self,tcp && mount -t tmpfs -o ro tmpfs /dev/shm",
];
/// Options of `env`, and redirections.
const INHERITANCES: [(&str, &str); 6] = [
    ("", ""),
    ("--ignore-signal=PIPE", ""),
    ("--ignore-signal=HUP,INT,XFSZ", ""),
    ("--ignore-signal=CHLD", ""),
    ("--block-signal=USR1,ALRM", ""),
    ("", "<&-"),
];

/// Runs a job with and without rankscope, as a user who has no other process.
#[track_caller]
fn assert_alike(lab: &Lab, folders: &[&str], limits: &[&str], (signals, streams): (&str, &str), job: &str) {
    let limits: String = limits.iter().map(|limit| format!("ulimit {limit} 2>&-; ")).collect();
    let run = |ours: &str| {
        lab.write("inner", &format!("ulimit -c 0; {limits}exec env {signals} {ours} {job} {streams}\n"));
        let user = 40_000 + std::process::id() % 20_000;
        // Open MPI crashes for a user who has neither an entry nor `HOME`.
        lab.write("passwd", &format!("ada:x:{user}:{user}::/missing:/bin/sh\n"));
        let start = format!("exec setpriv --reuid={user} --regid={user} --clear-groups bash \"$LAB/inner\"");
        lab.write(
            "outer",
            &format!(
                "set -e\nmount --bind passwd /etc/passwd\nexport LAB=$PWD HOME=$PWD/home\n{}\n{start}\n",
                folders.join("\n")
            ),
        );
        let line = "rm -rf runs home; mkdir -m 777 runs home; exec timeout -k 5 120 unshare --mount bash outer <<<input";
        let Output { status, stdout, stderr } = lab.command(line).output().unwrap();
        eprintln!("{}{}{}", lab.read("outer"), lab.read("inner"), String::from_utf8_lossy(&stderr));
        // The report follows our notes, and all that the job says comes before it.
        let stderr = String::from_utf8(stderr).unwrap();
        let own = stderr.lines().take_while(|line| *line != "rankscope: merging");
        let own: Vec<String> = own.filter(|line| !line.starts_with("rankscope: ")).map(Into::into).collect();
        (status, String::from_utf8(stdout).unwrap(), own)
    };
    let bare = run("");
    assert_eq!(run("rankscope run -o \"$LAB/runs/run\" --"), bare);
}

/// `COMBINATIONS=200` tries that many.
#[test]
fn varied_jobs_under_varied_limits_and_missing_folders() {
    require!(Root, Program("setpriv"));
    let lab = Lab::local();
    lab.compile("tests/programs/flood.c");
    for seed in 0..std::env::var("COMBINATIONS").map_or(12, |count| count.parse().unwrap()) {
        eprintln!("combination {seed}");
        let random = &mut StdRng::seed_from_u64(seed);
        let is_mpi = random.random_bool(0.25);
        let (jobs, limits) =
            if is_mpi { (&MPI_JOBS[..], &MPI_LIMITS[..]) } else { (&SMALL_JOBS[..], &SMALL_LIMITS[..]) };
        let job = jobs.choose(random).unwrap();
        // mpirun itself needs its children and its input.
        let inheritance = INHERITANCES[..if is_mpi { 3 } else { INHERITANCES.len() }].choose(random).unwrap();
        let mut some = |all: &[&'static str]| {
            let count = random.random_range(0..3);
            all.sample(random, count).copied().collect::<Vec<_>>()
        };
        assert_alike(&lab, &some(&FOLDERS), &some(limits), *inheritance, job);
    }
}

#[test]
fn a_limit_that_only_rankscope_meets_leaves_the_exit_code_alone() {
    require!(Root, Program("setpriv"));
    let lab = Lab::local();
    for limit in [
        "-f 0",
        "-f 100",
        "-v 1000000",
        "-v 100000",
        "-u 1",
        "-u 3",
        "-u 5",
        "-u 8",
        "-n 8",
        "-n 6",
        "-s 128",
    ] {
        assert_alike(&lab, &["export RAYON_NUM_THREADS=128"], &[limit], ("", ""), "sh -c 'exit 7'");
        assert!(limit != "-v 1000000" || lab.path("runs/run/report.json").exists());
    }
}

#[test]
fn a_job_inherits_what_it_would_have() {
    require!(Root, Program("setpriv"));
    let lab = Lab::local();
    for inheritance in INHERITANCES {
        assert_alike(&lab, &[], &[], inheritance, "grep -sE '^(Sig(Blk|Ign)|input)' /proc/self/status -");
    }
}

#[test]
fn each_signal_arrives_once_whether_sent_to_rankscope_or_to_its_group() {
    use libc::{SIGCONT, SIGHUP, SIGINT, SIGPROF, SIGTERM, SIGURG, SIGUSR1, SIGWINCH};
    let lab = Lab::local();
    lab.ok("cc -o signals \"$REPOSITORY/tests/programs/signals.c\"");
    let job = lab.start("exec env --ignore-signal=HUP --block-signal=USR1 rankscope run -o run -- ./signals");
    lab.await_file("pid");
    let mut expected = String::new();
    let mut expect = |signal: i32| {
        expected += &format!("{signal}\n");
        eventually("a signal", || (job.stdout().len() >= expected.len()).then_some(()));
        assert_eq!(job.stdout(), expected);
    };
    for signal in [SIGURG, SIGWINCH, SIGCONT, SIGPROF, SIGHUP, SIGINT, SIGUSR1] {
        job.signal(signal);
        expect(signal);
        job.signal_group(signal);
        expect(signal);
        // A second copy would come before this one.
        job.signal(libc::SIGRTMAX());
        expect(libc::SIGRTMAX());
    }
    job.signal(SIGTERM);
    expect(SIGTERM);
    assert!(job.wait().status.success());
}

#[test]
fn signals_that_follow_each_other_closely_are_neither_merged_nor_reordered() {
    let lab = Lab::local();
    lab.ok("cc -o signals \"$REPOSITORY/tests/programs/signals.c\"");
    let job = lab.start("exec rankscope run -o run -- ./signals");
    lab.await_file("pid");
    (0..10).for_each(|_| job.signal(libc::SIGRTMIN() + 1));
    let expected = format!("{}\n", libc::SIGRTMIN() + 1).repeat(10);
    eventually("ten signals", || (job.stdout() == expected).then_some(()));
    job.signal(libc::SIGTERM);
    assert!(job.wait().status.success());
}

/// Types into an interactive shell, and waits for each answer.
const TYPIST: &str = r#"
import os, pty, select
pid, terminal = pty.fork()
if not pid:
    os.execvp("bash", ["bash", "--norc", "-i"])
def say(keys, answer):
    os.write(terminal, keys)
    heard = b""
    while answer not in heard:
        assert select.select([terminal], [], [], 60)[0], (keys, heard)
        heard += os.read(terminal, 999)
say(b"rankscope run -o run -- timeout 100 sh -c 'echo $((6*7)); while read -r x; do echo got$x; done'\n", b"42")
say(b"one\n", b"gotone")
say(b"\x1a", b"Stopped")
say(b"fg; echo code$?\n", b"done'")
say(b"two\n", b"gottwo")
say(b"\x03", b"rank")
"#;

#[test]
fn a_job_that_makes_a_process_group_keeps_its_terminal_and_the_groups_signals() {
    let lab = Lab::local();
    lab.write("typist.py", TYPIST);
    lab.ok("python3 typist.py");
    let job =
        lab.start("exec rankscope run -o other -- timeout 170 sh -c 'echo ready >ready; exec sleep 200'");
    lab.await_file("ready");
    job.signal_group(libc::SIGTERM);
    assert_ne!(job.wait().status.code(), Some(124));
}

#[test]
fn a_pipe_that_the_job_closes_is_closed() {
    let lab = Lab::local();
    let job = "sh -c 'echo said >&3; exec 3>&-; until [ -e closed ]; do sleep 0.02; done'";
    assert_eq!(
        lab.ok(&format!("rankscope run -o run -- {job} 3>&1 >/dev/null | {{ cat; touch closed; }}")),
        "said\n"
    );
}

#[test]
fn a_run_directory_that_is_full_for_a_while_loses_nothing() {
    require!(Root);
    let lab = Lab::local();
    lab.compile("tests/programs/steady.c");
    let job =
        "cat /dev/zero >small/filler; mpirun -n 2 ./steady 300 1 10000 & sleep 2; rm small/filler; wait";
    lab.write("outer", &format!("mount -t tmpfs -o size=30m tmpfs small\nrankscope run -o small/run -- sh -c '{job}'\ncp -a small/run ."));
    lab.ok("mkdir small && unshare --mount sh -e outer");
    let warnings = lab.run("run").warnings();
    assert!(
        warnings.ends_with("journal: No space left on device (os error 28)") && !warnings.contains('\n'),
        "{warnings}"
    );
    assert_eq!(lab.run("run").calls(1)["MPI_Barrier"], 600);
}

#[test]
fn a_small_dev_shm_is_left_to_the_job_which_is_still_profiled_in_full() {
    require!(Root);
    let lab = Lab::local();
    lab.compile("tests/programs/flood.c");
    let job =
        "rankscope run -o run -- sh -c \"mpirun -n 6 ./flood && du -sk /dev/shm/rankscope-* | cut -f1\"";
    let output = lab.ok(&format!(
        "unshare --mount sh -c 'mount -t tmpfs -o size=32m tmpfs /dev/shm && {job}; ls /dev/shm'"
    ));
    // The agent's lock and its bell have a page each.
    assert_eq!(
        output,
        format!("done\n{}\n", 2 * lab.ok("getconf PAGESIZE").trim().parse::<u32>().unwrap() / 1024)
    );
    let run = lab.run("run");
    run.assert_whole(6);
    assert_eq!(run.number("SELECT count(*) FROM messages"), 3600);
    assert_eq!(run.number("SELECT count(DISTINCT rank) FROM samples"), 6);
}
