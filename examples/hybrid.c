// MPI and OpenMP with a triangular loop. With OMP_SCHEDULE=static, one thread of two has three quarters of the work.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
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
  for (int step = 0; step < (argc > 1 ? atoi(argv[1]) : 100); step++) {
    pair_forces();
    MPI_Allreduce(&f[N - 1], &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  if (!rank) printf("loop %.3f s\n", MPI_Wtime() - t);
  MPI_Finalize();
}
