#!/bin/bash
# sampling.sh RANKSCOPE [ROUNDS] [STEPS]: the time that default sampling adds to LAMMPS, with a 95%
# interval. Exits with 1 unless the whole interval lies under 1%.
#
# A machine's speed varies by more than that from one run to the next. So each round runs LAMMPS with and
# without sampling at the same time, on a CPU each, and the two swap CPUs halfway. Each agent shares its
# rank's CPU, as on a full node, so all of its work counts.
set -euo pipefail
rankscope=$(realpath "$1")
rounds=${2:-20}
steps=${3:-500}
repository=$(realpath "$(dirname "$0")/..")
read -r -a cpus <<<"$(taskset -cp $$ | awk -F': ' '{ print $2 }' | tr , '\n' |
    awk -F- '{ for (cpu = $1; cpu <= $NF; cpu++) printf "%d ", cpu }')"
((${#cpus[@]} >= 2 && rounds >= 2)) || { echo "this needs two CPUs and two rounds" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$repository/examples/slab.in" .
for sampled in true false; do
    printf 'command: [lmp, -in, slab.in, -var, steps, "%d", -log, none]\nlauncher: none\nprofile: {cpu: %s}\n' \
        "$steps" $sampled >$sampled.yaml
done

# measure true|false CPU: appends LAMMPS's own time for its loop to a file of that name.
measure() {
    rm -rf "run-$1"
    taskset -c "$2" "$rankscope" run -o "run-$1" "$1.yaml" 2>"$1.log" |
        awk '/^Loop time/ { print $4; found = 1 } END { exit !found }' >>"$1" || { cat "$1.log" >&2; exit 1; }
}

for turn in $(seq $((2 * rounds))); do
    measure true "${cpus[turn % 2]}" &
    measure false "${cpus[1 - turn % 2]}"
    wait $!
    # A run that was not sampled would be cheap.
    [[ $("$rankscope" hotspots run-true --json --top 1) == *PairLJCut::compute* ]] ||
        { echo "the run has no samples of LAMMPS" >&2; exit 1; }
done

paste true false | awk '
    NR % 2 { first = log($1 / $2); next }
    { added = 100 * (exp((first + log($1 / $2)) / 2) - 1); sum += added; squares += added ^ 2; n++ }
    END {
        split("12.71 4.30 3.18 2.78 2.57", small)
        t = n <= 6 ? small[n - 1] : 1.96 + 2.4 / (n - 1) + 3.1 / (n - 1) ^ 2
        mean = sum / n
        margin = t * sqrt((squares - n * mean ^ 2) / (n - 1) / n)
        printf "Sampling adds %.2f%% to LAMMPS (95%% interval %.2f%% to %.2f%%, %d rounds).\n", mean, mean - margin, mean + margin, n
        if (mean + margin >= 1) print (mean - margin >= 1 ? "That misses" : "More rounds are needed to tell that from"), "the target of 1%."
        exit mean + margin >= 1
    }'
