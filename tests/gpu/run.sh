#!/usr/bin/env bash
# Checks rankscope on a real GPU.
#
#   tests/gpu/run.sh RANKSCOPE [CHECK...]
#
# RANKSCOPE is a release build. With no CHECK, all run; one whose tools are missing fails, and says which.
# Between them they need nvcc, g++, mpicc, mpirun, python3 with PyTorch, torchrun and nsys. One GPU will do.
# Files go to $OUT if that is set. Otherwise they are kept only if a check fails.
# $WORK_PROGRAM replaces work.cu, as stand_in_work.sh does where there is no GPU.
set -euo pipefail

all=(doctor demo mpi graphs killed stuck long window nvml straggler collective profiler launch_cost step_cost)
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
rankscope=$(command -v "${1:-rankscope}") || { echo "usage: $0 RANKSCOPE [${all[*]}]" >&2; exit 2; }
rankscope=$(readlink -f "$rankscope")
chosen=("${@:2}")
((${#chosen[@]})) || chosen=("${all[@]}")
for name in "${chosen[@]}"; do
    [[ " ${all[*]} " == *" $name "* ]] || { echo "$0: no check is called $name. There are: ${all[*]}" >&2; exit 2; }
done
work=$(readlink -f "$(mktemp -d "${OUT:-${TMPDIR:-/tmp}}/rankscope-gpu.XXXXXX")")
program=${WORK_PROGRAM:-$work/work}
# Open MPI refuses root and small machines unless told otherwise. Other MPIs ignore these.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# What the checks are made of.

need() {
    local tool
    for tool; do
        command -v "$tool" >/dev/null || { echo "cannot find $tool"; return 1; }
    done
}

toolkit() { dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")"; }

# The runtime is linked statically, which is nvcc's default and the harder case for the probe.
build_program() {
    [[ ! -e $program ]] || return 0
    need nvcc
    nvcc -O2 -arch=native "$here/work.cu" -o "$program" -ldl
}

# profile NAME [OPTION...] -- COMMAND...: sets $run, $output and $status.
profile() {
    run=$work/$1 status=0
    output=$(timeout -k 20 240 "$rankscope" run -o "$run" "${@:2}" 2>"$run.log") || status=$?
    [[ -e $run/report.json ]] || { tail "$run.log"; return 1; }
}

# The rows of a query on one line: columns separated by spaces, and rows by semicolons.
rows() { "$rankscope" sql "$run" "$1" | tail -n +2 | tr '\t' ' ' | paste -sd';'; }

kernels() { rows "SELECT name, count(*) FROM events WHERE kind = 'kernel' AND NOT unfinished GROUP BY 1"; }

# Values of report.json, each by its path, as in findings.0.kind. One that is not there is null.
reported() {
    python3 - "$run/report.json" "$@" <<'PYTHON'
import json, sys

def find(value, path):
    for key in path.split("."):
        try:
            value = value[int(key) if key.isdigit() else key]
        except (LookupError, TypeError):
            return "null"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

print(*(find(json.load(open(sys.argv[1])), path) for path in sys.argv[2:]))
PYTHON
}

verdict() {
    if [[ $1 == ok ]]; then echo "ok      $2"; else echo "FAILED  $2" | tee -a "$work/failures"; fi
}

expect() {
    if [[ $3 == "$2" ]]; then verdict ok "$1"; else verdict failed "$1: expected '$2', got '$3'"; fi
}

expect_within() {
    if [[ $3 == *"$2"* ]]; then verdict ok "$1"; else verdict failed "$1: no '$2' in '$3'"; fi
}

expect_whole() {
    expect "it ran, and nothing is lost or warned of" "0 0 []" "$status $(reported trust.events_lost trust.warnings)"
}

# shellcheck source-path=SCRIPTDIR source=checks.sh
. "$here/checks.sh"
# shellcheck source-path=SCRIPTDIR source=overhead.sh
. "$here/overhead.sh"

echo "working in $work"
for name in "${chosen[@]}"; do
    echo "== $name"
    # Within a condition, bash would ignore every error of the check.
    set +e
    (set -e; "check_$name")
    broke=$?
    set -e
    ((broke == 0)) || verdict failed "$name broke off"
done

if [[ -s $work/failures ]]; then
    echo "$(wc -l <"$work/failures") checks failed; the runs and their logs are in $work" >&2
    exit 1
fi
[[ -n ${OUT:-} ]] || rm -r "$work"
