#!/bin/bash
# pw.x on 8 silicon atoms with three k-points. uneven uses two pools (two k-points on rank 0, one on rank 1);
# even uses one pool, which divides the plane waves.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
zcat -f /usr/share/espresso/pseudo/Si.pz-vbc.UPF* > Si.UPF
cat > si.in <<E
&control
 calculation='scf', pseudo_dir='.', outdir='tmp', disk_io='none'
/
&system
 ibrav=1, celldm(1)=10.2, nat=8, ntyp=1, ecutwfc=40, nosym=.true., noinv=.true.
/
&electrons
 conv_thr=1e-9
/
ATOMIC_SPECIES
Si 28.086 Si.UPF
ATOMIC_POSITIONS alat
Si 0 0 0
Si 0 .5 .5
Si .5 0 .5
Si .5 .5 0
Si .26 .25 .25
Si .25 .75 .75
Si .75 .25 .75
Si .75 .75 .25
K_POINTS tpiba
3
.25 .25 .25 1
.25 -.25 .25 1
.25 .25 -.25 1
E
profile mpirun -np 2 pw.x -nk "$(pick 2 1)" -in si.in > pw.log
grep -E '(PWSCF|electrons|c_bands|sum_band) +:.*WALL|convergence has' pw.log
