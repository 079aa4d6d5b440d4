//! Real PyTorch on CPUs, and processes that ranks start.

use crate::pytorch::WITH_PYTORCH;
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, require};

#[test]
fn under_srun_the_ranks_are_torchruns_and_neither_it_nor_a_loaders_worker_is_one() {
    require!(Cluster, Tool("pytorch"), Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    lab.write(
        "node",
        r#"#!/bin/bash
        GLOO_SOCKET_IFNAME=$(ip -o -4 address show scope global | awk '{ print $2; exit }') \
        torchrun --nnodes 2 --nproc-per-node 2 --node-rank "$SLURM_NODEID" \
            --master-addr "$(scontrol show hostnames | head -n 1)" "$REPOSITORY/tests/programs/torch_ranks.py""#,
    );
    // Naming samples in PyTorch's libraries would take longer than the job.
    let unsampled = "env RANKSCOPE_SOURCES=gpu,nvtx";
    lab.ok(&format!("{WITH_PYTORCH} rankscope run -o run -- srun -N2 -n2 {unsampled} ./node"));
    let run = lab.run("run");
    assert_eq!(run.rows("SELECT ranks FROM steps"), ["4"]);
    assert_eq!(
        run.rows("SELECT pid || ' 3.0' FROM ranks ORDER BY rank"),
        [0, 1, 2, 3].map(|rank| lab.read(&format!("pid{rank}")))
    );
    assert_eq!(run.number("SELECT count(DISTINCT node) FROM ranks"), 2);
    assert_eq!(run.rows("SELECT rank, name FROM events ORDER BY 1"), ["1 late", "2 early"]);
    let warned = "SELECT rank FROM ranks WHERE warnings LIKE '%child processes also used CUDA%'";
    assert_eq!(run.rows(warned), ["0", "1", "2"]);
}

#[test]
fn the_example_trains_under_the_torchrun_launcher() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    lab.write(
        "job.yaml",
        "launcher: torchrun\nranks: 2\nlauncher_args: [--standalone]\ncommand: $REPOSITORY/target/tools/pytorch/bin/python $REPOSITORY/examples/train.py --steps 4 --width 8 --length 8 --slow-rank 1",
    );
    lab.ok(&format!("{WITH_PYTORCH} rankscope run job.yaml -o run"));
    let run = lab.run("run");
    run.assert_whole(2);
    assert_eq!(
        run.rows("SELECT name, count(*) FROM events WHERE kind = 'range' GROUP BY 1"),
        ["load 8", "step 8", "train 8"]
    );
    assert!(
        run.number("SELECT min(end_ns - start_ns) FROM events WHERE name = 'load' AND rank = 1")
            >= 34_000_000
    );
    assert!(lab.ok("rankscope export run --format folded -o stacks && cat stacks").contains("torch::"));
}

#[test]
fn ranks_of_torchrun_may_share_gpus() {
    require!(Tool("pytorch"), Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.ok(&format!(
        "{WITH_PYTORCH} GPU_SCRIPT_GPUS=2 rankscope run -o run -- \
            torchrun --standalone --nproc-per-node 4 --no-python gpu-script -e 'allreduce 1KiB; sync'"
    ));
    let run = lab.run("run");
    run.assert_whole(4);
    let kernels = "SELECT rank, substr(gpu, -1), bytes FROM events WHERE kind = 'kernel' ORDER BY 1";
    assert_eq!(run.rows(kernels), ["0 0 1024", "1 1 1024", "2 0 1024", "3 1 1024"]);
    assert_eq!(run.rows("SELECT collectives, unmatched FROM steps"), ["1 0"]);
}

/// As `torch.multiprocessing.spawn` does.
#[test]
fn ranks_that_a_program_starts_by_itself_are_numbered_by_nccl() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.compile_for_gpus("tests/programs/nccl_forks.c");
    let run = lab.profile("./nccl_forks");
    run.assert_whole(3);
    assert_eq!(run.rows("SELECT ranks, collectives FROM steps"), ["3 1"]);
    assert_eq!(
        run.rows("SELECT rank, substr(gpu, -1) FROM events WHERE kind = 'kernel' ORDER BY 1"),
        ["0 0", "1 1", "2 2"]
    );
}
