#!/bin/bash
# viewer.sh RANKSCOPE [RANKS] [EVENTS]: how soon the timeline is drawn, and how long a pan or a zoom takes.
# Exits with 1 if a target is missed. The run is made up by the example `halo`, which must have been built
# beside RANKSCOPE. With RUN set, that run directory is used if it exists, and is kept.
set -euo pipefail
rankscope=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
run=${RUN:-$work/run}

if [[ ! -e $run ]]; then
    echo "the straggler is rank $("${rankscope%/*}/examples/halo" "$run" "${2:-1024}" "${3:-1e8}" sampled)"
    TIMEFORMAT="merge, analysis, index and report.html: %R s, of which %U s + %S s on a CPU"
    time "$rankscope" merge "$run" >"$work/report" 2>&1 || { cat "$work/report" >&2; exit 1; }
    sed -n 1,4p "$work/report"
fi
(cd "$run" && du -h timeline.db view.db report.html)
node "$(dirname "$0")/viewer.mjs" "$rankscope" "$run"
