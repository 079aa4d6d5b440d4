#!/bin/bash
# Runs the checks whose names match a pattern, as the site's ordinary user, each in a folder of its own.
set -uo pipefail
here=$(dirname "$0")

# Ranks outnumber cores, so they must not spin, nor be pinned by their MPI.
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm,tcp
export PRTE_MCA_hwloc_default_binding_policy=none
export I_MPI_PIN=off I_MPI_WAIT_MODE=1 I_MPI_FABRICS=ofi FI_PROVIDER=tcp

# With these arguments, rank 1 of examples/planted.c computes for 16 times 100 ms in its function `diffuse`.
planted=(ring 1 diffuse compute 100)

# same WHAT EXPECTED FOUND
same() { [[ $2 == "$3" ]] || { printf '%s should be:\n%s\nbut is:\n%s\n' "$@"; return 1; }; }

reported() { rankscope report "${run:-run}" --json | jq -c "$1"; }

rows() { rankscope sql "${run:-run}" "$1" | tail -n +2 | tr '\t' ' ' | paste -sd,; }

# whole RANKS NODES: the one step has every rank, with nothing lost, and every node's agent took part.
whole() {
    same "the outcome and the steps" '["completed",1]' "$(reported '[.job.outcome, (.steps | length)]')"
    same "the ranks, losses and warnings" "[$1,$1,0,0,[]]" \
        "$(reported '.trust | [.ranks_expected, .ranks_captured, .events_lost, .causality_violations, .warnings]')"
    same "the nodes with pings" "$2" "$(rows "SELECT count(*) FROM nodes WHERE method IN ('reference', 'ping')")"
    same "the ranks with samples" "$1" "$(rows 'SELECT count(DISTINCT rank) FROM samples')"
}

straggler_is_named() {
    whole "$@"
    same "the first finding" '["straggler",[1],"diffuse"]' "$(reported '.findings[0] | [.kind, .ranks, .where]')"
}

# What Slurm's accounts say of a job once it has ended, a line for it and for each step.
accounted() {
    until [[ $(sacct -j "$1" -nPo End) =~ ^[0-9T:$'\n'-]+$ ]]; do sleep 0.5; done
    sacct -j "$1" -nPo "$2"
}

# shellcheck source=tests/sites/slurm.sh
. "$here/slurm.sh"
# shellcheck source=tests/sites/mpi.sh
. "$here/mpi.sh"
# shellcheck source=tests/sites/apptainer.sh
. "$here/apptainer.sh"
# shellcheck source=tests/sites/cgroups.sh
. "$here/cgroups.sh"

if [[ ${1:-} == --one ]]; then
    set -e
    "check_$2"
    exit
fi

ran=0 failed=0
echo "$(sinfo --version), as $(id -un)"
for name in $(compgen -A function check_ | cut -d_ -f2- | grep -E "${1:-}"); do
    began=$SECONDS verdict=ok
    rm -rf "$name"
    mkdir "$name"
    env -C "$name" timeout 900 "$0" --one "$name" </dev/null >"$name/log" 2>&1 || verdict=FAILED
    printf '%-6s %4d s  %s\n' $verdict $((SECONDS - began)) "${name//_/ }"
    ran=$((ran + 1))
    if [[ $verdict != ok ]]; then
        failed=$((failed + 1))
        tail -n 20 "$name/log" | sed 's/^/    /'
        scancel --me
    fi
done
echo "$failed of $ran checks failed"
((ran > 0 && failed == 0))
