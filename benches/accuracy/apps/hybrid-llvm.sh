#!/bin/bash
# The same as hybrid, built by Clang for LLVM's runtime, whose idle threads here sleep.
OMPI_CC=clang OMP_WAIT_POLICY=passive exec "$(dirname "$0")/hybrid.sh" "$@"
