#!/bin/sh
# An srun that makes its own allocation runs this once it has one, before it starts any task. That
# tells rankscope which job to start its agents in, without its having to understand srun's options.
hook=${RANKSCOPE_ALLOCATION_HOOK:-}
if [ -d "$hook" ] && [ ! -e "$hook/allocation" ]; then
    env | grep -E '^SLURM_(JOB_ID|JOB_NUM_NODES|HET_SIZE)' >"$hook/draft"
    mv "$hook/draft" "$hook/allocation"
    while [ -d "$hook" ] && kill -0 "${RANKSCOPE_SUPERVISOR:-0}" 2>/dev/null; do
        sleep 0.02
    done
fi
if [ -n "${RANKSCOPE_NEXT_SRUN_PROLOG:-}" ]; then
    exec "$RANKSCOPE_NEXT_SRUN_PROLOG" "$@"
fi
