#!/bin/bash
# PETSc CG with Jacobi on a 5-point Laplacian. uneven gives rank 1 three quarters of the rows. Truth: -log_view.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
export PETSC_DIR=${PETSC_DIR:-$(echo /usr/lib/petscdir/petsc3.*/*-real)}
export PYTHONPATH=$PETSC_DIR/lib/python3/dist-packages
cat > cg.py <<E
import sys, time, numpy as np, petsc4py
petsc4py.init(sys.argv)
from petsc4py import PETSc
n = 600; N = n * n; r = PETSc.COMM_WORLD.rank
cut = int(N * float(sys.argv[1])); lo, hi = ((0, cut), (cut, N))[r]
i = np.arange(lo, hi)[:, None]; j = i + np.array([-n, -1, 0, 1, n]); ok = (j >= 0) & (j < N)
v = np.broadcast_to(np.array([-1., -1, 4, -1, -1]), j.shape)
ptr = np.r_[0, ok.sum(1).cumsum()].astype('i4')
A = PETSc.Mat().createAIJ(((hi - lo, N),) * 2, csr=(ptr, j[ok].astype('i4'), v[ok]))
x, b = A.createVecs(); b.set(1)
k = PETSc.KSP().create(); k.setOperators(A); k.setType('cg'); k.getPC().setType('jacobi')
k.setTolerances(rtol=1e-30, max_it=1200); k.setFromOptions()
t = time.time(); k.solve(b, x)
if r == 0: print('solve %.3f s, %d iterations' % (time.time() - t, k.its))
E
profile mpirun -np 2 /usr/bin/python3 cg.py "$(pick 0.25 0.5)" -log_view :petsc.log
grep -E '^(MatMult|VecTDot|VecAXPY|KSPSolve) ' petsc.log | cut -c1-60
