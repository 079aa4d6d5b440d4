"""The calls of bindings.F90 through mpi4py. With an argument, also collectives that take arrays of counts."""

import multiprocessing
import sys
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
copy = world.Dup()
mine, theirs = array("d", [world.rank + 1] * 3), array("d", [0] * 3)
for _ in range(3):
    MPI.Request.Waitall([copy.Irecv(theirs, MPI.ANY_SOURCE, 5), copy.Isend(mine, 1 - world.rank, 5)])
    with multiprocessing.get_context("fork").Pool(2) as workers:
        workers.map(abs, range(4))
world.Allreduce(MPI.IN_PLACE, theirs)
if world.rank == 0:
    print(int(theirs[0]))

if len(sys.argv) > 1:
    own, results = array("i", [world.rank + 7] * (world.rank + 1)), [array("i", [0] * 4) for _ in range(4)]
    world.Gatherv(own, [results[0], (1, 2), (3, 0), MPI.INT] if world.rank == 0 else None, 0)
    world.Iallgatherv(own, [results[1], (1, 2), (0, 2), MPI.INT]).Wait()
    world.Alltoallv([array("i", [1, 2]), (1, 1), (1, 0), MPI.INT], [results[2], (1, 1), (0, 3), MPI.INT])
    line = world.Create_cart([2], [False])
    line.Neighbor_allgatherv(own, [results[3], (1, 2), (0, 1), MPI.INT])
    if world.rank == 0:
        print([result.tolist() for result in results])
