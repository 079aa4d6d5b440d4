# shellcheck shell=bash disable=SC2154
# Ranks inside Apptainer, unprivileged. The program is only in the image, and MPI is bound in from the node.

make_image() {
    local libraries=/usr/lib/x86_64-linux-gnu name
    mkdir -p image/{bin,opt,etc,lib64} image$libraries
    cp $libraries/lib{c.so.6,m.so.6,dl.so.2,pthread.so.0,rt.so.1,util.so.1} $libraries/ld-linux-x86-64.so.2 image$libraries
    ln -s $libraries/ld-linux-x86-64.so.2 image/lib64
    cp /usr/bin/busybox /usr/bin/dash image/bin
    for name in env ls cat; do ln -s busybox image/bin/$name; done
    ln -s dash image/bin/sh
    touch image/etc/{passwd,group,hosts}
    cp /site/bin/planted-intel-mpi image/opt/planted
    apptainer --quiet build app.sif image
    rm -r image
}

# contained OPTION...
contained() {
    PATH=$PATH:$TOOLS/apptainer/bin
    use_intel_mpi
    export I_MPI_PMI_LIBRARY=/pmi/libpmi2.so.0 APPTAINERENV_LD_LIBRARY_PATH=$LD_LIBRARY_PATH
    export APPTAINER_BIND=$TOOLS/intel-mpi,/usr/lib/x86_64-linux-gnu:/pmi
    make_image
    # shellcheck disable=SC2086
    rankscope run -o run -- srun --mpi=pmi2 -N2 --ntasks-per-node=$((${ranks:-4} / 2)) \
        ${runner:-apptainer exec} "$@" app.sif /opt/planted "${planted[@]}"
    straggler_is_named "${ranks:-4}" 2
    same "the hottest function" '["diffuse","/opt/planted"]' "$(reported '.hotspots[0] | [.function, .module]')"
}

check_apptainer_needs_no_recipe() { contained; }

check_apptainer_with_the_user_as_root() { contained --fakeroot --bind "$PWD"; }

check_apptainer_with_pids_of_its_own() { contained --pid; }

check_apptainer_with_only_the_manuals_folders() {
    # Intel MPI's ranks on one node would need one /dev/shm.
    ranks=2 contained --contain --pid --ipc --bind "$PWD"
}

check_apptainer_with_a_clean_environment_and_the_manuals_script() {
    sed -n '\|^#!/bin/bash|,/^exec/p' /repository/docs/sites.md >recipe
    # MPI's own variables must get in too, with or without rankscope.
    cat >runner <<'SCRIPT'
for name in ${!PMI_*} ${!SLURM_*} ${!I_MPI_*} ${!FI_*}; do export "APPTAINERENV_$name=${!name}"; done
. ./recipe
SCRIPT
    ranks=2 runner='bash runner' contained --containall --bind "$PWD"
}
