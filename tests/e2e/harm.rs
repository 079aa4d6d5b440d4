//! What rankscope puts into a job must leave it as it runs alone. `docs/harm.md` lists the pieces.

mod loaders;
mod places;
mod process;
mod stacking;
mod symbols;

use crate::support::{Lab, Run};

/// Each rank makes five sends.
const APP: &str = "./imbalance 0 1 1 5";

/// Runs a command alone and profiled, and returns what it printed both times, with its errors and its code.
#[track_caller]
fn as_alone<'a>(lab: &'a Lab, command: &str) -> (String, Run<'a>) {
    let name = (0..).map(|number| format!("same{number}")).find(|name| !lab.path(name).exists()).unwrap();
    lab.write("job.sh", &format!("#!/bin/bash\nexec 2>&1\n{command}\necho \"code $?\"\n"));
    let alone = lab.ok("./job.sh");
    assert_eq!(lab.ok(&format!("rankscope run -o {name} -- ./job.sh")), alone);
    (alone, lab.run(&name))
}

/// For each step, how many ranks have their five sends.
fn ranks_with_sends(run: &Run) -> Vec<String> {
    run.rows("SELECT count(*) / 5 FROM events WHERE name = 'MPI_Send' GROUP BY step ORDER BY step")
}
