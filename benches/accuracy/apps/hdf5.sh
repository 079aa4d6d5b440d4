#!/bin/bash
# Equal compute, then a checkpoint through parallel HDF5. uneven has rank 1 write all the
# columns one call at a time (independent, strided); even writes the same bytes as contiguous halves, collectively.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > ckpt.c <<'E'
#include <hdf5.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
enum { R = 2048, C = 64 };
static double u[R * C];
__attribute__((noinline)) static void advance(void) {
  for (int k = 0; k < 60; k++)
    for (int i = 0; i < R * C; i++) u[i] = sqrt(u[i] + i);
}
__attribute__((noinline)) static void checkpoint(int rank, int uneven) {
  hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), xfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL);
  hid_t file = H5Fcreate("ckpt.h5", H5F_ACC_TRUNC, H5P_DEFAULT, fapl);
  hsize_t dims[2] = {R, C}, at[2] = {rank * R / 2, 0}, count[2] = {R / 2, C};
  hid_t space = H5Screate_simple(2, dims, NULL);
  hid_t set = H5Dcreate(file, "u", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  if (uneven) at[0] = 0, count[0] = R, count[1] = 4;
  else H5Pset_dxpl_mpio(xfer, H5FD_MPIO_COLLECTIVE);
  hid_t mem = H5Screate_simple(2, count, NULL);
  for (; at[1] < C && (rank == 1 || !uneven); at[1] += count[1]) {
    H5Sselect_hyperslab(space, H5S_SELECT_SET, at, NULL, count, NULL);
    H5Dwrite(set, H5T_NATIVE_DOUBLE, mem, space, xfer, u);
  }
  H5Sclose(mem), H5Dclose(set), H5Sclose(space), H5Fclose(file), H5Pclose(xfer), H5Pclose(fapl);
}
int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  double t = MPI_Wtime(), sum;
  for (int step = 0; step < 30; step++) {
    advance();
    MPI_Allreduce(u, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    checkpoint(rank, !strcmp(argv[1], "uneven"));
  }
  if (!rank) printf("loop %.3f s\n", MPI_Wtime() - t);
  MPI_Finalize();
}
E
read -ra hdf5 <<< "$(pkg-config --cflags --libs hdf5-openmpi)"
mpicc -O2 -g ckpt.c -o ckpt "${hdf5[@]}" -lm
profile mpirun -np 2 ./ckpt "$1"
