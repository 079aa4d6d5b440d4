#!/bin/sh
# An srun that makes its own allocation runs this once it has one, before it starts any task. That
# tells rankscope which job to start its agents in, without its having to understand srun's options.
# srun aborts the step if this fails, so only the prolog that it displaces may decide how it ends.
trap : USR1 USR2
hook=${RANKSCOPE_ALLOCATION_HOOK:-}

hold_tasks_back() {
    trap '' USR1 USR2
    PATH=/usr/bin:/bin:$PATH
    env | grep -E '^SLURM_(JOB_ID|JOB_NUM_NODES|HET_SIZE|CLUSTER_NAME)' >"$hook/draft" || return
    mv "$hook/draft" "$hook/allocation" || return
    ticks=$((${RANKSCOPE_HOOK_SECONDS:-0} * 50))
    while [ -d "$hook" ] && [ "$ticks" -gt 0 ] && kill -0 "${RANKSCOPE_SUPERVISOR:-0}"; do
        sleep 0.02
        ticks=$((ticks - 1))
    done
}

if [ -d "$hook" ] && [ ! -e "$hook/allocation" ]; then
    (hold_tasks_back) 2>/dev/null
fi
next=${RANKSCOPE_NEXT_SRUN_PROLOG:-}
# As srun does: a name is not looked up on the path, and a prolog that it may not run is passed over.
case $next in
    '') exit 0 ;;
    */*) path=$next ;;
    *) path=./$next ;;
esac
if [ -r "$path" ] && [ -x "$path" ]; then
    exec "$path" "$@"
fi
echo "srun: Access denied for $next" >&2
exit 0
