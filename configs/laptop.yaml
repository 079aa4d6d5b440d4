# Four ranks on this machine, of which rank 2 has three times the work. Needs Open MPI or MPICH.
name: imbalance
setup:
  - mkdir -p ../target
  - mpicc -O2 -o ../target/imbalance ../examples/imbalance.c
command: ../target/imbalance
launcher: mpirun
ranks: 4
env:
  # Open MPI needs leave to start more ranks than there are cores.
  OMPI_MCA_rmaps_base_oversubscribe: 1
  PRTE_MCA_rmaps_default_mapping_policy: ":oversubscribe"
