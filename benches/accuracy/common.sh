# shellcheck shell=bash
# What the scripts in apps/ share. Each is run in an empty folder, as NAME.sh uneven or NAME.sh even, and leaves its
# profile in ./run. RANKSCOPE names the binary, and BARE=1 runs the same job without it.
set -eu
case ${1:-} in
    uneven | even) input=$1 ;;
    *) echo "usage: $0 uneven|even" >&2; exit 2 ;;
esac
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# pick IF-UNEVEN IF-EVEN
pick() {
    if [[ $input == uneven ]]; then echo "$1"; else echo "$2"; fi
}

profile() {
    if [[ -n ${BARE:-} ]]; then
        "$@"
    else
        rm -rf run
        "${RANKSCOPE:-rankscope}" run -o run -- "$@"
    fi
}
