/* On three ranks. Rank 0 frees a window and rank 1 closes a file, each by itself, until rank 2 ends the job. */
#include <mpi.h>
#include <unistd.h>

int main(void) {
    int rank, *memory;
    MPI_Win window;
    MPI_File file;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_Win_free(&window);
    if (rank == 1) MPI_File_close(&file);
    usleep(500000);
    return MPI_Abort(MPI_COMM_WORLD, 1);
}
