#!/bin/bash
# Runs the tests, with two Slurm clusters up if they can be, and lists those that were skipped.
# Arguments go to the test runner. A command in MEANWHILE runs beside the tests that measure no time.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

mkdir -p target
rm -f target/skipped-tests target/nextest/*/junit.xml
if ((EUID != 0)); then
    echo "The test cluster needs root, so the tests that use Slurm will be skipped." >&2
elif slurm/cluster.sh up 4; then
    second() { CLUSTER_NET='' CLUSTER_DIR=${CLUSTER_DIR:-/var/tmp/rankscope-cluster}-2 slurm/cluster.sh "$@"; }
    trap 'slurm/cluster.sh down; second down' EXIT
    second up 4 || second down
fi

status=0
if cargo nextest --version >/dev/null 2>&1; then
    # With these two files the runner needs no Cargo, whose lock the other command may hold.
    cargo nextest list --workspace --locked --list-type binaries-only --message-format json >target/tests.json || exit
    cargo metadata --locked --format-version 1 >target/packages.json || exit
    built=(--binaries-metadata target/tests.json --cargo-metadata target/packages.json)
    part() { cargo nextest run "${built[@]}" --no-fail-fast --no-tests=pass --profile "$@" || status=1; }
    nice -n 19 bash -c "${MEANWHILE:-}" &
    meanwhile=$!
    (part install "$@"; exit $status) &
    part waiting "$@"
    part unit "$@"
    for job in $meanwhile $!; do wait "$job" || status=1; done
    part timed "$@"
    # The end of a long log is what gets read.
    sed -n '/<failure/,+3 { s/ *<failure[^>]*>/Failed: /; s/&quot;/"/g; s/&apos;//g; p }' target/nextest/*/junit.xml | cut -c1-240
else
    RUST_TEST_THREADS=1 cargo test --workspace --locked --no-fail-fast "$@" || status=1
    bash -c "${MEANWHILE:-}" || status=1
fi
if [[ -s target/skipped-tests ]]; then sort -u target/skipped-tests; fi
exit $status
