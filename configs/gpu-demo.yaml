# Four ranks on this machine's GPUs, of which rank 1 has four times the kernels. Needs an NVIDIA
# driver, CUPTI, and Open MPI or MPICH, but no compiler: the program is part of rankscope.
name: gpu-demo
command: rankscope gpu-demo
launcher: mpirun
ranks: 4
env:
  # Open MPI needs leave to start more ranks than there are cores.
  OMPI_MCA_rmaps_base_oversubscribe: 1
  PRTE_MCA_rmaps_default_mapping_policy: ":oversubscribe"
