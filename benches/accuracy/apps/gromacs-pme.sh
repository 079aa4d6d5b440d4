#!/bin/bash
# A water box with PME. uneven gives one of two ranks to PME (-npme 1), which has far too little to do; even has both
# ranks do both (-npme 0). Truth: "Average PME mesh/force load" and the cycle table in md.log.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
export GMX_MAXBACKUP=-1
cat > topol.top <<E
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
E
gmx -quiet solvate -cs spc216 -box 3.724 3.724 3.724 -o w.gro -p topol.top >prep.log 2>&1
printf '%s\n' integrator=md dt=0.0005 nsteps=600 coulombtype=pme rcoulomb=1.1 rvdw=1.1 fourierspacing=0.14 \
  tcoupl=v-rescale tc-grps=System tau-t=0.1 ref-t=300 gen-vel=yes gen-seed=1 > md.mdp
gmx -quiet grompp -f md.mdp -c w.gro -p topol.top -o md.tpr -maxwarn 5 >>prep.log 2>&1
profile mpirun -np 2 gmx_mpi -quiet mdrun -s md.tpr -npme "$(pick 1 0)" -notunepme -dlb no -ntomp 1 -noconfout -pin off
grep -E 'Average load imbalance|mesh/force|Part of the total run time|^ +Time:|PME mesh|PME wait' md.log
