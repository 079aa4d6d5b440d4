# shellcheck shell=bash disable=SC2154
# The virtual nodes, where cgroup v2 confines each job to its cores and memory, and tasks are bound.

use_virtual_nodes() {
    export SLURM_PARTITION=virtual SBATCH_PARTITION=virtual
    until [[ $(sinfo -hN -p virtual -o %t | paste -sd,) == idle,idle ]]; do sleep 1; done
}

check_virtual_nodes_bind_and_confine_tasks_as_they_would_unprofiled() {
    use_virtual_nodes
    cat >where <<'SCRIPT'
#!/bin/bash
group=/sys/fs/cgroup$(sed 's/^0:://; s|/task_.*||' /proc/self/cgroup)
echo "$SLURM_PROCID $(taskset -cp $$ | sed 's/.*: //') $SLURMD_NODENAME $(<"$group/cpuset.cpus.effective") $(<"$group/memory.max")"
sleep 2
SCRIPT
    cat >job.sbatch <<'SCRIPT'
#!/bin/bash
#SBATCH -N2 --ntasks-per-node=3 --mem=600
srun --cpu-bind=cores ./where | sort
srun --exact -n2 --ntasks-per-node=1 -c2 --mem=300 ./where | sort
SCRIPT
    chmod +x where
    sbatch --wait -o plain job.sbatch
    rankscope submit job.sbatch -o run --sbatch=--output=profiled --wait
    same "the first tasks, unprofiled" "0 0 v1 0-2 $((600 << 20)),1 1 v1 0-2 $((600 << 20))" "$(head -n 2 plain | paste -sd,)"
    same "the binding and limits" "$(cat plain)" "$(cat profiled)"
    same "the reported binding" "$(head -n 6 plain | cut -d' ' -f1-3)" \
        "$(rankscope report run --step 0 --json | jq -r '.placement[] | "\(.rank) \(.cpus) \(.node)"')"
}

check_virtual_nodes_name_the_straggler() {
    use_virtual_nodes
    rankscope run -o run -- srun --mpi=pmix -N2 -n2 --cpu-bind=cores planted-openmpi5 ring 1 diffuse compute 300
    straggler_is_named 2 2
    same "the account" 'COMPLETED|0:0' "$(accounted "$(job_id)" State,ExitCode | head -n 1)"
}

check_virtual_nodes_kill_a_task_for_memory_and_its_profile_is_kept() {
    local plain=0 profiled=0 job=(srun -N1 -n1 --mem=200 tail /dev/zero)
    use_virtual_nodes
    "${job[@]}" || plain=$?
    rankscope run -o run -- "${job[@]}" || profiled=$?
    same "the exit code" $plain $profiled
    accounted "$(job_id)" JobName,State | grep -F 'tail|OUT_OF_MEMORY'
    same "the rank" 'tail killed' "$(rows 'SELECT command, ending FROM ranks')"
    same "whether it has samples" 1 "$(rows 'SELECT count(*) > 0 FROM samples')"
}
