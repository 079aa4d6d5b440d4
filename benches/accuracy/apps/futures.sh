#!/bin/bash
# A task farm on mpi4py.futures: a master and two workers. uneven hands out the one long task last, so one worker idles
# through it; even hands it out first. The work is the same.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > farm.py <<E
import sys, time, numpy as np
from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor
def task(n):
    a = np.random.rand(200, 200)
    for _ in range(n): a = np.sin(a) + 1
    return n, MPI.COMM_WORLD.rank
if __name__ == '__main__':
    work = [1500] * 20
    work = work + [30000] if sys.argv[1] == 'uneven' else [30000] + work
    with MPIPoolExecutor() as pool:
        t = time.time(); done = list(pool.map(task, work)); print('farm %.3f s' % (time.time() - t))
    print('the long task ran on rank %d' % max(done)[1])
E
profile mpirun --oversubscribe --bind-to none -np 3 /usr/bin/python3 -m mpi4py.futures farm.py "$1"
