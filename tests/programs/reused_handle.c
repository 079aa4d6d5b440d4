/* A freed communicator's handle is given out again with the ranks swapped: first by a call that the probe wraps,
 * and then by one of MPICH's own, which it does not. Each time rank 0 sends one message to rank 1. */
#include <mpi.h>
#include <stdlib.h>

static int rank;

static void send_and_free(MPI_Comm reversed, MPI_Comm freed, int tag) {
    int value = 0;
    if (reversed != freed) exit(3);
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 0, tag, reversed);
    else MPI_Recv(&value, 1, MPI_INT, 1, tag, reversed, MPI_STATUS_IGNORE);
    MPI_Comm_free(&reversed);
}

static MPI_Comm free_a_copy(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm handle = copy;
    MPI_Comm_free(&copy);
    return handle;
}

int main(void) {
    MPI_Comm freed, reversed, split;
    MPI_Group world, group;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &split);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){1, 0}, &group);

    freed = free_a_copy();
    MPI_Comm_create_from_group(group, "reversed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &reversed);
    send_and_free(reversed, freed, 1);

    freed = free_a_copy();
    MPIX_Stream_comm_create(split, MPIX_STREAM_NULL, &reversed);
    send_and_free(reversed, freed, 2);
    return MPI_Finalize();
}
