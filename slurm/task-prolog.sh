#!/bin/sh
# Runs before each task of an srun, on its node and in its container, if they can see this folder. Slurm
# obeys the lines that it prints. The arguments are the task's LD_PRELOAD and LD_AUDIT.
starter=${SLURM_RANKSCOPE_PROBE%/*}/prolog-starter.so
audit=${2%%"$starter"*}${2#*"$starter"}
printf 'unset %s\n' SLURM_TASK_PROLOG 'export LD_AUDIT' LD_AUDIT
if [ -n "${audit#:}" ]; then printf 'export LD_AUDIT=%s\n' "${audit#:}"; fi

# On an older glibc or another processor, the loader would complain in the job's output, or end the task.
if complaint=$(LD_PRELOAD=$RANKSCOPE_PRELOAD RANKSCOPE_RUN_DIR='' /bin/sh -c : 2>&1) && [ -z "$complaint" ]; then
    printf 'export LD_PRELOAD=%s\n' "$RANKSCOPE_PRELOAD${1:+:$1}"
fi

# For the report, which spool/src/unseen.rs reads. The task must start whatever becomes of this.
answer=$RANKSCOPE_RUN_DIR/unseen/node@${SLURMD_NODENAME:-}
if [ "${SLURM_LOCALID:-0}" = 0 ]; then
    (
        # The answer is for the widest step so far.
        read -r nodes <"$answer" && [ "$nodes" -ge "${SLURM_STEP_NUM_NODES:-0}" ] && exit
        mkdir "${answer%/*}"
        printf '%s\n' "${SLURM_STEP_NUM_NODES:-}" "${SLURM_STEP_NODELIST:-}" "$complaint" >"$answer"
    ) 2>/dev/null
fi
exit 0
