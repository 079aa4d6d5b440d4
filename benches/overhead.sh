#!/bin/bash
# overhead.sh RANKSCOPE [ROUNDS]: the time that rankscope and EZTrace add to an MPI call, and the
# bytes that rankscope stores for an event. Exits with 1 if a target is missed.
#
# Each round runs the program bare, under rankscope and under EZTrace, so that all three meet the
# same machine. A figure is the median over the rounds of the program's mean time for a call.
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

time_of() { "$@" 2>stderr | awk '$1 == "RESULT" { print $6; found = 1 } END { exit !found }' || { cat stderr >&2; exit 1; }; }
median() { sort -g "$1" | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'; }
ask() { "$rankscope" sql run "$1" | tail -n 1; }

# A dropped event is cheaper than a recorded one, so a run that lost any does not count.
check_whole() {
    [[ $(ask "SELECT count(*) FROM ranks WHERE gaps != '[]' OR detail_end_ns IS NOT NULL") == 0 ]] ||
        { echo "rankscope lost events" >&2; exit 1; }
}

size_row() {
    local events
    events=$(ask "SELECT count(*) FROM events")
    awk -v name="$1" -v events="$events" -v ranks="$(cat run/ranks/*.db | wc -c)" -v timeline="$(wc -c <run/timeline.db)" \
        'BEGIN { printf "%-12s %10d %15.1f %10.1f\n", name, events, ranks / events, timeline / events
                 exit ranks / events > 10 }' >>sizes || missed=1
}

printf '%-12s %10s %15s %10s %8s\n' "ns a call" bare "rankscope adds" "EZTrace" ratio
for case in "allreduce 1" "sendrecv 1" "pingpong 2"; do
    read -r mode ranks <<<"$case"
    rm -f bare ours theirs
    for _ in $(seq "$rounds"); do
        rm -rf run calls_trace
        time_of mpirun -n "$ranks" ./calls "$mode" $calls >>bare
        time_of "$rankscope" run -o run -- mpirun -n "$ranks" ./calls "$mode" $calls >>ours
        check_whole
        time_of mpirun -n "$ranks" eztrace -t openmpi ./calls "$mode" $calls >>theirs
    done
    awk -v name="$mode" -v bare="$(median bare)" -v ours="$(median ours)" -v theirs="$(median theirs)" \
        'BEGIN { ratio = (ours - bare) / (theirs - bare)
                 printf "%-12s %10.0f %15.0f %10.0f %8.2f\n", name, bare, ours - bare, theirs - bare, ratio
                 exit ratio > 1 / 3 }' || missed=1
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
