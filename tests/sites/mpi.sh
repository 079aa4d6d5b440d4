# shellcheck shell=bash disable=SC2154
# Open MPI 5 and Intel MPI, with four ranks on two nodes.

# across LIBRARY LAUNCHER...: the program must be the last word.
across() {
    rankscope run -o run -- "${@:2}" "${planted[@]}"
    straggler_is_named 4 2
    same "the ranks in $1" 4 "$(rows "SELECT count(*) FROM ranks WHERE mpi_library LIKE '$1%'")"
}

use_open_mpi() { PATH=$TOOLS/openmpi5/bin:$PATH; }

# As its module would.
use_intel_mpi() {
    export I_MPI_ROOT=$TOOLS/intel-mpi
    export PATH=$I_MPI_ROOT/bin:$PATH LD_LIBRARY_PATH=$I_MPI_ROOT/lib FI_PROVIDER_PATH=$I_MPI_ROOT/lib
}

check_open_mpi_5_over_ssh() {
    use_open_mpi
    across 'Open MPI v5' mpirun -H n1:2,n2:2 -n 4 /site/bin/planted-openmpi5
}

check_open_mpi_5_under_srun() {
    across 'Open MPI v5' srun --mpi=pmix -N2 --ntasks-per-node=2 planted-openmpi5
}

check_open_mpi_5_by_mpirun_in_an_allocation() {
    use_open_mpi
    salloc -N2 --ntasks-per-node=2 rankscope run -o run -- mpirun /site/bin/planted-openmpi5 "${planted[@]}"
    straggler_is_named 4 2
}

# The job's own OWN and RANKSCOPE_BUFFER must arrive as they would unprofiled, and ours beside them.
check_open_mpi_5_passes_the_jobs_variables_and_ours() {
    local way index=0 own='OWN=1;RANKSCOPE_BUFFER=65536'
    use_open_mpi
    mkdir -p list/.openmpi
    echo "mca_base_env_list = OWN=1" >list/.openmpi/mca-params.conf
    echo "-x ${own/;/ -x }" >tune
    for way in "mpirun -x ${own/;/ -x }" "mpirun --tune tune" "mpirun --mca mca_base_env_list $own" \
        "env OMPI_MCA_mca_base_env_list=$own mpirun" "env HOME=$PWD/list mpirun -x ${own#*;}"; do
        index=$((index + 1))
        # shellcheck disable=SC2086
        rankscope run -o "a=b; $index" --no-agent -- $way -H n2 -n 1 \
            printenv OWN RANKSCOPE_BUFFER RANKSCOPE_RUN_DIR NVTX_INJECTION64_PATH LD_PRELOAD >seen
        same "what $way passes" "1,65536,$PWD/a=b; $index/,probe,probe" "$(sed 's/.*librankscope.so$/probe/' seen | paste -sd,)"
    done
}

check_open_mpi_5_stacks_a_tool_from_a_tune_file() {
    use_open_mpi
    echo '-x LD_PRELOAD=libm.so.6' >tune
    rankscope run -o run -- mpirun --tune tune -H n2 -n 1 printenv LD_PRELOAD | grep 'librankscope.so:libm.so.6$'
}

check_intel_mpi_over_ssh() {
    use_intel_mpi
    across 'Intel(R) MPI' mpirun -hosts n1,n2 -ppn 2 -n 4 /site/bin/planted-intel-mpi
}

check_intel_mpi_under_srun() {
    use_intel_mpi
    export I_MPI_PMI_LIBRARY=/usr/lib/x86_64-linux-gnu/libpmi2.so.0
    across 'Intel(R) MPI' srun --mpi=pmi2 -N2 --ntasks-per-node=2 planted-intel-mpi
}

check_intel_mpi_by_mpirun_in_a_batch_job() {
    use_intel_mpi
    printf '%s\n' '#!/bin/bash' '#SBATCH -N2 --ntasks-per-node=2' "mpirun planted-intel-mpi ${planted[*]}" >job.sbatch
    rankscope submit job.sbatch -o run --wait
    straggler_is_named 4 2
}
