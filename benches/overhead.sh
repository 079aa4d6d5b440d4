#!/bin/bash
# overhead.sh RANKSCOPE [ROUNDS]: the time that rankscope and EZTrace add to an MPI call, and the
# bytes that rankscope stores for an event. Exits with 1 if a target is missed.
#
# Each round runs the program bare, under rankscope and under EZTrace, so that all three meet the
# same machine, and each figure is the median over the rounds. The program times ten batches. Its best
# one is the cost within the call; their mean also has whatever time the agent takes from the ranks,
# and is what the target is checked against.
set -euo pipefail
rankscope=$(realpath "$1")
rounds=${2:-7}
calls=2000000
repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mpicc -O2 -o calls "$repository/benches/calls.c"
missed=0

time_of() { "$@" 2>stderr | awk '$1 == "RESULT" { print $4, $6; found = 1 } END { exit !found }' || { cat stderr >&2; exit 1; }; }
# median EXPRESSION, over rows of best and mean for bare ($1, $2), rankscope ($3, $4) and EZTrace ($5, $6).
median() { paste bare ours theirs | awk "{ print $1 }" | sort -g | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'; }
ask() { "$rankscope" sql run "$1" | tail -n 1; }

# A dropped event is cheaper than a recorded one, so no run may lose any. At these rates the default
# ring lasts some 15 ms, which one slow write can use up, so the runs get a larger one.
check_whole() {
    [[ $(ask "SELECT count(*) FROM ranks WHERE gaps != '[]' OR detail_end_ns IS NOT NULL") == 0 ]] ||
        { echo "rankscope lost events" >&2; exit 1; }
}

time_row() {
    local bare="\$$2" ours="(\$$(($2 + 2)) - \$$2)" theirs="(\$$(($2 + 4)) - \$$2)" ratio
    ratio=$(median "$ours / $theirs")
    printf '%-16s %6.0f %15.0f %10.0f %8.2f\n' "$1" "$(median "$bare")" "$(median "$ours")" "$(median "$theirs")" "$ratio"
    awk -v ratio="$ratio" 'BEGIN { exit ratio > 1 / 3 }'
}

size_row() {
    local events
    events=$(ask "SELECT count(*) FROM events")
    awk -v name="$1" -v events="$events" -v ranks="$(cat run/ranks/*.db | wc -c)" -v timeline="$(wc -c <run/timeline.db)" \
        'BEGIN { printf "%-12s %10d %15.1f %10.1f\n", name, events, ranks / events, timeline / events
                 exit ranks / events > 10 }' >>sizes || missed=1
}

printf '%-16s %6s %15s %10s %8s\n' "ns a call" bare "rankscope adds" "EZTrace" ratio
for case in "allreduce 1" "sendrecv 1" "pingpong 2"; do
    read -r mode ranks <<<"$case"
    rm -f bare ours theirs
    for _ in $(seq "$rounds"); do
        rm -rf run calls_trace
        time_of mpirun -n "$ranks" ./calls "$mode" $calls >>bare
        time_of "$rankscope" run -o run --buffer 128M -- mpirun -n "$ranks" ./calls "$mode" $calls >>ours
        check_whole
        time_of mpirun -n "$ranks" eztrace -t openmpi ./calls "$mode" $calls >>theirs
    done
    time_row "$mode, best" 1 || true
    time_row "$mode, mean" 2 || missed=1
    size_row "$mode"
done

rm -rf run
"$rankscope" run -o run -- mpirun -n 2 lmp -in "$repository/examples/slab-balanced.in" -var steps 2000 -log none >/dev/null 2>stderr
check_whole
size_row LAMMPS
printf '\n%-12s %10s %15s %10s\n' "bytes/event" events "rank databases" timeline
cat sizes
((missed == 0)) || echo "Missed a target: a third of EZTrace's time, or 10 bytes an event in the rank databases." >&2
exit $missed
