// An error handler that throws through MPI, a forked child that exits, and MPI_Finalize from a destructor.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

static struct Finalizer {
    bool armed = true;
    ~Finalizer() { if (armed) MPI_Finalize(); }
} finalizer;

static void raise_error(MPI_Comm *, int *, ...) { throw std::runtime_error("caught"); }

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_create_errhandler(raise_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    try {
        MPI_Send(&argc, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    } catch (const std::exception &error) {
        std::puts(error.what());
        std::fflush(stdout);
    }
    int status = 0;
    if (fork() == 0) finalizer.armed = false, std::exit(7);
    wait(&status);
    MPI_Barrier(MPI_COMM_WORLD);
    return WEXITSTATUS(status) - 7;
}
