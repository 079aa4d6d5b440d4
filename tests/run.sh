#!/bin/bash
# Runs the tests, with the Slurm cluster up if it can be, and lists those that were skipped.
# Arguments go to the test runner.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

mkdir -p target
rm -f target/skipped-tests
if ((EUID != 0)); then
    echo "The test cluster needs root, so the tests that use Slurm will be skipped." >&2
elif slurm/cluster.sh up 4; then
    trap 'slurm/cluster.sh down' EXIT
fi

status=0
if cargo nextest --version >/dev/null 2>&1; then
    for profile in unit e2e; do
        cargo nextest run --workspace --locked --no-fail-fast --no-tests=pass --profile $profile "$@" || status=1
    done
else
    RUST_TEST_THREADS=1 cargo test --workspace --locked --no-fail-fast "$@" || status=1
fi
if [[ -s target/skipped-tests ]]; then sort -u target/skipped-tests; fi
exit $status
