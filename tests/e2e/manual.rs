//! The manual's links lead somewhere, and its examples work as they are written.

use std::fs;
use std::path::PathBuf;

use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, repository, require};

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    (docs
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([repository().join("README.md")]))
    .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
    .collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

/// The blocks of code in a language.
fn examples<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The first shell example on a page that has these words.
fn example(name: &str, words: &str) -> String {
    examples(&page(name), "sh").into_iter().find(|it| it.contains(words)).expect(words).into()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    // As GitHub names a heading.
    let anchor = |line: &str| -> String {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
    };
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_queries_find_rows_and_the_help_lists_the_manuals_tables() {
    let lab = Lab::local();
    lab.ok(r#"cp -r "$REPOSITORY/tests/fixtures/run-1" run"#);
    let run = lab.run("run");
    for name in ["gpu.md", "nccl.md", "nvtx.md", "openacc.md"] {
        let text = page(name);
        let queries = examples(&text, "sql");
        assert!(!queries.is_empty() && queries.iter().all(|query| !run.sql(query).is_empty()), "{name}");
    }
    let reference = page("sql.md");
    let tables: Vec<&str> =
        reference.lines().filter_map(|it| it.strip_prefix("| `")?.split('`').next()).collect();
    assert!(lab.ok("rankscope sql --help").contains(&format!("Tables: {}\n", tables.join(", "))));
    tables.iter().for_each(|table| drop(run.sql(&format!("SELECT * FROM {table} LIMIT 1"))));
}

#[test]
fn the_first_profile_shows_the_slow_rank() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    let commands = example("getting-started.md", "-o first");
    lab.ok(&format!("set -e; ln -s \"$REPOSITORY/examples\" .\n{commands}"));
    let run = lab.run("first");
    let busiest =
        run.report["ranks"].as_array().unwrap().iter().max_by_key(|rank| rank["useful_ns"].as_i64());
    assert_eq!(busiest.unwrap()["rank"], 2);
}

#[test]
fn the_hang_example_is_cancelled_and_its_deadlock_spelled_out() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("examples/patterns.c");
    let output = lab.sh(&example("findings.md", "./patterns hang"));
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && said.contains("This is a deadlock: ranks 0 → 3 → 0 each wait"),
        "{said}"
    );
}

#[test]
fn the_recipe_for_arrays_and_dependencies_works() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("job.sbatch", "#!/bin/sh\n#SBATCH --mem=100\nsrun sh -c 'echo $SLURM_JOB_ID' >>jobs\n");
    let printed = lab.ok(&format!("set -e\n{}\necho $id", example("slurm.md", "--parsable")));
    lab.await_jobs();
    let jobs = lab.read("jobs");
    assert_eq!((jobs.lines().count(), jobs.lines().nth(3)), (5, printed.lines().last()));
    assert_eq!(lab.run("after").report["job"]["outcome"], "completed");
}

/// `module` is a function that the login shell exports.
#[test]
fn a_queued_job_can_load_a_module() {
    require!(Cluster, Program("modulecmd"));
    let lab = Lab::on_cluster();
    lab.write("modules/solver", "#%Module\nsetenv SOLVER found\n");
    lab.write("job.sbatch", "#!/bin/bash\nmodule load solver\necho script $SOLVER >>seen\n");
    lab.write(
        "job.yaml",
        "command: echo file $SOLVER >>seen\nlauncher: srun\nranks: 1\nsetup: [module load solver]\nsweep: {repeats: 1}",
    );
    lab.ok(r#"set -e; module() { eval "$(modulecmd bash "$@")"; }; export -f module
        export MODULEPATH=$PWD/modules
        rankscope submit job.sbatch --wait; rankscope run job.yaml; rankscope sweep job.yaml"#);
    assert_eq!(lab.read("seen"), "script found\nfile found\nfile found\n");
}
