#!/bin/bash
# on_cluster.sh BENCHMARK ARGUMENT...: runs one of the benchmarks here on the test cluster, which needs root.
# The argument that is rankscope's path is replaced by that of a copy which the nodes see.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
"$repository/slurm/cluster.sh" up 4
trap '"$repository/slurm/cluster.sh" down' EXIT
eval "$("$repository/slurm/cluster.sh" env)"
arguments=()
for argument in "${@:2}"; do
    if [[ $argument == */rankscope ]]; then
        cp "$argument" "$CLUSTER_DIR/shared/rankscope"
        argument=$CLUSTER_DIR/shared/rankscope
    fi
    arguments+=("$argument")
done
cd "$CLUSTER_DIR/shared"
"$repository/benches/$1" "${arguments[@]}"
