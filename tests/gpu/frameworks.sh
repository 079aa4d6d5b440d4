# shellcheck shell=bash disable=SC2154
# The checks of PyTorch and JAX. run.sh sets the variables.

# train NAME RANKS [OPTION...] -- SCRIPT...
train() {
    local name=$1 ranks=$2 options=()
    shift 2
    while [[ $1 != -- ]]; do options+=("$1") && shift; done
    need torchrun
    profile "$name" "${options[@]}" -- \
        torchrun --master-addr 127.0.0.1 --master-port "$(free_port)" --nproc-per-node "$ranks" "${@:2}"
}

expect_loader_named() {
    expect "four ranks ran, and nothing is lost" "0 4 0 0" \
        "$status $(reported trust.ranks_captured trust.events_lost trust.causality_violations)"
    expect "rank 2's loader is the first finding" "straggler [2] load" \
        "$(reported findings.0.kind findings.0.ranks findings.0.where)"
    expect "each of the 40 steps has a matched collective" "1 0" "$(rows "SELECT collectives >= 40, unmatched FROM steps")"
    expect "every NCCL kernel is tied to its call" 0 "$(rows "
        SELECT count(*) FROM events WHERE kind = 'kernel' AND name GLOB 'nccl*' AND details ->> 'nccl' IS NULL")"
}

check_straggler() {
    NCCL_DEBUG=INFO NCCL_DEBUG_FILE=$work/runs/nccl-%p.log train straggler 4 -- "$here/../../examples/train.py"
    expect_loader_named
    expect "NCCL took the probe for its profiler plugin" 4 "$(grep -l 'Loaded rankscope' "$work"/runs/nccl-*.log | wc -l)"
    expect "each stream that waits has the stream that it waits for" "1 1" "$(rows "
        SELECT count(*) > 160, avg(details ->> 'awaited_stream' IS NOT NULL) > 0.9 FROM events WHERE name = 'cudaStreamWaitEvent'")"
}

check_light() {
    train light 4 --gpu light -- "$here/../../examples/train.py"
    expect_loader_named
    expect "only NCCL's kernels are kept" 0 "$(rows "SELECT count(*) FROM events WHERE kind = 'kernel' AND name NOT GLOB 'nccl*'")"
}

check_checkpoint() {
    train checkpoint 2 -- "$here/torch_cases.py" checkpoint
    expect_whole
    expect "rank 1's checkpoint is the first finding" "[1] checkpoint" "$(reported findings.0.ranks findings.0.where)"
    expect "rank 0's wait of 12 s has its times" "0 1" "$(rows "
        SELECT rank, details ->> 'times' IS NULL FROM events WHERE kind = 'kernel' AND end_ns - start_ns > 11e9")"
}

check_timeout() {
    train timeout 2 -- "$here/torch_cases.py" timeout
    expect "PyTorch's timeout ends a hang, which rank 1 caused" "failed hang [1]" \
        "$(reported job.outcome findings.0.kind findings.0.ranks)"
    note "$(reported findings.0.text)"
}

check_collective() {
    train collective 2 --hang-timeout 20s --cancel-on-hang -- "$here/torch_cases.py" stuck
    expect "rank 1 is the cause of the hang" "hang [1]" "$(reported findings.0.kind findings.0.ranks)"
    expect_within "rank 0's kernel waits for it" "waiting for rank 1, which never started" "$(reported findings.0.text)"
}

# beside_profiler NAME CASE [VARIABLE=VALUE]
beside_profiler() {
    local alone
    alone=$(python3 "$here/torch_cases.py" "$2" 2>"$work/runs/$1-alone.log") || tail -n 3 "$work/runs/$1-alone.log"
    expect_within "torch.profiler works by itself" "10 kernels, 10 with times" "$alone"
    profile "$1" -- env "${@:3}" python3 "$here/torch_cases.py" "$2"
    expect "it works beside us, with the same CUPTI" "0 $alone" "$status $output"
    expect "it is handed no buffer of ours" 0 "$(grep -c 'unknown buffer' "$run.log" || true)"
    expect "we keep the kernels before it, and only those" "5 0" "$(rows "
        SELECT sum(name GLOB '*cos_kernel*'), sum(name GLOB '*sin_kernel*') FROM events WHERE kind = 'kernel'")"
    expect_within "the report says from when" "took CUPTI. GPU work is missing from" "$(reported trust.warnings)"
}

check_profiler() { beside_profiler profiler profiler; }

check_cuda_first() {
    beside_profiler cuda-first cuda_first
    # To the loader, the same bytes in another file are another library.
    mkdir "$work/built/second"
    cp "$(compgen -G "$cupti_folder/libcupti.so*" | sort | head -n 1)" "$work/built/second"
    beside_profiler two-copies cuda_first RANKSCOPE_CUPTI="$work/built/second"
}

check_jax() {
    need mpirun
    profile jax -- mpirun -np 2 python3 "$here/jax_case.py" "$(free_port)"
    expect_whole
    expect "every NCCL kernel has its communicator and size" "1 0" "$(rows "
        SELECT count(*) >= 60, sum(communicator IS NULL OR bytes IS NULL) FROM events WHERE kind = 'kernel' AND name GLOB 'nccl*'")"
    expect "rank 1 is named as the late one" "[1]" "$(reported findings.0.ranks)"
}

# Keeps what CUPTI gives a bare client, in the form of tests/fixtures/cupti.
check_recordings() {
    build_recorder
    need torchrun
    RECORDING=$work/recordings/ddp-rank CUDA_INJECTION64_PATH=$recorder \
        torchrun --master-addr 127.0.0.1 --master-port "$(free_port)" --nproc-per-node 4 \
        "$here/../../examples/train.py" --steps 12 >"$work/runs/recordings.log" 2>&1
    expect "each rank's recording has NCCL's kernels" 4 "$(grep -l ncclDevKernel "$work"/recordings/ddp-rank* | wc -l)"
    expect "and events" 4 "$(grep -l '"kind":"CUDA_EVENT"' "$work"/recordings/ddp-rank* | wc -l)"
}
