# shellcheck shell=bash disable=SC2154
# What rankscope costs, beside a bare CUPTI client and Nsight Systems. The contenders take turns, and
# each one's median counts. run.sh sets the variables and defines what these are made of.

rounds=${ROUNDS:-3}

# measure NAME UNIT COMMAND...: keeps the number that the command prints before UNIT.
measure() {
    # Nsight Compute's copy of nsys times well, but then fails to write a report.
    timeout -k 20 240 "${@:3}" >"$work/$1.out" 2>"$work/$1.log" || true
    grep -aoP "[0-9.]+(?= $2)" "$work/$1.out" >>"$work/$1.times" || { tail "$work/$1.log"; return 1; }
}

median() { sort -g "$work/$1.times" | sed -n "$(((rounds + 1) / 2))p"; }

# expect_true CLAIM CONDITION: the condition is in awk's arithmetic.
expect_true() { expect "$1" 1 "$(awk "BEGIN { print ($2) }")"; }

show_times() {
    local unit=$1 name
    for name in "${@:2}"; do
        printf '        %-18s %s %s (%s)\n' "$name" "$(median "$name")" "$unit" "$(paste -sd' ' "$work/$name.times")"
    done
}

find_nsys() {
    local folder
    command -v "${NSYS:-nsys}" && return
    for folder in /opt/nvidia /usr/local/cuda/; do
        find "$folder" -name nsys -type f -perm -u+x 2>/dev/null | sort | tail -n 1 | grep . && return
    done
    echo "cannot find nsys; set NSYS" >&2
    return 1
}

build_recorder() {
    local folder flags=()
    need g++ nvcc
    for folder in "$(toolkit)" "$(toolkit)/extras/CUPTI"; do
        flags+=(-I"$folder/include" -L"$folder/lib64" -L"$folder/lib" "-Wl,-rpath,$folder/lib64:$folder/lib")
    done
    g++ -O2 -shared -fPIC "$here/recorder.cpp" -o "$work/recorder.so" "${flags[@]}" -lcupti
}

check_launch_cost() {
    local round unit="us a launch"
    build_program
    build_recorder
    for ((round = 0; round < rounds; round++)); do
        measure launch-alone "$unit" "$program" storm
        measure launch-recorder "$unit" env CUDA_INJECTION64_PATH="$work/recorder.so" "$program" storm
        run=$work/storm$round
        measure launch-rankscope "$unit" "$rankscope" run -o "$run" -- "$program" storm
    done
    show_times "$unit" launch-{alone,recorder,rankscope}
    expect_true "the recorder got a kernel and a call for each launch" \
        "$(grep -oP 'recorder: \K[0-9]+' "$work/launch-recorder.log") >= 2 * 360000"
    expect "rankscope got every kernel" "empty 360000" "$(kernels)"
    expect_true "a launch costs within 5% of the recorder's" "$(median launch-rankscope) <= 1.05 * $(median launch-recorder)"
}

check_step_cost() {
    local round nsys alone unit="ms a step" train=(python3 "$root/examples/train.py" --width 256 --steps 200 --slow-rank -1)
    nsys=$(find_nsys)
    for ((round = 0; round < rounds; round++)); do
        measure step-alone "$unit" "${train[@]}"
        measure step-nsys "$unit" "$nsys" profile --trace=cuda,nvtx --force-overwrite=true -o "$work/nsys" "${train[@]}"
        run=$work/train$round
        measure step-rankscope "$unit" "$rankscope" run -o "$run" -- "${train[@]}"
    done
    show_times "$unit" step-{alone,nsys,rankscope}
    expect "rankscope recorded the steps' kernels" "1 0" \
        "$(rows "SELECT count(*) > 200 FROM events WHERE kind = 'kernel'") $(reported trust.events_lost)"
    alone=$(median step-alone)
    expect_true "a step gains at most half of what nsys adds" \
        "$(median step-rankscope) - $alone <= ($(median step-nsys) - $alone) / 2"
}
