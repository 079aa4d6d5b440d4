use std::fs;

use proptest::prelude::*;

use super::*;

fn read(text: &str) -> Result<Job, ConfigError> {
    parse(Path::new("job.yaml"), PathBuf::from("/jobs"), text, Job::read)
}

/// The job whose file is `command: app` on line 1, then `rest`.
fn job(rest: &str) -> Job {
    read(&format!("command: app\n{rest}")).unwrap()
}

fn headline(error: ConfigError) -> String {
    error.to_string().lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_file_refused(text: &str, expected: &str) {
    assert_eq!(headline(read(text).unwrap_err()), format!("job.yaml:{expected}"));
}

/// As for [`job`], `rest` starts on line 2.
#[track_caller]
fn assert_refused(rest: &str, expected: &str) {
    assert_file_refused(&format!("command: app\n{rest}"), expected);
}

fn arguments(job: &Job) -> Vec<String> {
    job.slurm.iter().map(SlurmOption::argument).collect()
}

fn env_values(job: &Job) -> Vec<&str> {
    job.env.iter().map(|(_, value)| value.as_str()).collect()
}

fn load_bytes(bytes: &[u8]) -> Result<Job, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slab.yaml");
    fs::write(&path, bytes).unwrap();
    load(&path).map_err(|error| headline(error).replace(&format!("{}/", folder.path().display()), ""))
}

#[test]
fn every_key_is_read() {
    let text = "\
name: slab
command: lmp -in slab.in
launcher: srun
ranks: 8
launcher_args: [--mpi=pmix]
slurm: {nodes: 4, exclusive: true}
setup: [module load openmpi]
env: {OMP_NUM_THREADS: 1}
profile: {mpi: false, gpu: no, nccl: no, nvtx: no, openacc: no,
          cpu: false, buffer: 64M, agent: off, size_budget: 2GiB, live: off, on_finding: ./tell,
          hang_timeout: 10m, cancel_on_hang: true}
sweep: {matrix: {steps: [200, 400]}, repeats: 5}
";
    let expected = Job {
        name: "slab".into(),
        folder: "/jobs".into(),
        command: Command::Shell("lmp -in slab.in".into()),
        launcher: Some(Launcher::Srun),
        ranks: Some(8),
        launcher_args: vec!["--mpi=pmix".into()],
        slurm: vec![
            SlurmOption { name: "nodes".into(), value: Some("4".into()) },
            SlurmOption { name: "exclusive".into(), value: None },
        ],
        setup: vec!["module load openmpi".into()],
        env: vec![("OMP_NUM_THREADS".into(), "1".into())],
        profile: Profile {
            capture: None,
            mpi: false,
            gpu: GpuDetail::All(false),
            nccl: false,
            gloo: true,
            nvtx: false,
            openacc: false,
            cpu: false,
            buffer_bytes: 67_108_864,
            agent: false,
            live: false,
            on_finding: Some("./tell".into()),
            size_budget_bytes: Some(2_147_483_648),
            hang_timeout_s: Some(600.0),
            cancel_on_hang: true,
        },
    };
    assert_eq!(read(text).unwrap(), expected);
}

#[test]
fn only_the_command_is_required_and_empty_keys_count_as_absent() {
    let bare = job("");
    assert_eq!((bare.name.as_str(), bare.launcher, bare.ranks), ("job", None, None));
    assert_eq!((bare.profile.mpi, bare.profile.gpu, bare.profile.agent), (true, GpuDetail::All(true), true));
    assert_eq!(bare.profile.buffer_bytes, 8_388_608);
    assert_eq!(
        job("name:\nlauncher: ~\nranks:\nslurm:\nsetup: []\nenv: {}\nprofile:\n  mpi:\nsweep:\n---\n"),
        bare
    );
    assert_eq!(job("launcher: none").launcher, Some(Launcher::None));
}

#[test]
fn gpu_detail_is_a_switch_or_light_and_is_stored_as_typed() {
    for (typed, stored) in [("Light", r#""light""#), ("off", "false"), ("true", "true")] {
        let detail = job(&format!("profile: {{gpu: {typed}}}")).profile.gpu;
        assert_eq!(serde_json::to_string(&detail).unwrap(), stored);
        assert_eq!(serde_json::from_str::<GpuDetail>(stored).unwrap(), detail);
    }
    assert_refused("profile: {gpu: lite}", "2:16: `gpu` must be `true`, `false` or `light`, not `lite`");
}

#[test]
fn a_missing_or_empty_command_is_refused() {
    assert_file_refused("ranks: 2", "1:1: `command` is missing. Add a line like `command: ./app`");
    assert_file_refused("command:", "1:1: `command` is empty. Give the program to run");
    for empty in ["' '", "[]", "['', x]"] {
        assert_file_refused(
            &format!("command: {empty}"),
            "1:10: `command` is empty. Give the program to run",
        );
    }
}

#[test]
fn text_stays_as_typed_and_numbers_may_be_quoted() {
    let job = job("ranks: '4'\nenv: {A: 3.10, B: 007, C: 1e3, D: 0x10, E: on, F: ~, G: , H: $HOME}");
    assert_eq!(job.ranks, Some(4));
    assert_eq!(env_values(&job), ["3.10", "007", "1e3", "0x10", "on", "~", "", "$HOME"]);
    assert_eq!(read("command: true").unwrap().command, Command::Shell("true".into()));
    let words = vec!["sleep".into(), "1.50".into(), "".into()];
    assert_eq!(read("command: [sleep, 1.50, '']").unwrap().command, Command::Words(words));
}

#[test]
fn one_string_serves_for_a_list() {
    assert_eq!(job("launcher_args: -x 'A=b c'").launcher_args, ["-x", "A=b c"]);
    assert_eq!(job("setup: |\n  if a; then\n    b\n  fi\n").setup, ["if a; then\n  b\nfi"]);
    assert_refused(
        "launcher_args: -x 'A",
        "2:16: `launcher_args` has a quote that is never closed, or ends in a backslash",
    );
}

#[test]
fn an_error_shows_its_line_and_a_caret() {
    assert_eq!(
        read("command: app\nprofile:\n  bufer: 1M\n").unwrap_err().to_string(),
        "job.yaml:3:3: unknown key `bufer`. Did you mean `buffer`?\n  |   bufer: 1M\n  |   ^"
    );
}

#[test]
fn a_wrong_word_gets_the_nearest_right_one() {
    assert_refused("rank: 2", "2:1: unknown key `rank`. Did you mean `ranks`?");
    assert_file_refused("comand: app", "1:1: unknown key `comand`. Did you mean `command`?");
    assert_refused("nodes: 2", "2:1: unknown key `nodes`. It is a Slurm option, and belongs under `slurm:`");
    assert_refused("buffer: 1M", "2:1: unknown key `buffer`. It belongs under `profile:`");
    assert_refused("sweep: {repeat: 2}", "2:9: unknown key `repeat`. Did you mean `repeats`?");
    assert_refused("launcher: mpirn", "2:11: unknown launcher `mpirn`. Did you mean `mpirun`?");
    assert_refused(
        "launcher: flux",
        "2:11: unknown launcher `flux`. Use one of `srun`, `mpirun`, `torchrun`, `none`",
    );
    assert_refused(
        "launcher: srun -N2",
        "2:11: unknown launcher `srun -N2`. Its arguments belong under `launcher_args`",
    );
}

#[test]
fn a_wrong_value_says_what_is_expected() {
    assert_refused("ranks: 0", "2:8: `ranks` must be a whole number from 1 to 4294967295, not `0`");
    assert_refused("profile: {mpi: maybe}", "2:16: `mpi` must be `true` or `false`, not `maybe`");
    assert_refused("env: [A=1]", "2:6: `env` must be a mapping of `name: value` pairs, not a list");
    assert_refused(
        "env: {2A: 1}",
        "2:7: `2A` cannot name a variable. Use letters, digits and `_`, with no digit first",
    );
    assert_refused(
        "name: ../up",
        "2:7: `name` must be text that can be part of a file name, with no `/` or control character, \
         not `../up`",
    );
    assert_refused(
        "setup:\n- echo note: hi",
        "3:3: `setup` takes text here, not a mapping. Put quotes around text that contains `: ` or \
         starts with `{`",
    );
    assert_refused(
        "setup: ! grep x",
        "2:8: YAML reads `!` as a tag, which job files do not have. Put the whole value in quotes",
    );
}

#[test]
fn sizes_and_times_take_units() {
    let buffer = |text: &str| job(&format!("profile:\n  buffer: {text}")).profile.buffer_bytes;
    assert_eq!(["64KiB", "'65536'", "1.5 MB", "1g"].map(buffer), [65_536, 65_536, 1_572_864, 1_073_741_824]);
    assert_refused("profile: {buffer: 64}", "2:19: `buffer` must be a size from 64KiB to 1GiB, not `64`");
    assert_refused("profile: {buffer: 2G}", "2:19: `buffer` must be a size from 64KiB to 1GiB, not `2G`");

    let timeout = |text: &str| {
        read(&format!("command: app\nprofile:\n  hang_timeout: {text}")).ok()?.profile.hang_timeout_s
    };
    assert_eq!(["90", "0.5", "90s", "10M", "1.5h"].map(timeout), [90.0, 0.5, 90.0, 600.0, 5400.0].map(Some));
    assert_eq!(["0", "-1", "inf", "nan", "1e300", "10:00", "soon"].map(timeout), [None; 7]);
}

#[test]
fn slurm_options_take_any_spelling_and_keep_their_order() {
    let job = job("\
slurm:
  time: 10:00
  ntasks_per_node: 2
  --qos: low_prio
  N: 4
  -n: 8
  mail-type: [BEGIN, END]
  comment: true
  site-mode: on
");
    assert_eq!(
        arguments(&job).join(" "),
        "--time=10:00 --ntasks-per-node=2 --qos=low_prio --nodes=4 --ntasks=8 --mail-type=BEGIN,END \
         --comment=true --site-mode=on"
    );
}

#[test]
fn slurm_switches_are_on_or_off() {
    let given = |option: &str| arguments(&job(&format!("slurm:\n  {option}"))).join(" ");
    assert_eq!(
        ["exclusive: true", "exclusive:", "exclusive: ''", "exclusive: yes"].map(given),
        ["--exclusive"; 4]
    );
    assert_eq!(["exclusive: false", "exclusive: 'no'", "site-flag: false"].map(given), [""; 3]);
    assert_eq!(
        ["exclusive: user", "requeue: false", "site-flag: true", "site-flag: 'true'"].map(given),
        ["--exclusive=user", "--no-requeue", "--site-flag", "--site-flag=true"]
    );
}

#[test]
fn slurm_options_that_would_change_the_script_are_refused() {
    let wrap = "2:9: `wrap` would replace the job that rankscope queues. Put the command under `command`";
    assert_refused("slurm: {--wrap: ls}", wrap);
    assert_refused("slurm: {wra: ls}", wrap);
    assert_refused(r#"slurm: {J: "a\nb"}"#, "2:12: the value of `job-name` must not contain a line break");
    assert_refused(r#"slurm: {J: "a\0b"}"#, "2:12: a NUL character cannot be passed to a program");
    assert_refused(
        r#"slurm: {"a\nb": 1}"#,
        r"2:9: `a\nb` is not the name of a Slurm option. Write options like `nodes: 4`",
    );
    assert_refused("slurm:\n  account:", "3:3: the Slurm option `account` needs a value");
    assert_refused("slurm: {Z: 1}", "2:9: sbatch has no option `-Z`. Use the option's long name");
}

#[test]
fn duplicates_are_refused_in_any_spelling() {
    assert_refused("command: other", "2:1: duplicate key `command`, first set on line 1");
    assert_refused(
        "slurm:\n  ntasks-per-node: 1\n  ntasks_per_node: 2",
        "4:3: duplicate key `ntasks-per-node`, first set on line 3",
    );
    assert_refused("slurm: {N: 1, nodes: 2}", "2:15: duplicate key `nodes`, first set on line 2");
    assert_refused("---\ncommand: other", "2:1: a second YAML document starts here. A file holds one job");
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let job = job("\
x-small: &small {N: 1, time: 5}
x-site: &site {time: 60, account: lab}
ranks: &n 4
slurm:
  <<: [*small, *site]
  nodes: *n
");
    assert_eq!(arguments(&job), ["--time=5", "--account=lab", "--nodes=4"]);
}

#[test]
fn placeholders_take_the_first_value_quoted_or_not() {
    let text = "\
command: [{{ exe }}, --size={{n}}, '{{ odd }}']
ranks: {{ n }}
slurm: {time: {{ n }}:00, nodes: {{n}}}
sweep:
  matrix: {n: [2, 4], exe: ./app, odd: ['a: \"{{ n }}\"']}
";
    let job = read(text).unwrap();
    assert_eq!(job.command, Command::Words(vec!["./app".into(), "--size=2".into(), "a: \"{{ n }}\"".into()]));
    assert_eq!(job.ranks, Some(2));
    assert_eq!(arguments(&job), ["--time=2:00", "--nodes=2"]);
}

#[test]
fn an_unknown_placeholder_is_refused_at_its_own_line() {
    assert_refused(
        "setup: |\n  cd in\n  make {{ step }}\nsweep: {matrix: {steps: [1]}}",
        "4:8: `step` is not a parameter of `sweep.matrix`. Did you mean `steps`?",
    );
    assert_refused("sweep: {matrix: {n: []}}", "2:18: the parameter `n` has no values");
}

#[test]
fn braces_are_text_in_a_file_with_no_matrix() {
    assert_eq!(env_values(&job("env:\n  A: x {{ n }} {{.Id}}")), ["x {{ n }} {{.Id}}"]);
    assert_refused(
        "ranks: {{ n }}",
        "2:8: `ranks` must be a whole number from 1 to 4294967295, not `{{ n }}`. Placeholders are filled \
         from `sweep.matrix`",
    );
}

#[test]
fn bombs_are_refused() {
    let refusal = |text: String| headline(read(&text).unwrap_err()).split_once(": ").unwrap().1.to_owned();
    let levels = |count: usize, width: usize| -> String {
        let level = |i: usize| format!("x-{i}: &a{i} [{}]\n", format!("*a{}, ", i - 1).repeat(width));
        "x-0: &a0 lol\n".to_owned() + &(1..count).map(level).collect::<String>()
    };
    assert_eq!(refusal(levels(12, 9)), "anchors and aliases expand to more than 4 MiB");
    for deep in [levels(100, 1), "[".repeat(500_000), "- ".repeat(500_000), "{a: ".repeat(200_000)] {
        assert_eq!(refusal(deep), "values are nested more than 32 levels deep");
    }
    assert_eq!(refusal("command: &a [*a]".into()), "this alias is inside the value that it stands for");
    let (uses, value) = ("{{n}}".repeat(50_000), "x".repeat(500_000));
    let text = format!("command: {uses}\nsweep: {{matrix: {{n: {value}}}}}");
    assert_eq!(refusal(text), "placeholders expand to more than 4 MiB");
}

#[test]
fn a_missing_space_is_named_at_its_line() {
    let message = "expected `key: value` here, with a space after the colon";
    for rest in ["ranks:4", "ranks:4\n", "ranks:4\n\n# next\nname: x"] {
        assert_refused(rest, &format!("2:1: {message}"));
    }
    assert_refused("env:\n  A: 1\n  B=2\n  C: 3", &format!("4:3: {message}"));
}

#[test]
fn a_tab_is_named_at_its_line() {
    let message = "this line is indented with a tab. YAML allows only spaces";
    assert_refused("slurm:\n\tnodes: 4", &format!("3:1: {message}"));
    assert_refused("slurm:\n  nodes: 4\n\ttime: 5", &format!("4:1: {message}"));
    assert_refused("setup:\n\t- make", &format!("3:1: {message}"));
    assert_eq!(job("setup: |\n  a\n  \tb").setup, ["a\n\tb"]);
}

#[test]
fn errors_carry_no_terminal_escapes() {
    assert_eq!(
        read("command: a\x1b[2J").unwrap_err().to_string(),
        "job.yaml:1:11: the control character `\\u{1b}` is not allowed in YAML\n  | command: a\\u{1b}[2J\n  \
         |           ^"
    );
    assert_refused(
        r#"ranks: "\e[2J\u202e""#,
        r"2:8: `ranks` must be a whole number from 1 to 4294967295, not `\u{1b}[2J\u{202e}`",
    );
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let job = load_bytes(b"\xef\xbb\xbfcommand: app\r\nsetup: |\r\n  a\r\n  b\r\n").unwrap();
    assert_eq!((job.name.as_str(), job.command), ("slab", Command::Shell("app".into())));
    assert_eq!(job.setup, ["a\nb"]);
}

#[test]
fn the_folder_is_absolute() {
    assert_eq!(source::folder(Path::new("job.yaml")).unwrap(), std::env::current_dir().unwrap());
}

#[test]
fn what_is_not_a_job_file_is_named() {
    let refusal = |bytes: &[u8]| load_bytes(bytes).unwrap_err();
    let empty = "slab.yaml: the file is empty. It needs at least a line like `command: ./app`";
    assert_eq!([refusal(b""), refusal(b"# later\n---\n")], [empty; 2]);
    assert_eq!(
        refusal(b"command: app\n# caf\xe9"),
        "slab.yaml:2:6: the file is not UTF-8 text. Save it as UTF-8"
    );
    for script in ["#!/bin/bash\n#SBATCH -N2\nsrun app\n", "#SBATCH -N2\necho start: now\n"] {
        assert!(
            refusal(script.as_bytes()).starts_with("slab.yaml: this is a batch or shell script, not a YAML")
        );
    }

    let refusal = |path: &str| load(Path::new(path)).unwrap_err().to_string();
    assert_eq!(refusal("absent.yaml"), "absent.yaml: no such file");
    assert_eq!(refusal("."), ".: this is a directory. Give the path of a YAML job file");
    assert_eq!(refusal("/dev/zero"), "/dev/zero: the file is larger than 1 MiB, the limit for a job file");
}

#[test]
fn the_size_limit_is_exact() {
    let mut bytes = b"command: app\n".to_vec();
    bytes.resize(1_048_576, b'#');
    assert!(load_bytes(&bytes).is_ok());
    bytes.push(b'#');
    assert!(load_bytes(&bytes).is_err());
}

#[test]
fn an_alias_means_the_latest_anchor_of_its_name() {
    let job = job("env: {A: &a 1, B: *a, C: &a 2, D: &d 3, E: *a, F: &a 4, G: *d, H: x &a *a}");
    assert_eq!(env_values(&job), ["1", "1", "2", "3", "2", "4", "3", "x &a *a"]);
}

#[test]
fn what_yaml_1_2_allows_is_read() {
    let job = job(
        "x-a: &site.a 2\nx-b: &site.b 3\n\t\n\t# note\nranks: *site.a\nlauncher_args: [:a]\nsetup:\n-\tmake\n- |\n  \ta\n  b",
    );
    assert_eq!(job.ranks, Some(2));
    assert_eq!([job.launcher_args, job.setup].concat(), [":a", "make", "\ta\nb"]);
}

#[test]
fn a_question_mark_starts_a_key_only_before_a_space() {
    let job = job("launcher_args: [?a, ?, ??.txt, 'b?c', \"? d\"]\nenv:\n  ? A\n  : ?1");
    assert_eq!(job.launcher_args, ["?a", "?", "??.txt", "b?c", "? d"]);
    assert_eq!(job.env, [("A".into(), "?1".into())]);
}

#[test]
fn a_standard_tag_leaves_the_text_as_typed() {
    assert_eq!(env_values(&job("env: {A: !!int abc, B: !!bool 1, C: !!float 1.50}")), ["abc", "1", "1.50"]);
}

#[test]
fn unicode_separators_do_not_end_a_line() {
    assert_eq!(job("setup: a\u{2028}b # c\u{2029}d").setup, ["a\u{2028}b"]);
}

#[test]
fn a_key_in_braces_needs_no_value() {
    assert_eq!(
        arguments(&job("slurm: {hold:, time: 10:00, exclusive:}")),
        ["--hold", "--time=10:00", "--exclusive"]
    );
}

#[test]
fn a_placeholder_without_quotes_can_be_a_switch_or_nothing() {
    let job = job("ranks: {{ n }}\nslurm: {aa: {{ b }}, bb: '{{ b }}'}\nsweep: {matrix: {n: [~], b: true}}");
    assert_eq!((job.ranks, arguments(&job).join(" ")), (None, "--aa --bb=true".into()));
}

#[test]
fn options_override_the_file() {
    use clap::{Args, FromArgMatches};
    let file = job("profile: {buffer: 1M, mpi: no, cancel_on_hang: yes, capture: {delay: 1}}").profile;
    let with = |options: &str| {
        let command = ProfileOptions::augment_args(clap::Command::new("run").no_binary_name(true));
        let matches = command.try_get_matches_from(options.split_whitespace()).unwrap();
        ProfileOptions::from_arg_matches(&matches).unwrap().apply(&file)
    };
    assert_eq!(with(""), file);
    let both =
        "profile: {buffer: 2M, mpi: no, cancel_on_hang: yes, agent: no, capture: {cuda_profiler: yes}}";
    assert_eq!(with("--no-agent --buffer 2M --capture-cuda-profiler"), job(both).profile);
}

#[test]
fn the_published_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../configs/job.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, schema()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == schema(), "run this test with UPDATE_SCHEMA=1");
}

proptest! {
    #[test]
    fn no_text_causes_a_panic_or_an_escape(
        text in r#"(command: |slurm:|env:|sweep: \{matrix: \{n: 1\}\}\n|\{\{ ?[né] ?\}\}|<<: |&a |\*a|- |\\e|[\n\t \[\]{}:,"'|>!#?é\x1b]){0,24}"#
    ) {
        if let Err(error) = read(&text) {
            prop_assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}

#[test]
fn a_capture_window_has_one_trigger() {
    use rankscope_spool::capture::{Capture, Trigger};
    let window = |text: &str| job(&format!("profile: {{capture: {{{text}}}}}")).profile.capture;
    let capture = |trigger, duration_ns| Some(Capture { trigger, duration_ns });
    assert_eq!(
        window("delay: 10m, duration: 0.5"),
        capture(Trigger::Delay(600_000_000_000), Some(500_000_000))
    );
    assert_eq!(window("duration: 2s"), capture(Trigger::Delay(0), Some(2_000_000_000)));
    assert_eq!(window("cuda_profiler: true"), capture(Trigger::CudaProfiler, None));
    let range = Trigger::Range { name: "a step".into(), skip: 0, iterations: Some(3) };
    assert_eq!(window("iterations: 3, skip: 0, range: a step"), capture(range, None));
    assert_eq!([window(""), window("cuda_profiler: false")], [None, None]);
    for (text, refusal) in [
        (
            "delay: 1s, range: step",
            "2:32: only one of `delay`, `range` and `cuda_profiler` can open the window",
        ),
        ("skip: 2", "2:21: `skip` counts an NVTX range. Name one, as in `range: step`"),
        ("range: a, skip: -1", "2:37: `skip` must be a whole number, not `-1`"),
        ("dealy: 1s", "2:21: unknown key `dealy`. Did you mean `delay`?"),
    ] {
        assert_refused(&format!("profile: {{capture: {{{text}}}}}"), refusal);
    }
}

#[test]
fn text_copied_from_a_web_page_is_read_or_explained() {
    let pasted = "command:~app a~b\nenv:\n~ A:~ 1\nsetup:\n~~-~true\n".replace('~', "\u{a0}");
    let job = load_bytes(pasted.as_bytes()).unwrap();
    assert_eq!(job.command, Command::Shell("app a\u{a0}b".into()));
    assert_eq!((env_values(&job), job.setup.clone()), (vec!["1"], vec!["true".to_owned()]));
    assert!(headline(read("```yaml\ncommand: app\n```").unwrap_err()).contains("Remove the ``` lines"));
}
