#!/usr/bin/env bash
# Profiles examples/slow_gpu_rank.cu on a real GPU and checks the result.
#
#   tests/gpu/run.sh [RANKSCOPE]
#
# Needs a built rankscope (the argument, $RANKSCOPE, or on PATH), nvcc, mpicc and mpirun.
# Its files go to $OUT if that is set. Otherwise they are kept only if a check fails.
set -euo pipefail

rankscope=${1:-${RANKSCOPE:-rankscope}}
for tool in "$rankscope" nvcc mpicc mpirun; do
    command -v "$tool" >/dev/null || { echo "$0: cannot find $tool" >&2; exit 2; }
done
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d "${OUT:-${TMPDIR:-/tmp}}/rankscope-gpu.XXXXXX")
run=$work/run
failures=0

build() {
    local toolkit words word includes=()
    toolkit=$(dirname "$(readlink -f "$(command -v nvcc)")")/..
    # nvcc rejects some of what mpicc passes to a compiler, so it gets only the header folders.
    read -ra words <<<"$(mpicc -show)"
    for word in "${words[@]}"; do
        if [[ $word == -I* ]]; then includes+=("$word"); fi
    done
    nvcc -O2 -arch=native "${includes[@]}" -c "$root/examples/slow_gpu_rank.cu" -o "$work/example.o"
    mpicc "$work/example.o" -o "$work/slow_gpu_rank" -L"$toolkit/lib64" -L"$toolkit/lib" \
        -lcudart_static -lstdc++ -ldl -lrt -lpthread
}

# The rows of a query on one line: columns separated by spaces, and rows by semicolons.
rows() {
    "$rankscope" sql "$run" "$1" | tail -n +2 | tr '\t' ' ' | paste -sd';'
}

# A value in report.json, by its JSON path. The report goes in as a string within the query.
reported() {
    rows "SELECT json_extract('$(sed "s/'/''/g" "$run/report.json")', '\$.$1') AS value"
}

expect() {
    local claim=$1 expected=$2 actual=$3
    if [[ $actual == "$expected" ]]; then
        echo "ok      $claim"
    else
        echo "FAILED  $claim: expected '$expected', got '$actual'"
        failures=$((failures + 1))
    fi
}

echo "working in $work"
build
# Open MPI refuses root and small machines unless told otherwise. Other MPIs ignore these.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
output=$("$rankscope" run -o "$run" -- mpirun -np 2 "$work/slow_gpu_rank")

# The example takes 50 steps, of 2 kernels on rank 0 and 8 on rank 1. Each kernel adds 1.
expect "the program's answer is unchanged" "total 500" "$output"
expect "every kernel is there" "0 smooth<float> 100;1 smooth<float> 400" \
    "$(rows "SELECT rank, name, count(*) FROM events WHERE kind = 'kernel' GROUP BY 1, 2")"
expect "kernels have their shape" "[16,1,1] [256,1,1]" \
    "$(rows "SELECT DISTINCT details ->> 'grid', details ->> 'block' FROM events WHERE kind = 'kernel'")"
expect "every copy and memset is there" "Memcpy DtoH 4 100;Memset 16384 2" \
    "$(rows "SELECT name, bytes, count(*) FROM events WHERE kind IN ('memcpy', 'memset') GROUP BY 1, 2")"
expect "each kernel has one launch, and starts after it" "cudaLaunchKernel 500 500" "$(rows "
    SELECT call.name, count(*), sum(work.start_ns >= call.start_ns)
    FROM events work JOIN events call USING (rank, correlation)
    WHERE work.kind = 'kernel' AND call.kind = 'cuda_api' GROUP BY 1")"
expect "CUDA and MPI calls are on the same thread" "0 1;1 1" \
    "$(rows "SELECT rank, count(DISTINCT thread) FROM events WHERE kind IN ('mpi', 'cuda_api') GROUP BY 1")"
expect "all work is on a GPU with a UUID" "602" \
    "$(rows "SELECT count(*) FROM events WHERE gpu GLOB 'GPU-*' OR gpu GLOB 'MIG-*'")"
if command -v nvidia-smi >/dev/null; then
    listed=$(nvidia-smi -L | tr -d "'")
    expect "nvidia-smi lists the same UUIDs" "0" "$(rows "SELECT count(*) FROM gpus WHERE instr('$listed', uuid) = 0")"
fi
expect "no event was lost" "0" "$(reported trust.events_lost)"
expect "rank 1 is named as the slow one" "[1]" "$(reported 'findings[0].ranks')"

if ((failures > 0)); then
    echo "$failures checks failed; the run is in $run" >&2
    exit 1
fi
[[ -n ${OUT:-} ]] || rm -r "$work"
