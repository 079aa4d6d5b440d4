/* Rank 0's kernel is slow. That delays its send to rank 1, which delays the all-reduce of ranks 1 and 2. */
#include <mpi.h>

#include "gpu.h"

int main(int argc, char **argv) {
    int rank;
    double value = 0;
    MPI_Comm pair;
    gpu_init();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    host_sleep(50 * GPU_MS);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &pair);
    for (int step = 0; step < 12; step++) {
        gpu_launch(NULL, (GpuKernel){.name = "pack", .duration_ns = 10 * GPU_MS});
        gpu_launch(NULL, (GpuKernel){.name = "stencil", .duration_ns = (rank == 0 ? 50 : 10) * GPU_MS});
        gpu_device_synchronize();
        if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        if (rank == 1) MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, pair);
    }
    return MPI_Finalize();
}
