//! Another tool that the user preloads, wherever that is said. Both must see the calls.

use super::{APP, as_alone, ranks_with_sends};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Mpi, require};

/// Runs the launches, of two ranks each, from one script.
fn assert_stacked(lab: &Lab, start: &str, launches: &[&str]) {
    lab.compile("examples/imbalance.c");
    lab.ok("mpicc -shared -fPIC -o tool.so \"$REPOSITORY/tests/programs/pmpi_tool.c\"");
    lab.write("wrapper", "#!/bin/sh\nLD_PRELOAD=$TOOL exec \"$@\"\n");
    let lines: String = launches.iter().map(|launch| format!("{launch} {APP}\n")).collect();
    lab.write("job.sh", &format!("#!/bin/bash -e\nexport TOOL=$PWD/tool.so\n{lines}"));
    let output = lab.ok(&format!("{start} rankscope run -o run -- ./job.sh"));
    assert_eq!(output.matches("the tool saw 5 sends").count(), 2 * launches.len());
    assert_eq!(ranks_with_sends(&lab.run("run")), vec!["2"; launches.len()]);
}

#[test]
fn a_tool_from_open_mpis_option_a_script_or_a_wrapper_is_stacked() {
    let launches =
        ["mpirun -n 2 -x LD_PRELOAD=$TOOL", "LD_PRELOAD=$TOOL mpirun -n 2", "mpirun -n 2 ./wrapper"];
    assert_stacked(&Lab::local(), "", &launches);
}

#[test]
fn a_tool_from_mpichs_options_is_stacked() {
    require!(Tool("mpich"));
    let launches = ["mpiexec -genv LD_PRELOAD $TOOL -n 2", "mpiexec -n 2 -env LD_PRELOAD=$TOOL"];
    assert_stacked(&Lab::local().with(Mpi::Mpich), "", &launches);
}

#[test]
fn a_tool_from_sruns_export_is_stacked() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("prolog", "#!/bin/sh\n");
    let only = "--export OMPI_MCA_btl,OMPI_MCA_pml,OMPI_MCA_mpi_yield_when_idle,LD_PRELOAD=$TOOL";
    let launches = [
        "srun --mpi=pmix --export=ALL,LD_PRELOAD=$TOOL",
        &format!("srun --mpi=pmix {only}"),
        "srun --mpi=pmix --task-prolog $PWD/prolog --export=ALL,LD_PRELOAD=$TOOL",
        &format!("srun --mpi=pmix --task-prolog=$PWD/prolog {only}"),
        "mpirun -n 2 --map-by node -x LD_PRELOAD=$TOOL",
    ];
    assert_stacked(&lab, "salloc -Q -N2", &launches);
}

const STARTER: &str = r#"
import os, subprocess
show = ["/bin/grep", "-z", "^LD_PRELOAD=", "/proc/self/environ"]
replaced = dict(os.environ, LD_PRELOAD="libm.so.6")
subprocess.run(show, env=replaced)
subprocess.run(show, env=dict(replaced, **{f"V{n}": "" for n in range(2000)}))
for spawn in os.posix_spawn, os.posix_spawnp:
    os.waitpid(spawn(show[0], show, replaced), 0)
os.environ["LD_PRELOAD"] = "libm.so.6"
os.execv(show[0], show)
"#;

#[test]
fn the_probe_stays_across_each_way_to_start_a_program_but_not_in_a_cleared_environment() {
    let lab = Lab::local();
    lab.write("starter.py", STARTER);
    let output = lab.ok("rankscope run -o run -- python3 starter.py");
    assert_eq!(output.matches("/librankscope.so libm.so.6\0").count(), 5, "{output}");
    let (alone, run) = as_alone(&lab, "env -i A=1 /usr/bin/env; env ./missing");
    assert!(alone.starts_with("A=1\nenv: ") && alone.ends_with("code 127\n"), "{alone}");
    assert!(
        run.warnings().contains("`/usr/bin/env` was started with a cleared environment"),
        "{}",
        run.warnings()
    );
}

#[test]
fn a_program_that_starts_itself_again_with_a_list_of_its_own_finds_that_list() {
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let again = |test: &str, change: &str| {
        format!(
            "#!/bin/sh\n[ $((TRIES += 1)) -lt 9 ] || exit 1\nexport TRIES\n{test} || {{ {change}; exec \"$0\" \"$@\"; }}\nexec \"$@\"\n"
        )
    };
    lab.write("sets", &again("[ \"$LD_PRELOAD\" = libm.so.6 ]", "export LD_PRELOAD=libm.so.6"));
    lab.write("unsets", &again("[ -z \"$LD_PRELOAD\" ]", "unset LD_PRELOAD"));
    let (_, run) = as_alone(&lab, &format!("mpirun -n 2 ./sets {APP}; ./unsets mpirun -n 2 {APP}"));
    assert_eq!(ranks_with_sends(&run), ["2", "2"]);
}

#[test]
fn the_list_may_be_expanded_again_by_make_or_eval() {
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    lab.write("Makefile", &format!("all:\n\t@LD_PRELOAD=libm.so.6:$(LD_PRELOAD) mpirun -n 2 {APP}\n"));
    let script = format!("make; set -u; eval \"LD_PRELOAD=libm.so.6:${{LD_PRELOAD:-}} mpirun -n 2 {APP}\"");
    assert_eq!(ranks_with_sends(&as_alone(&lab, &script).1), ["2", "2"]);
}
