#!/bin/bash
# MPI + OpenMP with a triangular loop. uneven schedules it statically, so one thread of each rank has three quarters of
# the work; even schedules it dynamically. The ranks are always alike. One rank of two threads.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
mpicc -O2 -g -fopenmp "$(dirname "$0")/../../../examples/hybrid.c" -o hybrid -lm
OMP_SCHEDULE=$(pick static dynamic,16)
export OMP_NUM_THREADS=2 OMP_SCHEDULE
profile mpirun -np 1 --bind-to none ./hybrid
