/* Every kind of MPI call, on four ranks. Each rank keeps its own ledger in ledger.RANK, with a line
 * for each call that it makes and each message that it sends, for the profile to be compared with. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static FILE *ledger;
static int rank, next, previous, out[4096], in[4096];

#define DO(name, ...) (fprintf(ledger, "call MPI_" #name "\n"), MPI_##name(__VA_ARGS__))
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define MANY 300

static void sent(int world_rank, int tag, int ints) {
    fprintf(ledger, "message %d %d %d %d\n", rank, world_rank, tag, ints * (int)sizeof(int));
}

static void blocking(void) {
    MPI_Status status;
    for (int turn = 0; turn < 2; turn++) {
        if (rank % 2 == turn) {
            DO(Ssend, out, 1, MPI_INT, next, 1, WORLD), sent(next, 1, 1);
            DO(Send, out, 2, MPI_INT, next, 2, WORLD), sent(next, 2, 2);
        } else {
            DO(Probe, previous, 1, WORLD, &status);
            DO(Recv, in, 99, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, IGNORE);
            DO(Recv, in, 99, MPI_INT, previous, MPI_ANY_TAG, WORLD, &status);
            if (status.MPI_SOURCE != previous || status.MPI_TAG != 2) exit(3);
        }
    }
    DO(Sendrecv, out, 3, MPI_INT, next, 3, in, 99, MPI_INT, previous, 3, WORLD, IGNORE), sent(next, 3, 3);
    DO(Sendrecv_replace, in, 4, MPI_INT, previous, 4, next, 4, WORLD, IGNORE), sent(previous, 4, 4);
    DO(Send, out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    DO(Recv, in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);
}

static void immediate(void) {
    static MPI_Request requests[2 * MANY];
    int index, flag, count, indices[2];
    for (int i = 0; i < MANY; i++) DO(Irecv, in + 8 * i, 8, MPI_INT, MPI_ANY_SOURCE, 10, WORLD, requests + i);
    for (int i = 0; i < MANY; i++) DO(Isend, out, i % 8, MPI_INT, next, 10, WORLD, requests + MANY + i), sent(next, 10, i % 8);
    DO(Waitall, 2 * MANY, requests, MPI_STATUSES_IGNORE);

    for (int tag = 11; tag <= 16; tag++) {
        DO(Irecv, in, 99, MPI_INT, previous, tag, WORLD, requests);
        if (rank == 0) usleep(3000);
        DO(Issend, out, tag, MPI_INT, next, tag, WORLD, requests + 1), sent(next, tag, tag);
        while (requests[0] != MPI_REQUEST_NULL || requests[1] != MPI_REQUEST_NULL) {
            if (tag == 11) DO(Waitany, 2, requests, &index, IGNORE);
            if (tag == 12) DO(Waitsome, 2, requests, &count, indices, MPI_STATUSES_IGNORE);
            if (tag == 13) DO(Test, requests, &flag, IGNORE), DO(Test, requests + 1, &flag, IGNORE);
            if (tag == 14) DO(Testall, 2, requests, &flag, MPI_STATUSES_IGNORE);
            if (tag == 15) DO(Testany, 2, requests, &index, &flag, IGNORE), DO(Iprobe, next, 99, WORLD, &flag, IGNORE);
            if (tag == 16) DO(Testsome, 2, requests, &count, indices, MPI_STATUSES_IGNORE);
        }
    }

    /* A cancelled receive takes nothing, and must not hold up the one after it. */
    DO(Irecv, in, 99, MPI_INT, previous, 17, WORLD, requests);
    DO(Cancel, requests);
    DO(Wait, requests, IGNORE);
    DO(Barrier, WORLD);
    DO(Isend, out, 17, MPI_INT, next, 17, WORLD, requests), sent(next, 17, 17);
    DO(Request_free, requests);
    DO(Recv, in, 99, MPI_INT, previous, 17, WORLD, IGNORE);
}

static void persistent_and_matched(void) {
    MPI_Request requests[2];
    MPI_Message message;
    DO(Recv_init, in, 99, MPI_INT, MPI_ANY_SOURCE, 20, WORLD, requests);
    DO(Send_init, out, 20, MPI_INT, next, 20, WORLD, requests + 1);
    for (int i = 0; i < 3; i++) {
        if (i) DO(Startall, 2, requests);
        else DO(Start, requests), DO(Start, requests + 1);
        DO(Waitall, 2, requests, MPI_STATUSES_IGNORE), sent(next, 20, 20);
    }
    DO(Wait, requests, IGNORE); /* inactive */
    DO(Request_free, requests), DO(Request_free, requests + 1);

    DO(Isend, out, 21, MPI_INT, next, 21, WORLD, requests), sent(next, 21, 21);
    DO(Mprobe, MPI_ANY_SOURCE, 21, WORLD, &message, IGNORE);
    DO(Mrecv, in, 99, MPI_INT, &message, IGNORE);
    DO(Wait, requests, IGNORE);
    DO(Isend, out, 22, MPI_INT, next, 22, WORLD, requests), sent(next, 22, 22);
    for (int flag = 0; !flag;) DO(Improbe, previous, 22, WORLD, &flag, &message, IGNORE);
    DO(Imrecv, in, 99, MPI_INT, &message, requests + 1);
    DO(Waitall, 2, requests, MPI_STATUSES_IGNORE);
#if MPI_VERSION >= 4
    DO(Isendrecv, out, 23, MPI_INT, next, 23, in, 99, MPI_INT, previous, 23, WORLD, requests), sent(next, 23, 23);
    DO(Wait, requests, IGNORE);
#endif
}

/* Each moves a number of bytes that tests/e2e/mpi_calls.rs works out for rank 1. */
static void collectives(void) {
    int counts[4] = {1, 2, 3, 4}, same[4] = {rank + 1, rank + 1, rank + 1, rank + 1}, places[4] = {0, 8, 16, 24};
    int offsets[4] = {0, 32, 64, 96};
    MPI_Datatype types[4] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    MPI_Request requests[3];
    DO(Bcast, in, 5, MPI_INT, 2, WORLD);
    DO(Reduce, out, in, 6, MPI_INT, MPI_SUM, 3, WORLD);
    DO(Allreduce, MPI_IN_PLACE, in, 7, MPI_DOUBLE, MPI_SUM, WORLD);
    if (rank == 1) DO(Gather, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, 8, MPI_INT, 1, WORLD);
    else DO(Gather, out, 8, MPI_INT, NULL, -1, MPI_DATATYPE_NULL, 1, WORLD);
    if (rank == 1) DO(Gatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, 1, WORLD);
    else DO(Gatherv, out, rank + 1, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 1, WORLD);
    DO(Scatter, out, 9, MPI_INT, in, 9, MPI_INT, 0, WORLD);
    DO(Scatterv, out, counts, places, MPI_INT, in, rank + 1, MPI_INT, 0, WORLD);
    DO(Allgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 10, MPI_INT, WORLD);
    DO(Allgatherv, out, rank + 1, MPI_INT, in, counts, places, MPI_INT, WORLD);
    DO(Alltoall, out, 11, MPI_INT, in, 11, MPI_INT, WORLD);
    DO(Alltoallv, out, counts, places, MPI_INT, in, same, places, MPI_INT, WORLD);
    DO(Alltoallw, out, counts, offsets, types, in, same, offsets, types, WORLD);
    DO(Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    DO(Reduce_scatter_block, out, in, 12, MPI_INT, MPI_SUM, WORLD);
    DO(Scan, out, in, 13, MPI_INT, MPI_SUM, WORLD);
    DO(Exscan, out, in, 14, MPI_INT, MPI_SUM, WORLD);
    DO(Ibarrier, WORLD, requests);
    DO(Iallreduce, out, in, 15, MPI_INT, MPI_SUM, WORLD, requests + 1);
    DO(Ibcast, in + 100, 16, MPI_INT, 3, WORLD, requests + 2);
    for (int i = 0; i < 3; i++) DO(Wait, requests + (rank + i) % 3, IGNORE);
#if MPI_VERSION >= 4
    /* Ranks may start persistent collectives in different orders. */
    DO(Allreduce_init, out, in, 21, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
    DO(Bcast_init, in + 100, 22, MPI_INT, 3, WORLD, MPI_INFO_NULL, requests + 1);
    for (int turn = 0; turn < 3; turn++) {
        for (int i = 0; i < 2; i++) DO(Start, requests + (rank + i) % 2);
        DO(Waitall, 2, requests, MPI_STATUSES_IGNORE);
    }
    DO(Request_free, requests), DO(Request_free, requests + 1);
#endif
}

static void exchange(MPI_Comm communicator, int peer, int world_peer, int tag) {
    DO(Sendrecv, out, tag, MPI_INT, peer, tag, in, 99, MPI_INT, peer, tag, communicator, IGNORE), sent(world_peer, tag, tag);
}

static void communicators(void) {
    MPI_Comm half, twins[2], inter, merged, ring, later, none;
    MPI_Request requests[2];
    /* Ranks 2 and 0, then 3 and 1, in that order. */
    DO(Comm_split, WORLD, rank % 2, -rank, &half);
    exchange(half, rank / 2, rank ^ 2, 30);
    DO(Comm_split, WORLD, rank ? MPI_UNDEFINED : 0, 0, &none);

    /* Same members, same tag, opposite order: only the communicator tells the two messages apart. */
    for (int i = 0; i < 2; i++) DO(Comm_dup, half, twins + i);
    for (int i = 0; i < 2; i++) DO(Isend, out, 1 + i, MPI_INT, rank / 2, 31, twins[i], requests + i), sent(rank ^ 2, 31, 1 + i);
    for (int i = 1; i >= 0; i--) DO(Recv, in, 99, MPI_INT, rank / 2, 31, twins[i], IGNORE);
    DO(Waitall, 2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 2; i++) DO(Comm_free, twins + i);

    DO(Intercomm_create, half, 0, WORLD, rank % 2 ? 2 : 3, 7, &inter);
    exchange(inter, 1 - rank / 2, rank ^ 1, 32);
    DO(Bcast, in, 1, MPI_INT, rank % 2 == 0 ? 0 : rank == 3 ? MPI_ROOT : MPI_PROC_NULL, inter);
    DO(Reduce, out, in, 1, MPI_INT, MPI_SUM, rank % 2 ? 1 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, inter);
    DO(Intercomm_merge, inter, rank % 2, &merged);
    exchange(merged, (rank % 2 * 2 + 1 - rank / 2) ^ 2, rank ^ 1, 33);
    DO(Comm_idup, WORLD, &later, requests);
    DO(Wait, requests, IGNORE);
    exchange(later, 3 - rank, 3 - rank, 34);
    DO(Cart_create, WORLD, 1, (int[]){4}, (int[]){1}, 0, &ring);
    DO(Neighbor_allgather, out, 17, MPI_INT, in, 17, MPI_INT, ring);
    DO(Comm_disconnect, &later);
#if MPI_VERSION >= 4
    /* These may get the handles of communicators that were freed. */
    MPI_Group world, reversed, own, other;
    MPI_Comm named, bridge;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 4, (int[]){3, 2, 1, 0}, &reversed);
    DO(Comm_create_from_group, reversed, "reversed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &named);
    exchange(named, rank, 3 - rank, 35);
    MPI_Group_incl(world, 2, (int[]){rank & 2, rank | 1}, &own);
    MPI_Group_difference(world, own, &other);
    DO(Intercomm_create_from_groups, own, 0, other, 0, "bridge", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &bridge);
    exchange(bridge, rank % 2, rank ^ 2, 36);
#endif
}

static void windows_and_files(void) {
    MPI_Comm reversed;
    MPI_Win window;
    MPI_File file;
    MPI_Group group;
    MPI_Request request;
    int *memory;
    DO(Comm_split, WORLD, 0, -rank, &reversed);
    DO(Win_allocate, 400, sizeof(int), MPI_INFO_NULL, reversed, &memory, &window);
    DO(Win_fence, 0, window);
    DO(Put, out, 18, MPI_INT, 3 - next, 0, 18, MPI_INT, window);
    DO(Win_fence, 0, window);
    DO(Get, in, 19, MPI_INT, 3 - previous, 0, 19, MPI_INT, window);
    DO(Win_fence, MPI_MODE_NOSUCCEED, window);
    MPI_Comm_group(reversed, &group);
    DO(Win_post, group, 0, window), DO(Win_start, group, 0, window), DO(Win_complete, window), DO(Win_wait, window);
    DO(Win_lock_all, 0, window), DO(Win_flush_all, window), DO(Win_flush_local_all, window);
    DO(Win_sync, window), DO(Win_unlock_all, window);
    DO(Win_free, &window);

    if (DO(File_open, WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) == MPI_SUCCESS) exit(4);
    DO(File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    DO(File_write_at_all, file, 100 * rank, out, 20, MPI_INT, IGNORE);
    DO(File_read, file, in, 3, MPI_INT, IGNORE);
    DO(File_set_view, file, 100 * rank, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    DO(File_write_all_begin, file, out, 21, MPI_INT), DO(File_write_all_end, file, out, IGNORE);
    DO(File_iwrite_all, file, out, 1, MPI_INT, &request), DO(Wait, &request, IGNORE);
    DO(File_iread_at_all, file, 0, in, 2, MPI_INT, &request), DO(Wait, &request, IGNORE);
    DO(File_sync, file);
    DO(File_close, &file);
}

int main(int argc, char **argv) {
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % 4, previous = (rank + 3) % 4;
    sprintf(name, "ledger.%d", rank);
    ledger = fopen(name, "w");
    fprintf(ledger, "call MPI_Init\ncall MPI_Finalize\n");
    void (*parts[])(void) = {blocking, immediate, persistent_and_matched, collectives, communicators, windows_and_files};
    for (int i = 0; i < 6; i++) parts[i](), DO(Barrier, WORLD);
    fclose(ledger);
    return MPI_Finalize();
}
