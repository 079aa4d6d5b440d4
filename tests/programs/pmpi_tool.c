/* Another profiling tool, of the kind that Darshan is: it counts MPI_Send on its way to PMPI_Send. */
#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm communicator) {
    sends++;
    return PMPI_Send(buffer, count, type, to, tag, communicator);
}

int MPI_Finalize(void) {
    printf("the tool saw %d sends\n", sends);
    return PMPI_Finalize();
}
