#!/bin/bash
# NWChem DFT, whose Global Arrays hand out work by one-sided calls, so it balances itself (even). uneven
# slows rank 1 with a stray busy process on its core, as on a node that was not cleaned. Truth: NWChem's wall time.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
cat > w.nw <<E
start w
memory 600 mb
geometry
O 0 0 0
H 0.757 0.586 0
H -0.757 0.586 0
O 0 0 2.9
H 0 0.1 1.94
H 0.9 -0.2 3.17
end
basis
* library cc-pvdz
end
dft
 xc b3lyp
 direct
end
task dft energy
E
if [ "$1" = uneven ]; then
  timeout 120 taskset -c 1 sh -c 'while :; do :; done' & stray=$!
  trap 'kill $stray 2>/dev/null' EXIT
fi
export OMPI_MCA_mpi_yield_when_idle=0 # a rank that yields would give the stray process its whole core
profile mpirun -np 2 --bind-to core nwchem.openmpi w.nw > nw.log
grep -E 'Total DFT energy|Total times' nw.log
