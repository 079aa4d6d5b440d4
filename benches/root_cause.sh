#!/bin/bash
# root_cause.sh RANKSCOPE [OPTION...]: runs root_cause.py on the test cluster, which needs root.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
rankscope=$(realpath "$1")
"$repository/slurm/cluster.sh" up 4
trap '"$repository/slurm/cluster.sh" down' EXIT
eval "$("$repository/slurm/cluster.sh" env)"
cd "$CLUSTER_DIR/shared"
cp "$rankscope" rankscope
"$repository/benches/root_cause.py" "$PWD/rankscope" "${@:2}"
