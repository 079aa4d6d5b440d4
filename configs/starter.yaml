# A rankscope job. Only `command` is required; `rankscope check` shows what this would run.
command: hostname        # your program; it runs in this file's folder, once for each rank
ranks: 2
# launcher: srun         # srun, mpirun, torchrun or none; the default is what is here
# launcher_args: [--mpi=pmix]
# slurm:                 # any sbatch option
#   nodes: 1
#   time: "10:00"
# setup:
#   - module load openmpi
# env:
#   OMP_NUM_THREADS: 1
# profile:
#   hang_timeout: 10m
