#!/bin/bash
# Tests a build of rankscope on a site like today's real ones, which docs/sites.md describes.
#
#   tests/sites/run.sh BINARY [PATTERN]    run the checks whose names match; all by default
#   tests/sites/run.sh BINARY --shell      log in as the site's user instead
#
# It needs root, and what `tests/install.sh sites` installs. The site has its own file system, network and
# pids, so nothing of it outlives this script but its logs and runs, under $SITE_DIR.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
tools=$(realpath "$repository/target/tools")
kept=$(realpath -m "${SITE_DIR:-$repository/target/site}")

die() { echo "run.sh: $*" >&2; exit 1; }

build_programs() {
    local mpi
    for mpi in openmpi5 intel-mpi; do
        cc -O1 -g -o "$kept/bin/planted-$mpi" "$repository/examples/planted.c" \
            -I"$tools/$mpi/include" -L"$tools/$mpi/lib" -Wl,-rpath,"$tools/$mpi/lib" -lmpi
    done
}

make_devices() {
    local name
    mount -t tmpfs -o mode=755 dev "$1"
    mkdir "$1"/{net,pts,shm}
    for name in null zero full random urandom tty fuse net/tun; do
        cp -a "/dev/$name" "$1/$name"
        [[ $name == net/tun ]] || chmod 666 "$1/$name"
    done
    mount -t devpts -o ptmxmode=666 devpts "$1/pts"
    mount -t tmpfs shm "$1/shm"
    ln -s pts/ptmx "$1/ptmx"
    ln -s /proc/self/fd "$1/fd"
    ln -s fd/0 "$1/stdin"
    ln -s fd/1 "$1/stdout"
    ln -s fd/2 "$1/stderr"
}

# Not chroot, under which an ordinary user cannot start a container.
enter_system() {
    local layers=$kept/layers root=$kept/layers/root folder
    mount --mkdir -t tmpfs layers "$layers"
    mkdir "$layers"/{root,upper,work}
    mount -t overlay -o "lowerdir=$tools/trixie,upperdir=$layers/upper,workdir=$layers/work" site "$root"
    mount -t proc proc "$root/proc"
    mount -t sysfs sysfs "$root/sys"
    make_devices "$root/dev"
    mount --mkdir --bind "$kept" "$root/site"
    mount --mkdir --bind -o ro "$repository" "$root/repository"
    mount --mkdir --bind -o ro "$tools/mariadb-client" "$root/opt/mariadb-client"
    # These hold their own paths.
    for folder in openmpi5 intel-mpi apptainer; do
        mount --mkdir --bind -o ro "$tools/$folder" "$root$tools/$folder"
    done
    mkdir "$root/old"
    cd "$root"
    pivot_root . old
    exec env -i PATH=/usr/sbin:/usr/bin TOOLS="$tools" /repository/tests/sites/site.sh start "$@"
}

if [[ $$ == 1 ]]; then enter_system "$@"; fi
[[ -x ${1:-} ]] || die "usage: run.sh BINARY [PATTERN | --shell]"
((EUID == 0)) || die "it needs root"
[[ $(uname -m) == x86_64 ]] || die "Intel MPI and the virtual nodes need x86-64"
for tool in trixie mariadb-client openmpi5 intel-mpi apptainer; do
    [[ -e $tools/$tool/.complete ]] || die "$tool is missing; run tests/install.sh sites"
done
[[ -e $kept/bin/rankscope || -z $(ls -A "$kept" 2>/dev/null) ]] || die "$kept holds other files"
rm -rf --one-file-system "$kept"
install -D "$1" "$kept/bin/rankscope"
build_programs
exec unshare --mount --net --uts --ipc --pid --kill-child "$0" "${@:2}"
