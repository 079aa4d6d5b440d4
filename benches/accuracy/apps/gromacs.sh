#!/bin/bash
# A water slab fills the lower half of the box in x. uneven cuts the box in x, so rank 0 has nearly all atoms;
# even cuts it in y. Truth: "Average load imbalance" in md.log.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
export GMX_MAXBACKUP=-1
cat > topol.top <<E
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
slab
[ molecules ]
E
gmx -quiet solvate -cs spc216 -box 5.586 5.586 3.724 -o w.gro -p topol.top >prep.log 2>&1
gmx -quiet editconf -f w.gro -box 8.4 5.586 3.724 -noc -o slab.gro >>prep.log 2>&1
cat > md.mdp <<E
integrator=md
dt=0.0005
nsteps=600
coulombtype=reaction-field
rcoulomb=1.0
rvdw=1.0
tcoupl=v-rescale
tc-grps=System
tau-t=0.1
ref-t=300
gen-vel=yes
gen-seed=1
E
gmx -quiet grompp -f md.mdp -c slab.gro -p topol.top -o md.tpr -maxwarn 5 >>prep.log 2>&1
profile mpirun -np 2 gmx_mpi -quiet mdrun -s md.tpr -dd "$(pick 2 1)" "$(pick 1 2)" 1 -dlb no -ntomp 1 -noconfout -pin off
grep -E 'Average load imbalance|Part of the total run time|^ +Time:' md.log
