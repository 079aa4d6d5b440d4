//! The agents' step and the prolog that starts it, among a site's plugins, prologs and networks.

use super::{SITE, TIMED_OUT, parts, stand_in};
use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, require};

const CLOCKS: &str = "SELECT method FROM nodes ORDER BY name";

/// Writes a stand-in for `srun` that does something more before it starts the agents.
fn before_agents(lab: &Lab, lines: &str) {
    stand_in(
        lab,
        "srun",
        &format!("cd \"$lab\"\nif [[ $* == *' agent '* ]]; then\n{lines}\nfi\nexec \"$real\" \"$@\""),
    );
}

#[test]
fn agents_start_on_the_host_whatever_the_environment_asks_of_plugins() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let version = r#"$(srun --version | awk -F'[ .]' '{ print $2 * 65536 + $3 * 256 + $4 }')"#;
    lab.ok(&format!(
        "cc -DVERSION={version} -shared -fPIC -o site.so \"$REPOSITORY/tests/programs/site_container.c\""
    ));
    lab.ok("mkdir etc && cp \"$SLURM_CONF\" etc && echo \"required $PWD/site.so\" >etc/plugstack.conf");
    let site = "SLURM_CONF=$PWD/etc/slurm.conf";
    let images = ["PYXIS_CONTAINER_IMAGE=a", "SITE_IMAGE=a", "_SLURM_SPANK_OPTION_pyxis_container_image=a"];
    assert!(!lab.sh(&format!("{site} {} srun true", images[1])).status.success());
    lab.ok(&format!("salloc -Q -N2 env {site} {} rankscope run -o run -- true", images.join(" ")));
    assert_eq!(lab.ok("ls run/nodes | wc -l"), "2\n");

    // An srun that cannot do without a variable of the site's still gets it.
    before_agents(&lab, "[[ $PROJECT && ! $PYXIS_CONTAINER_IMAGE ]] || exit 1");
    lab.ok(&format!("{SITE} PROJECT=p {} salloc -Q rankscope run -o needy -- true", images[0]));
    assert_eq!(lab.ok("ls needy/nodes | wc -l"), "1\n");
}

#[test]
fn agents_that_come_late_serve_the_rest_of_the_job() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    before_agents(&lab, "until [[ -e started ]]; do sleep 0.05; done");
    let ready = "(($(cat run/.agents-*/*.json 2>/dev/null | grep -o host | wc -l) == 2))";
    lab.write(
        "job",
        &format!("#!/bin/bash\ntouch started\nuntil {ready}; do sleep 0.05; done\nsrun sleep 0.3\n"),
    );
    lab.ok(&format!("{SITE} RANKSCOPE_SLURM_TIMEOUT=1 salloc -Q -N2 rankscope run -o run -- ./job"));
    let run = lab.run("run");
    assert!(!run.warnings().contains("agent"), "{}", run.warnings());
    assert_eq!(lab.ok("ls run/nodes | wc -l"), "2\n");
    assert!(run.rows(CLOCKS).contains(&"ping".into()));
}

#[test]
fn agents_that_never_come_do_not_hold_the_job_up() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    before_agents(&lab, "exec sleep 200");
    let job =
        lab.sh(&format!("{SITE} RANKSCOPE_SLURM_TIMEOUT=1 rankscope run -o never -- srun sh -c 'exit 7'"));
    assert_eq!(job.status.code(), Some(7));
    assert!(lab.run("never").warnings().starts_with("the job ran without agents"));
}

/// That is what Slurm does when a node's prolog takes longer than twice `MessageTimeout`.
#[test]
fn agents_are_started_again_when_slurm_gives_their_step_up_for_a_slow_node() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("node", "#!/bin/bash\n((SLURM_PROCID)) && exec sleep 200\nexec \"$@\"\n");
    let first_try = format!(
        r#"if mkdir tried 2>/dev/null; then
            "$real" "${{@:1:$#-6}}" "$PWD/node" "${{@: -6}}" <&0 | {{ head -n 1; scancel -s KILL "$(squeue -hs -o %i -j $JOB)"; }}
            echo 'srun: {TIMED_OUT}' >&2; exit 1
        fi"#
    );
    before_agents(&lab, &format!("JOB=$(grep -oP 'jobid=\\K\\d+' <<<\"$*\")\n{first_try}"));
    lab.ok(&format!("{SITE} salloc -Q -N2 rankscope run -o run -- srun sleep 0.3"));
    let run = lab.run("run");
    assert!(lab.path("tried").exists() && !run.warnings().contains("agent"), "{}", run.warnings());
    assert_eq!(run.rows(CLOCKS), ["reference", "ping"]);
}

#[test]
fn a_step_starts_or_not_as_it_would_with_the_sites_own_srun_prolog() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("works", "#!/bin/sh\necho \"prolog of $*\"\n");
    lab.ok("install -m 644 works forbidden && mkdir etc");
    for prolog in ["$PWD/missing", "$PWD/forbidden", "works", "false", "NONE"] {
        lab.ok(&format!("(cat \"$SLURM_CONF\"; echo SrunProlog={prolog}) >etc/slurm.conf; rm -rf run"));
        // scontrol shows the controller's file, which at a real site is the same as srun's.
        stand_in(&lab, "scontrol", r#""$real" "$@" | grep -v ^SrunProlog; grep ^SrunProlog "$SLURM_CONF""#);
        let [plain, profiled] = ["", "rankscope run -o run --no-agent --"].map(|prefix| {
            let (code, out, _) =
                parts(lab.sh(&format!("{SITE} SLURM_CONF=$PWD/etc/slurm.conf {prefix} srun echo task")));
            (code, out)
        });
        assert!(profiled == plain && plain.1.ends_with("task\n"), "{prolog}: {profiled:?} {plain:?}");
    }
    assert_eq!(lab.ok("rankscope run -o long -- srun sh -c 'echo $#' $(seq 0 5000)"), "5000\n");
}

#[test]
fn pings_begin_over_nfs_though_the_parent_came_last() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.ok("cc -shared -fPIC -o nfs.so \"$REPOSITORY/tests/programs/stale_names.c\"");
    let wait = "until grep -qs /0.json opened; do sleep 0.02; done";
    lab.write(
        "node",
        &format!(
            "#!/bin/bash\n((SLURM_PROCID)) || {wait}\nOPENED=$PWD/opened LD_PRELOAD=$PWD/nfs.so exec \"$@\"\n"
        ),
    );
    before_agents(&lab, r#"set -- "${@:1:$#-6}" "$PWD/node" "${@: -6}""#);
    lab.ok(&format!("{SITE} rankscope run -o run -- srun -N2 sleep 0.3"));
    assert_eq!(lab.run("run").rows(CLOCKS), ["reference", "ping"]);
}

/// Slurm's own TCP still goes over IPv4.
#[test]
fn pings_go_over_ipv6_where_there_is_no_other_way() {
    require!(Cluster, Program("nft"));
    struct Undo<'a>(&'a Lab);
    impl Drop for Undo<'_> {
        fn drop(&mut self) {
            for node in ["n1", "n2"] {
                self.0.on_node(node, "nft delete table ip six; ip -6 addr flush dev eth0 scope global");
            }
        }
    }
    let lab = Lab::on_cluster();
    let _undo = Undo(&lab);
    let no_ipv4 = "add table ip six; add chain ip six in { type filter hook input priority 0; }; \
                   add rule ip six in meta l4proto udp drop";
    for node in 1..=2 {
        lab.on_node(
            &format!("n{node}"),
            &format!("ip addr add fd00:6::{node}/64 dev eth0 nodad && nft '{no_ipv4}'"),
        );
    }
    let run = lab.profile("srun -w n1,n2 sleep 0.5");
    let truth = lab.clock_offsets();
    let clock = &run.sql("SELECT * FROM nodes WHERE name = 'n2'")[0];
    assert_eq!(clock["method"], "ping");
    let error = clock["offset_ns"].as_i64().unwrap() - (truth[1].1 - truth[0].1);
    assert!(error.abs() <= clock["bound_ns"].as_i64().unwrap(), "{clock}");
}
