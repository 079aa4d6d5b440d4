#!/bin/sh
# srun runs this before each task, and applies the "export" lines that it prints. It restores what
# --export=NONE or a script's own LD_PRELOAD would have kept from the rank. Its settings come in
# SLURM_* variables, which Slurm passes on even then.
if [ -n "${SLURM_RANKSCOPE_USER_PROLOG:-}" ]; then
    "$SLURM_RANKSCOPE_USER_PROLOG" || exit
fi
printf '%s\n' "${SLURM_RANKSCOPE_EXPORTS:-}"
case ":${LD_PRELOAD:-}:" in
    *"${SLURM_RANKSCOPE_PROBE:-}"*) ;;
    *) printf 'export LD_PRELOAD=%s\n' "$SLURM_RANKSCOPE_PROBE${LD_PRELOAD:+:$LD_PRELOAD}" ;;
esac
