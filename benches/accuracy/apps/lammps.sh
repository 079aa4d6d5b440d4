#!/bin/bash
# A crystal fills the lower half of a box that is cut along z. uneven cuts it in the middle, so rank 0 has nearly all
# atoms; even moves the cut. Truth: "Nlocal" and the row "Pair" of LAMMPS's own table.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
profile mpirun -np 2 lmp -in "$(dirname "$0")/../../../examples/$(pick slab.in slab-balanced.in)" -screen none
grep -E '^(Loop time|Pair |Nlocal)' log.lammps
