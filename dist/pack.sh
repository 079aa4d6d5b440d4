#!/bin/bash
# Builds rankscope against glibc 2.28, packs it into target/dist, and prints the tarball's path.
#
# GLIBC_SYSROOT is a tree with that glibc's headers and libraries, or / on a system that has no newer one.
# By default it is the one that `tests/install.sh dist` fetches.
set -euo pipefail
oldest_glibc=2.28

die() { echo "pack.sh: $*" >&2; exit 1; }

repository=$(realpath "$(dirname "$0")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
sysroot=$(realpath -m "${GLIBC_SYSROOT:-$repository/target/tools/glibc/$(uname -m)-conda-linux-gnu/sysroot}")
[[ -e $sysroot/usr/include/stdio.h ]] ||
    die "$sysroot holds no glibc. Install micromamba and run \`make dist\`, or set GLIBC_SYSROOT"
cd "$repository"

# The binary loads NVIDIA's libraries at run time, so it cannot be static.
build() {
    local link=(
        "--sysroot=$sysroot" "-B$sysroot/usr/lib64" "-L$sysroot/usr/lib64" "-L$sysroot/lib64"
        # This machine's libgcc_s needs this machine's glibc. An older one has a libgcc_s of its own.
        "-Wl,--allow-shlib-undefined"
    )
    # Newer headers would make SQLite and zstd call newer functions.
    CC_SHELL_ESCAPED_FLAGS=1 CFLAGS="${CFLAGS:-} --sysroot=${sysroot@Q}" \
        cargo rustc --release --locked --target-dir "$target" --package rankscope-orchestrator --bin rankscope \
        -- "${link[@]/#/-Clink-arg=}"
}

# check_glibc FILE
check_glibc() {
    local newest
    newest=$(readelf --wide --version-info "$1" | grep -o 'Name: GLIBC_[^ ]*' | cut -d_ -f2- | sort -V | tail -n 1)
    printf '%s\n' "$newest" "$oldest_glibc" | sort -VC ||
        die "${1##*/} needs glibc $newest. Build against $oldest_glibc: see docs/getting-started.md"
}

build
rankscope=$target/release/rankscope
version=$("$rankscope" --version | cut -d' ' -f2)
name=rankscope-$version-$(uname -m)-linux
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check_glibc "$rankscope"
# The probe is linked apart, by orchestrator/build.rs. `env` unpacks it.
RANKSCOPE_CACHE_DIR=$scratch/cache "$rankscope" env -o "$scratch/run" >/dev/null 2>"$scratch/said" ||
    die "$(cat "$scratch/said")"
check_glibc "$scratch"/cache/*/librankscope.so

root=$scratch/$name
share=$root/share
mkdir -p "$root"/{bin,modulefiles/rankscope} \
    "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/rankscope/slurm}
cp "$rankscope" "$root/bin"
"$rankscope" completions bash >"$share/bash-completion/completions/rankscope"
"$rankscope" completions zsh >"$share/zsh/site-functions/_rankscope"
"$rankscope" completions fish >"$share/fish/vendor_completions.d/rankscope.fish"
"$rankscope" man-pages "$share/man/man1"
sed "s/@VERSION@/$version/" dist/modulefile.in >"$root/modulefiles/rankscope/$version"
cp -r README.md docs configs examples "$share/doc/rankscope"
cp slurm/nightly.scrontab "$share/doc/rankscope/slurm"

mkdir -p "$target/dist"
tar -C "$scratch" --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w,a+rX -czf "$target/dist/$name.tar.gz" "$name"
echo "$target/dist/$name.tar.gz"
