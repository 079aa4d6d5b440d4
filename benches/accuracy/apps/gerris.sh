#!/bin/bash
# Gerris solves a lid-driven cavity in two boxes, one for each rank, and refines the mesh in a disc that grows.
# uneven has the disc in rank 1's box; even has it on the border between them.
# Truth: the cells of each rank, from OutputBalance.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
# The disc is a table over x, y and t, since Gerris needs its headers and a compiler for a formula.
awk -v centre="$(pick 1.0 0.5)" 'BEGIN {
  print "3 x y t"; print 89, 49, 23
  for (i = 0; i < 89; i++) print -0.6 + i / 40
  for (j = 0; j < 49; j++) print -0.6 + j / 40
  for (k = 0; k < 23; k++) print k / 200
  for (i = 0; i < 89; i++) for (j = 0; j < 49; j++) for (k = 0; k < 23; k++)
    print ((-0.6 + i / 40 - centre) ^ 2 + (-0.6 + j / 40) ^ 2 < k / 100)
}' > disc.cgd
cat > disc.gfs <<E
2 1 GfsSimulation GfsBox GfsGEdge {} {
  Time { iend = 40 dtmax = 0.0025 }
  Refine 5
  SourceViscosity 0.01
  ProjectionParams { nitermin = 2 nitermax = 2 }
  ApproxProjectionParams { nitermin = 2 nitermax = 2 }
  AdaptFunction { istep = 1 } { minlevel = 5 maxlevel = 7 cmax = 0.5 } disc.cgd
  OutputBalance { istep = 10 } balance.log
}
GfsBox { pid = 0 top = Boundary { BcDirichlet U 1 } }
GfsBox { pid = 1 top = Boundary { BcDirichlet U 1 } }
1 2 right
E
profile mpirun -np 2 gerris2D disc.gfs
grep domain balance.log
