use proptest::prelude::*;
use rankscope_history::{Better, Scaling, Timing};

use super::*;

fn read(text: &str) -> Result<Sweep, String> {
    let sweep = parse(Path::new("s.yaml"), PathBuf::from("/jobs"), text, Sweep::read);
    sweep.map_err(|error| error.to_string().lines().next().unwrap().to_owned())
}

fn labels(section: &str) -> Vec<String> {
    read(&format!("command: app\nsweep: {section}")).unwrap().points.iter().map(|it| it.0.label()).collect()
}

#[track_caller]
fn assert_refused(section: &str, expected: &str) {
    let refusal = read(&format!("command: app\nsweep: {section}")).unwrap_err();
    assert!(refusal.contains(expected), "{refusal}");
}

/// The command of a file in which `x` has this one value, given as JSON.
fn command(template: serde_json::Value, value: serde_json::Value) -> Result<Command, String> {
    Ok(read(&format!("command: {template}\nsweep: {{matrix: {{x: [{value}]}}}}"))?.points.remove(0).1.command)
}

fn output(command: Command) -> String {
    let words = match command {
        Command::Shell(text) => vec!["bash".into(), "-c".into(), text],
        Command::Words(words) => words,
    };
    let output = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn points_come_in_file_order_without_the_excluded() {
    assert_eq!(labels("{}"), ["default"]);
    assert_eq!(
        labels("{matrix: {n: [2, 1], s: [a, b c]}}"),
        ["n=2 s=a", "n=2 s=\"b c\"", "n=1 s=a", "n=1 s=\"b c\""]
    );
    assert_eq!(
        labels("{exclude: [{n: [1, 2], s: a}, {n: 4, s: b}], matrix: {n: [1, 2, 4], s: [a, b]}}"),
        ["n=1 s=b", "n=2 s=b", "n=4 s=a"]
    );
    assert_eq!(labels("{matrix: {f: [[], [-a, -b], -a]}, exclude: [{f: [-a, -b]}]}"), ["f=\"\"", "f=-a"]);
    let text = "command: app {{ n }}\nsweep: {matrix: {n: [1, 2]}, exclude: {n: 1}}";
    let single = parse(Path::new("s.yaml"), PathBuf::new(), text, Job::read).unwrap();
    assert_eq!(single.command, Command::Shell("app 2".into()));
}

#[test]
fn every_setting_is_read() {
    let sweep = read(
        r"name: lj-{{ n }}
command: app
sweep:
  matrix: {n: [1, 2], cc: [gcc, clang]}
  build: [git pull, make CC={{ cc }}]
  warmup: 1
  threshold: 0.5 %
  time: window
  scaling: Weak
  figures: {rate: {pattern: 'rate (\S+)', better: higher}}",
    )
    .unwrap();
    assert_eq!((sweep.name.as_str(), sweep.points[2].1.name.as_str()), ("lj-n", "lj-2"));
    assert_eq!(sweep.builds, ["git pull\nmake CC=gcc", "git pull\nmake CC=clang"]);
    let (settings, criteria) = (&sweep.settings, &sweep.settings.criteria);
    assert_eq!((settings.repeats, settings.warmup, settings.retries, settings.keep), (5, 1, 2, 7));
    assert_eq!((criteria.threshold, criteria.time, criteria.scaling), (0.005, Timing::Window, Scaling::Weak));
    assert_eq!(criteria.figures, [("rate".to_owned(), Better::Higher)]);
}

#[test]
fn mistakes_are_refused_by_name() {
    assert_refused("{matrix: {n: [1, 1]}}", "`n` has the value `1` twice");
    assert_refused(
        "{matrix: {size: [1]}, exclude: [{sise: 1}]}",
        "`sise` is not a parameter of `sweep.matrix`. Did you mean `size`?",
    );
    assert_refused("{matrix: {n: [1, 2]}, exclude: [{n: 3}]}", "`3` is not a value of `n`");
    assert_refused("{matrix: {n: [1, 2]}, exclude: [{n: [1, 2]}]}", "leaves no point");
    assert_refused("{threshold: 0.05}", "a percentage with its sign");
    assert_refused("{figures: {r: {pattern: 'r (.*)'}}}", "needs a `pattern`, and `better: higher`");
    assert_refused("{figures: {r: {pattern: 'r .*', better: lower}}}", "needs parentheses");
    assert_refused("{figures: {r: {pattern: '(', better: lower}}}", "not a regular expression");
    assert_refused("{on_regression: 'echo {{ n }}'}", "has no placeholders");
    assert_refused("{build: 'make {{ n }}'}", "`n` is not a parameter");
    assert_refused("{}\nslurm: {array: 1-3}", "cannot have the Slurm option `array`");
    assert_refused("{matrix: {n: [1, many]}}\nranks: {{ n }}", "not `many`");
}

#[test]
fn ten_thousand_runs_are_the_limit() {
    let values = |count: u32| format!("{:?}", Vec::from_iter(0..count));
    assert_eq!(labels(&format!("{{matrix: {{a: {}, b: {}}}}}", values(40), values(50))).len(), 2000);
    assert_refused(
        &format!("{{matrix: {{a: {}}}, repeats: 100, warmup: 1}}", values(100)),
        "has 10100 runs (100 points x 101)",
    );
    assert_refused("{repeats: 4294967295, warmup: 4294967295}", "the limit is 10,000");
    let huge: Vec<String> = (0..200).map(|name| format!("p{name}: {}", values(10))).collect();
    assert_refused(&format!("{{matrix: {{{}}}}}", huge.join(", ")), "too many runs");
    assert_refused(
        &format!("{{matrix: {{{}}}, exclude: {{p0: 0}}}}", huge.join(", ")),
        "too many combinations",
    );
}

#[test]
fn a_list_is_several_arguments_and_text_is_one() {
    use serde_json::json;
    let shown = |template, value| output(command(template, value).unwrap());
    for template in [json!("printf '<%s>' 0 {{ x }}"), json!(["printf", "<%s>", "0", "{{ x }}"])] {
        assert_eq!(shown(template.clone(), json!(["-a", "b c"])), "<0><-a><b c>");
        assert_eq!(shown(template.clone(), json!("-a b")), "<0><-a b>");
        assert_eq!(shown(template.clone(), json!("")), "<0><>");
        assert_eq!(shown(template, json!([])), "<0>");
    }
    let own_option = command(json!(["bash", "run.sh", "-c", "{{ x }}"]), json!("a b")).unwrap();
    assert_eq!(own_option, Command::Words(["bash", "run.sh", "-c", "a b"].map(String::from).into()));
    assert_eq!(shown(json!("echo $(( {{ x }} * 2 ))"), json!(21)), "42\n");
    let sweep =
        read("command: a\nlauncher_args: -x A={{ x }} '{{ x }}'\nsweep: {matrix: {x: \"it's 1\"}}").unwrap();
    assert_eq!(sweep.points[0].1.launcher_args, ["-x", "A=it's 1", "it's 1"]);
}

#[test]
fn a_value_that_would_be_evaluated_is_refused() {
    for template in [
        "eval echo {{ x }}",
        "srun bash -lc 'echo {{ x }}'",
        "ssh host \"echo {{ x }}\"",
        "echo $(( {{ x }} + 1 ))",
        "[[ -n a && {{ x }} -gt 1 ]]",
        "cat <<'END'\n{{ x }}\nEND",
        "bash <<END\necho {{ x }}\nEND",
    ] {
        let refusal = command(template.into(), "a b".into()).unwrap_err();
        assert!(refusal.contains("cannot be kept as data"), "{refusal}");
        command(template.into(), "ab".into()).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..Default::default() })]

    #[test]
    fn a_real_shell_reads_any_value_as_data(value in r#"(\$\(echo no\)|`echo no`|\$HOME|END|\{\{ x \}\}|[ -~\né]){1,8}\."#) {
        let places = [
            "printf '<%s>' {{ x }}",
            "printf '<%s>' \"{{ x }}\" # it's {{ x }}",
            "printf %s '<{{ x }}>'",
            "printf %s $'\\x3c{{ x }}\\x3e'",
            "printf '<%s>' \"$(printf %s {{ x }})\"",
            "printf '<%s>' \"`printf %s {{ x }}`\"",
            "(a={{ x }}; : $((1 << 2)) \\'; printf '<%s>' \"$a\")",
            "head -c -1 <<END\n<{{ x }}>\nEND",
            ": <<'END'\nit's\nEND\nsh -c 'printf \"<%s>\" \"$0\"' {{ x }}",
        ];
        let expected = format!("<{value}>");
        prop_assert_eq!(output(command(places.join("\n").into(), value.clone().into()).unwrap()), expected.repeat(places.len()));
        let listed = serde_json::json!(["sh", "-c", "printf '<%s>' {{ x }}"]);
        prop_assert_eq!(output(command(listed, value.into()).unwrap()), expected);
    }

    #[test]
    fn no_shell_text_causes_a_panic(text in r#"(\{\{ x \}\}|<<-?|\$\(|\[\[ | -gt |[\n\t '"`\\()$#;&éE]){1,30}"#) {
        let _ = command(text.into(), "a b".into());
    }
}
