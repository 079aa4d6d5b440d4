# Strong scaling of LAMMPS on the slab, whose atoms fill half of the box: rankscope sweep configs/lammps-scaling.yaml
# Load balance gives way as soon as there are two ranks.
name: slab-scaling
command: lmp -in ../examples/slab.in -var steps 100 -log none
launcher: srun
ranks: {{ ranks }}
launcher_args: [--mpi=pmix]
slurm: {ntasks-per-node: 2, time: "10:00"}
env: {OMP_NUM_THREADS: 1}
sweep:
  matrix: {ranks: [1, 2, 4]}
  repeats: 3
  parallel: 1
  figures:
    timesteps/s: {pattern: '([0-9.]+) timesteps/s', better: higher}
