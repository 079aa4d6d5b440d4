# LAMMPS with all of its atoms in the lower half of the box, so that ranks 4 to 7 have nothing to do.
name: slab
command: lmp -in ../examples/slab.in -log none
launcher: srun
ranks: 8
launcher_args: [--mpi=pmix]
slurm: {nodes: 4, ntasks-per-node: 2, time: "10:00"}
env: {OMP_NUM_THREADS: 1}
