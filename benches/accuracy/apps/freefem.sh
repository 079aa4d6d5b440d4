#!/bin/bash
# FreeFEM steps a reaction equation, whose source term is an integral over the mesh. uneven has rank 0 assemble all of
# it and broadcast it; even has each rank assemble half, and sums them. Truth: the script's clock around the assembly.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > react.edp <<E
mesh Th = square(120, 120);
Th = change(Th, fregion = (x > 0.5));
fespace Vh(Th, P1);
Vh u = x * y;
varf lumped(w, v) = int2d(Th)(v);
real[int] mass = lumped(0, Vh), part(Vh.ndof), b(Vh.ndof);
func rate = exp(-1 / (1 + u * u)) * sin(3 * x) * cos(2 * y) - u;
varf whole(w, v) = int2d(Th)(rate * v);
varf half(w, v) = int2d(Th, mpirank)(rate * v);
real assembly = 0, start = mpiWtime();
for (int step = 0; step < 40; step++) {
  real before = clock();
  if ($(pick true false)) {
    if (mpirank == 0) b = whole(0, Vh);
    assembly += clock() - before;
    broadcast(processor(0), b);
  } else {
    part = half(0, Vh);
    assembly += clock() - before;
    mpiAllReduce(part, b, mpiCommWorld, mpiSUM);
  }
  b ./= mass;
  u[] += 0.01 * b;
}
cout << "rank " << mpirank << ": assembly " << assembly << " s of CPU, loop " << mpiWtime() - start << " s, sum " << u[].sum << endl;
E
profile mpirun -np 2 FreeFem++-mpi -nw -v 0 react.edp
