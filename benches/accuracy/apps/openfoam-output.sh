#!/bin/bash
# The even case of openfoam. uneven also writes its fields as compressed text at every step. Truth: ExecutionTime.
# shellcheck source=benches/accuracy/common.sh
. "$(dirname "$0")/../common.sh"
OUTPUT_SETTINGS=$(pick 'writeInterval 1; writeCompression on;' '') exec "$(dirname "$0")/openfoam.sh" even
