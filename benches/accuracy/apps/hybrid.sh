#!/bin/bash
# MPI + OpenMP with a triangular loop. uneven schedules it statically, so one thread of each rank has three quarters of
# the work; even schedules it dynamically. The ranks are always alike. One rank of two threads.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > hybrid.c <<'E'
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#define N 5000
static double x[N], f[N];
__attribute__((noinline)) static void pair_forces(void) {
#pragma omp parallel for schedule(runtime)
  for (int i = 0; i < N; i++) {
    double s = 0;
    for (int j = 0; j < i; j++) s += 1 / sqrt(1 + (x[i] - x[j]) * (x[i] - x[j]));
    f[i] = s;
  }
}
int main(int argc, char **argv) {
  int level, rank;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; i < N; i++) x[i] = i;
  double t = MPI_Wtime(), sum;
  for (int step = 0; step < 100; step++) {
    pair_forces();
    MPI_Allreduce(&f[N - 1], &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  if (!rank) printf("loop %.3f s\n", MPI_Wtime() - t);
  MPI_Finalize();
}
E
mpicc -O2 -g -fopenmp hybrid.c -o hybrid -lm
OMP_SCHEDULE=$(pick static dynamic,16)
export OMP_NUM_THREADS=2 OMP_SCHEDULE
profile mpirun -np 1 --bind-to none ./hybrid
