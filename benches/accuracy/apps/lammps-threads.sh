#!/bin/bash
# LAMMPS gives each of two threads half of the atoms, in the order in which they were made. uneven makes a solid first and
# then a thin gas; even makes half of each and then the other halves. Truth: the row "Pair" of its thread timings.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
# fill DENSITY FROM-X TO-X FROM-Z TO-Z
fill() {
    printf '%s\n' "lattice fcc $1" "region part block $2 $3 INF INF $4 $5 units box" 'create_atoms 1 region part' 'region part delete'
}
solid() { fill 1.0 "$1" "$2" 0 22; }
gas() { fill 0.26 "$1" "$2" 24 109; }
cat > threads.in <<E
units lj
atom_modify sort 0 0
region cell block 0 22.2 0 22.2 0 111 units box
create_box 1 cell
$(solid 0 11)
$(if [[ $input == uneven ]]; then solid 11.01 22; gas 0 11; else gas 0 11; solid 11.01 22; fi)
$(gas 11.01 22)
mass 1 1.0
pair_style lj/cut 2.5
pair_coeff * * 1.0 1.0
neigh_modify once yes
timer full
run 1500
E
PATH=$(cd "$(dirname "$0")/../../../target/tools/lammps/bin" && pwd):$PATH
export OMP_NUM_THREADS=2
profile mpirun -np 1 --bind-to none lmp -sf omp -in threads.in -screen none
grep -A4 '^Thread timing' log.lammps
