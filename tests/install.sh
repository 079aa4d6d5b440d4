#!/bin/bash
# Installs what is missing for the demo, the tests, the test site, the benchmarks, the real applications or the tarball:
# tests/install.sh demo|test|sites|bench|accuracy|dist
#
# System packages need root or sudo, on Debian or Ubuntu. Everything else goes under target/tools.
# Whatever cannot be installed is named, and the tests that need it then say that they were skipped.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
tools=$PWD/target/tools

packages=(build-essential openmpi-bin libopenmpi-dev)
case ${1:-} in
    demo) ;;
    test)
        packages+=(slurm-wlm munge iproute2 procps nftables gfortran lammps linux-perf hpcc zstd unzip shellcheck)
        packages+=(git man-db patchelf libomp5 gdb)
        command -v firefox firefox-esr >/dev/null || packages+=(firefox-esr)
        # It would remove a Lmod that is installed.
        [[ -e /usr/share/lmod ]] || packages+=(environment-modules)
        python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
        ;;
    sites) packages=(build-essential mmdebstrap debian-archive-keyring python3-venv) ;;
    bench) packages+=(slurm-wlm munge iproute2 procps eztrace lammps hpcc python3-venv unzip) ;;
    accuracy)
        packages+=(gfortran pkg-config python3 lammps gromacs gromacs-data openfoam quantum-espresso quantum-espresso-data)
        packages+=(python3-petsc4py python3-mpi4py python3-numpy libhdf5-openmpi-dev nwchem-openmpi nwchem-data)
        packages+=(meep-openmpi freefem++ libfreefem++ gerris libscalapack-openmpi-dev neuron yorick-mpy-openmpi)
        packages+=(clang libomp-dev)
        ;;
    dist) packages=() ;;
    *) echo "usage: $0 demo|test|sites|bench|accuracy|dist" >&2; exit 2 ;;
esac

if [[ $1 == test || $1 == bench ]]; then
    command -v npm >/dev/null || packages+=(nodejs npm)
    command -v chromium chromium-browser google-chrome >/dev/null || packages+=(chromium fonts-dejavu-core)
fi

missed() { echo "install.sh: could not install $*" >&2; }

system_packages() {
    local missing=() name as_root=()
    for name in "${packages[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "installing ${missing[*]}" >&2
    if ! command -v apt-get >/dev/null || ! "${as_root[@]}" apt-get update -qq ||
        ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null; then
        missed "${missing[*]}"
    fi
}

# conda_environment NAME PACKAGE...
conda_environment() {
    local prefix=$tools/$1 conda
    shift
    [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
    conda=$(command -v micromamba mamba conda | head -n 1)
    echo "installing $*" >&2
    rm -rf "$prefix"
    if [[ -n $conda ]] && "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null; then
        echo "$*" >"$prefix/.complete"
    else
        missed "$* (it needs micromamba, mamba or conda)"
    fi
}

python_environment() {
    local prefix=$tools/python lists=(tests/requirements.txt tests/e2e/perfetto/requirements.txt)
    ! cat "${lists[@]}" | cmp -s - "$prefix/.complete" || return 0
    echo "installing Python packages" >&2
    if python3 -m venv "$prefix" && "$prefix/bin/pip" install -q --disable-pip-version-check "${lists[@]/#/-r}"; then
        cat "${lists[@]}" >"$prefix/.complete"
    else
        missed "the Python packages"
    fi
}

# The build without MKL is the smallest. It has no NVTX of its own.
pytorch_environment() {
    local python=$tools/pytorch/bin/python
    conda_environment pytorch 'pytorch=2.13=cpu_generic*' python=3.12
    if [[ -x $python ]] && ! "$python" -c 'import nvtx' 2>/dev/null; then
        "$python" -m pip install -q --disable-pip-version-check --root-user-action=ignore 'nvtx==0.2.*' || missed nvtx
    fi
}

# Only the headers are kept. Those of NVTX 2 have a folder of their own, with its library.
nvidia_headers() {
    local prefix=$tools/nvidia wheel
    ! cmp -s tests/stand_ins/gpu_script/wheels.txt "$prefix/.complete" || return 0
    echo "installing NVIDIA's headers" >&2
    rm -rf "$prefix"
    if "$tools/python/bin/pip" download -q --disable-pip-version-check --no-deps -d "$prefix/wheels" \
        -r tests/stand_ins/gpu_script/wheels.txt; then
        for wheel in "$prefix"/wheels/*.whl; do
            unzip -qo "$wheel" '*/include/*' -d "$prefix/wheels" || { missed "$wheel"; return; }
        done
        mkdir -p "$prefix/include" "$prefix/nvtx2"
        cp -r "$prefix"/wheels/nvidia/{cu13,nccl}/include/* "$prefix/include" &&
            cp "$prefix"/wheels/nvidia/nvtx/include/*.h "$prefix/nvtx2" &&
            unzip -qj "$prefix"/wheels/nvidia_nvtx_cu11*.whl '*/libnvToolsExt.so.1' -d "$prefix/nvtx2" &&
            cp tests/stand_ins/gpu_script/wheels.txt "$prefix/.complete"
        rm -rf "$prefix/wheels"
    else
        missed "NVIDIA's headers"
    fi
}

# The real driver library, which starts without a GPU, and three releases of the real CUPTI.
nvidia_libraries() {
    local prefix=$tools/cupti wheel wheels=(nvidia-cuda-cupti-cu12==12.4.127 nvidia-cuda-cupti-cu12==12.8.90 nvidia-cuda-cupti==13.0.85)
    conda_environment driver --no-deps cuda-compat-impl=595
    [[ $(cat "$prefix/.complete" 2>/dev/null) != "${wheels[*]}" ]] || return 0
    echo "installing ${wheels[*]}" >&2
    rm -rf "$prefix"
    for wheel in "${wheels[@]}"; do
        local folder=$prefix/${wheel##*==}
        if ! "$tools/python/bin/pip" download -q --disable-pip-version-check --no-deps -d "$folder" "$wheel" ||
            ! unzip -qj "$folder"/*.whl '*/libcupti.so.*' -d "$folder"; then
            missed "$wheel"
            return
        fi
        rm "$folder"/*.whl
    done
    echo "${wheels[*]}" >"$prefix/.complete"
}

# node_packages FOLDER-OF-PACKAGE.JSON PREFIX
node_packages() {
    ! cmp -s "$1/package-lock.json" "$2/.complete" || return 0
    echo "installing the packages of $1" >&2
    mkdir -p "$2"
    if cp "$1"/package{,-lock}.json "$2" && (cd "$2" && npm ci --loglevel error --ignore-scripts --no-audit --no-fund >&2); then
        cp "$1/package-lock.json" "$2/.complete"
    else
        missed "the packages of $1 (they need Node.js 20 or later)"
    fi
}

intel_mpi() {
    local prefix=$tools/intel-mpi wheels=('impi-rt==2021.*' 'impi-devel==2021.*')
    [[ $(cat "$prefix/.complete" 2>/dev/null) != "${wheels[*]}" ]] || return 0
    echo "installing Intel MPI" >&2
    if python3 -m venv "$prefix" && "$prefix/bin/pip" install -q --disable-pip-version-check "${wheels[@]}"; then
        echo "${wheels[*]}" >"$prefix/.complete"
    else
        missed "Intel MPI"
    fi
}

# A whole Debian 13, since its Slurm needs a newer glibc than this system may have. It needs root.
site_system() {
    local prefix=$tools/trixie include=(slurm-wlm slurmdbd slurm-wlm-mysql-plugin libpmi2-0t64 munge mariadb-server-core
        mariadb-client-core iproute2 procps mount openssh-server openmpi-bin lammps jq qemu-system-x86 busybox-static
        cpio kmod xz-utils)
    # Installing the kernel would build an initial disk that is of no use here.
    # shellcheck disable=SC2016
    local kernel='cd /tmp && apt-get download -qq $(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: //p") &&
        dpkg-deb -x linux-image-*.deb /opt/kernel && rm linux-image-*.deb &&
        depmod -b /opt/kernel/usr $(ls /opt/kernel/usr/lib/modules)'
    [[ $(cat "$prefix/.complete" 2>/dev/null) != "${include[*]}" ]] || return 0
    echo "installing Debian 13 with Slurm 24.11" >&2
    rm -rf --one-file-system "$prefix"
    mkdir -p "$tools"
    if mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --include="${include[*]}" --customize-hook="chroot \"\$1\" sh -c '$kernel'" trixie "$prefix"; then
        echo "${include[*]}" >"$prefix/.complete"
    else
        missed "Debian 13 (it needs root)"
    fi
}

# The loaders of 32-bit programs and of musl. Installing the first would upgrade the system's own glibc.
other_loaders() {
    local prefix=$tools/loaders
    [[ $(uname -m) == x86_64 && ! -e $prefix/.complete ]] || return 0
    echo "installing the loaders of libc6-i386 and musl" >&2
    mkdir -p "$prefix"
    if (cd "$prefix" && apt-get download -qq libc6-i386 musl 2>/dev/null &&
        dpkg -x libc6-i386_*.deb . && dpkg -x musl_*.deb . && rm ./*.deb); then
        touch "$prefix/.complete"
    else
        missed "libc6-i386 and musl"
    fi
}

old_glibc() {
    case $(uname -m) in
        aarch64) conda_environment glibc sysroot_linux-aarch64=2.28 ;;
        *) conda_environment glibc sysroot_linux-64=2.28 ;;
    esac
}

system_packages
if [[ $1 == dist && -z ${GLIBC_SYSROOT:-} ]]; then old_glibc; fi
if [[ $1 == test || $1 == bench ]]; then
    node_packages tests/e2e/browser "$tools/browser"
    python_environment
    nvidia_headers
fi
# Debian's LAMMPS has no OpenMP styles.
if [[ $1 == accuracy ]]; then conda_environment lammps 'lammps=*=cpu*openmpi*'; fi
if [[ $1 == sites ]]; then
    site_system
    # With Debian 13's client library (MariaDB 11.8.9 and 11.8.10), every query of slurmdbd's fails with error 5027.
    conda_environment mariadb-client mariadb-connector-c=3.4.8
    conda_environment openmpi5 openmpi=5
    conda_environment apptainer apptainer
    intel_mpi
fi
if [[ $1 == test || $1 == bench ]]; then pytorch_environment; fi
if [[ $1 == test ]]; then
    nvidia_libraries
    # Debian's MPICH 4.0 hangs across the test cluster's nodes.
    conda_environment mpich mpich=4.3
    conda_environment mpich5 mpich=5
    # Each lays out its frames in its own way. Debian's is 3.11.
    for minor in 9 10 12 13 14 15; do conda_environment "python3$minor" "python=3.$minor"; done
    # Debian's Lmod cannot be installed beside its Environment Modules.
    conda_environment lmod lmod=8
    # Debian's would start a server on this machine.
    conda_environment openssh openssh
    other_loaders
    old_glibc
fi
