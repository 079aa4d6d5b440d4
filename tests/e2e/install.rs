//! Both ways of installing give a `rankscope` that needs nothing of the checkout that it was built from.
//!
//! The commands are those of the README. Only Cargo's settings differ: nothing is optimised, and the two
//! builds share their compiled dependencies.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, repository, require, tools};

/// Makes `checkout` a repository with the working tree's files. They keep their times, and the commit its
/// hash, so that Cargo builds only what has changed since the last test.
const PREPARE: &str = r#"
    mkdir checkout cargo-home
    git -C "$REPOSITORY" ls-files -z --cached --others --exclude-standard |
        tar -C "$REPOSITORY" --null --ignore-failed-read -T - -c | tar -C checkout -x
    cd checkout
    sed -i '/\.opt-level/d' Cargo.toml && touch -r "$REPOSITORY/Cargo.toml" Cargo.toml
    export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE=2000-01-01T00:00:00Z}
    git init -q && git add -A && git -c commit.gpgsign=false commit -qm "The working tree"
    mkdir target && ln -s "$REPOSITORY/target/tools" target/tools
    cd ..
    # Cargo keeps its own checkout of a repository in its home.
    for shared in registry config.toml; do ln -s "${CARGO_HOME:-$HOME/.cargo}/$shared" cargo-home; done
    export CARGO_HOME=$PWD/cargo-home CARGO_TARGET_DIR=$PWD/target CARGO_INCREMENTAL=0 RANKSCOPE_QUICK_PROBE=1
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
"#;

/// Runs commands beside a fresh `checkout`, and returns `$OUT`, the only thing that is left of them.
fn build(commands: &str) -> TempDir {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let turn = File::create(scratch.join("install.lock")).unwrap();
    turn.lock().unwrap();
    // What was compiled is kept for the next build, under a name that no binary knows.
    let (site, kept) = (scratch.join("install"), scratch.join("install-kept"));
    let _ = fs::remove_dir_all(&site);
    fs::create_dir(&site).unwrap();
    let _ = fs::rename(&kept, site.join("target"));

    let out = tempfile::tempdir().unwrap();
    let mut bash = Command::new("nice");
    bash.args(["-n", "10", "bash", "-eo", "pipefail", "-c", &format!("{PREPARE}{commands}")]);
    let status = bash.current_dir(&site).env("REPOSITORY", repository()).env("OUT", out.path()).status();

    let _ = fs::rename(site.join("target"), kept);
    fs::remove_dir_all(site).unwrap();
    assert!(status.unwrap().success(), "`{commands}` failed");
    out
}

/// A lab in which `installed` is that folder, and which lacks the tests' own `rankscope`.
fn lab_with(installed: &TempDir) -> Lab {
    let lab = Lab::local();
    lab.ok(&format!(r#"rm bin/rankscope && mv {} installed"#, quoted(installed.path())));
    lab
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

/// Profiles ten steps of LAMMPS into `run`, with the `rankscope` that `setup` puts on the path.
fn assert_profiles_lammps(lab: &Lab, setup: &str, run: &str) {
    let output = lab.ok(&format!(
        r#"set -e; {setup}
        mkdir -p elsewhere && cd elsewhere && cp "$REPOSITORY/examples/slab.in" .
        rankscope run -o ../{run} -- mpirun -n 2 lmp -in slab.in -var steps 10 -log none
        ln -sf "$(command -v rankscope)" ../bin"#
    ));
    assert!(output.contains("on 2 procs for 10 steps with 11200 atoms"), "{output}");
    let run = lab.run(run);
    run.assert_whole(2);
    // The ranks trade their ghost atoms at every step.
    assert!(run.number("SELECT count(*) FROM messages WHERE sender = 0 AND receiver = 1") >= 10);
    // Only an agent takes samples.
    assert!(run.number("SELECT count(*) FROM samples WHERE module LIKE '%liblammps%'") > 0);
    assert!(lab.read(&format!("{}/report.html", run.name)).contains("<html"));
    lab.ok("rm bin/rankscope");
}

#[test]
fn cargo_installs_it_from_a_git_repository() {
    require!(Program("git"), Program("lmp"), Program("mpirun"));
    let installed = build(r#"CARGO_INSTALL_ROOT=$OUT cargo install --locked --git "file://$PWD/checkout""#);
    let lab = lab_with(&installed);
    assert_eq!(lab.ok("ls installed/bin"), "rankscope\n");
    assert_profiles_lammps(&lab, "PATH=$PWD/installed/bin:$PATH", "run");
}

#[test]
fn the_tarball_works_wherever_it_is_unpacked_and_on_glibc_2_28() {
    require!(Program("git"), Program("lmp"), Program("mpirun"), Program("man"), Program("patchelf"));
    require!(Program("modulecmd"), Tool("lmod"), Tool("glibc"), Tool("mpich"));
    let packed = build(r#"make -C checkout dist && mv target/dist/*.tar.gz "$OUT""#);
    let lab = lab_with(&packed);
    let name = format!("rankscope-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    lab.ok(&format!("tar -xf installed/{name}.tar.gz && mv {name} unpacked"));

    let load = r#"eval "$(modulecmd bash use "$PWD/unpacked/modulefiles")"
        eval "$(modulecmd bash load rankscope)""#;
    assert_profiles_lammps(&lab, load, "run");
    assert_modulefile_loads(&lab, "modulecmd");
    assert_modulefile_loads(&lab, &quoted(&tools().join("lmod/lmod/lmod/libexec/lmod")));
    assert_has_help_files(&lab);
    assert_runs_on_glibc_2_28(&lab);
}

/// From its own folder and through a link, with and without a `MANPATH`.
fn assert_modulefile_loads(lab: &Lab, module_command: &str) {
    lab.ok("mkdir -p site/rankscope && ln -sf \"$PWD\"/unpacked/modulefiles/rankscope/* site/rankscope");
    for (folder, variables) in [("unpacked/modulefiles", ""), ("site", "MANPATH=/usr/share/man")] {
        let found = lab.ok(&format!(
            r#"export PATH=/usr/bin:/bin MODULEPATH=$PWD/{folder} {variables}
            before="$PATH ${{MANPATH-unset}}"
            eval "$({module_command} bash load rankscope)"
            command -v rankscope && man -w rankscope
            eval "$({module_command} bash unload rankscope)"
            [[ "$PATH ${{MANPATH-unset}}" == "$before" ]]"#
        ));
        let expected = ["unpacked/bin/rankscope", "unpacked/share/man/man1/rankscope.1"];
        assert_eq!(found.lines().map(PathBuf::from).collect::<Vec<_>>(), expected.map(|it| lab.path(it)));
    }
}

fn assert_has_help_files(lab: &Lab) {
    let page = |name: &str| lab.ok(&format!("MANWIDTH=200 man -M unpacked/share/man {name}"));
    assert!(page("rankscope").contains("rankscope-submit(1)") && !page("rankscope").contains("supervise"));
    assert!(page("rankscope-run").contains("--hang-timeout"));
    let bash = lab.ok(". unpacked/share/bash-completion/completions/rankscope && complete -p rankscope");
    assert!(bash.contains("-F _rankscope"));
    assert!(lab.read("unpacked/share/zsh/site-functions/_rankscope").starts_with("#compdef rankscope"));
    assert!(lab.read("unpacked/share/fish/vendor_completions.d/rankscope.fish").contains("-l hang-timeout"));
    lab.ok("unpacked/bin/rankscope check unpacked/share/doc/rankscope/configs/laptop.yaml");
}

/// The binary starts itself again as the agent, so naming the loader on the command line would not do.
/// A copy gets the old loader and libraries written into it, while LAMMPS keeps the system's.
fn assert_runs_on_glibc_2_28(lab: &Lab) {
    // conda's MPICH brings a libgcc_s that is as undemanding as RHEL's.
    let loaded = lab.ok(&format!(
        r#"set -e; tools={}
        old=$(echo "$tools"/glibc/*-conda-linux-gnu/sysroot/lib64)
        mkdir old && cp unpacked/bin/rankscope old
        patchelf --set-interpreter "$old/ld-2.28.so" old/rankscope
        patchelf --force-rpath --set-rpath "$old:$tools/mpich/lib" old/rankscope
        LD_TRACE_LOADED_OBJECTS=1 old/rankscope | grep -o '/[^ ]*' | xargs realpath | xargs -n 1 basename"#,
        quoted(&tools())
    ));
    assert!(loaded.contains("ld-2.28.so") && loaded.contains("libc-2.28.so"), "{loaded}");
    assert!(loaded.lines().all(|it| it.ends_with("-2.28.so") || it.starts_with("libgcc_s")), "{loaded}");
    assert_profiles_lammps(lab, "PATH=$PWD/old:$PATH", "run-on-2.28");
}
