#!/bin/bash
# all.sh RANKSCOPE: runs every benchmark, in three hours, and exits with 1 if any missed a target.
# Those on the test cluster need root, and those of the import need HTA_TRACE: see docs/import.md.
set -uo pipefail
rankscope=$(realpath "$1")
cd "$(dirname "$0")" || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

status=0
bench() {
    echo "== $*"
    "$@" || status=1
}
bench ./overhead.py "$rankscope"
for case in lammps sampling python training; do bench ./slowdown.py "$case" "$rankscope"; done
for case in lammps sampling control pair hpcc; do bench ./slowdown.py "$case" "$rankscope" --steps 500 --rounds 24; done
for case in start sustained; do bench ./costs.py "$case" "$rankscope"; done
for case in wait memory; do bench ./gpu.py "$case" "$rankscope"; done
bench ./pytorch.py "$rankscope"
bench ./live.py budget "$rankscope"
bench ./windows.py "$rankscope"
bench ./scale.py wide "$rankscope"
bench ./scale.py long "$rankscope" --keep "$work/halo"
RUN=$work/halo bench ./viewer.sh "$rankscope"
bench cargo test --release --locked --quiet -p rankscope-trace --lib among_4096_nodes -- --nocapture
if [[ -n ${HTA_TRACE:-} ]]; then
    for case in speed memory; do bench ./import.py "$case" "$rankscope" "$HTA_TRACE"; done
else
    echo "Skipped the import: HTA_TRACE is not set."
fi
if ((EUID == 0)); then
    bench ./on_cluster.sh costs.py short "$rankscope"
    for case in alarm healthy; do bench ./on_cluster.sh live.py "$case" "$rankscope"; done
    bench ./on_cluster.sh scale.py slurm "$rankscope" --examples "${rankscope%/*}/examples"
    bench ./on_cluster.sh root_cause.py "$rankscope"
    bench ./on_cluster.sh pytorch.py "$rankscope" --slurm
else
    echo "Skipped the test cluster: it needs root."
fi
exit $status
