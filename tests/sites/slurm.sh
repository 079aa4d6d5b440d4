# shellcheck shell=bash
# Slurm 24.11 with accounting.

job_id() { jq -r .slurm_job_id "${1:-run}/run.json"; }

# As in the README: the upper half of the box is empty, so only ranks 0 to 3 have atoms.
check_slurm_runs_the_readmes_lammps_example() {
    cp -r /repository/configs /repository/examples .
    rankscope run configs/lammps-slab.yaml >output
    local run
    run=$(echo rankscope-runs/slab-*)
    grep 'on 8 procs for 500 steps with 11200 atoms' output
    whole 8 4
    same "whether ranks with atoms are blamed" true "$(reported '.findings[0].ranks | length > 0 and max < 4')"
    same "the hottest function" '"LAMMPS_NS::PairLJCut::compute"' "$(reported '.hotspots[0].function')"
    same "the account" 'ada|physics|COMPLETED|0:0' "$(accounted "$(job_id "$run")" User,Account,State,ExitCode | head -n 1)"
}

check_slurm_accounts_a_failed_script_as_it_would_unprofiled() {
    local plain_id status=0
    printf '%s\n' '#!/bin/bash' '#SBATCH -N2 -n2 -J failing' 'srun -J first true' 'srun -J second sh -c "exit 7"' >job.sbatch
    plain_id=$(sbatch --parsable job.sbatch)
    rankscope submit job.sbatch -o run --wait || status=$?
    same "the exit code and outcome" '7 "failed"' "$status $(reported .job.outcome)"
    accounted "$plain_id" JobName,State,ExitCode,NNodes,ReqMem >plain
    accounted "$(job_id)" JobName,State,ExitCode,NNodes,ReqMem >profiled
    grep -F 'failing|FAILED|7:0' plain
    same "the job's own lines" "$(cat plain)" "$(grep -v ^rankscope profiled)"
    same "the agents' step" 'COMPLETED|0:0' "$(grep ^rankscope profiled | cut -d'|' -f2,3)"
}

check_slurm_cancels_a_job_and_its_profile_is_kept() {
    cat >job.sbatch <<'SCRIPT'
#!/bin/bash
#SBATCH -N2 -n2
srun --mpi=pmix planted-openmpi5 ring
srun sh -c 'touch "began.$SLURM_PROCID"; exec sleep 600'
SCRIPT
    rankscope submit job.sbatch -o run
    until [[ -e began.0 && -e began.1 ]]; do sleep 0.2; done
    scancel "$(job_id)"
    same "the account" "CANCELLED by $UID" "$(accounted "$(job_id)" State | head -n 1)"
    while [[ -n $(squeue --me -h) ]]; do sleep 0.2; done
    same "the outcome and ranks" '["killed",2]' "$(reported '[.job.outcome, .trust.ranks_captured]')"
    same "the ranks that finished MPI" 2 "$(rows "SELECT count(*) FROM events WHERE name = 'MPI_Finalize'")"
}

check_slurm_passes_the_doctor() {
    salloc -N2 rankscope doctor
}
