#!/bin/bash
# Sets the site up, inside the system that run.sh has entered. It is also slurm/cluster.sh's hook.
#
# Nodes n1 to n4 are cluster.sh's. A host's controllers may be bound to cgroup v1, whatever the namespace, so the
# nodes v1 and v2, which confine their tasks with cgroup v2, are virtual machines. They are emulated, to run anywhere.
set -euo pipefail
here=/repository/tests/sites
export CLUSTER_DIR=/site/cluster CLUSTER_NET=10.213.0 SLURM_CONF=/site/cluster/slurm.conf

# await WHAT COMMAND...
await() {
    local began=$SECONDS
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS - began < 600)) || { echo "site.sh: gave up waiting for $1" >&2; exit 1; }
        sleep 0.5
    done
}

configure() {
    cd "$CLUSTER_DIR"
    cat >>slurm.conf <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=head
AccountingStoragePass=$CLUSTER_DIR/run/munge.sock
AccountingStorageEnforce=associations,limits,qos
DebugFlags=NO_CONF_HASH
MessageTimeout=60
NodeName=v[1-2] NodeAddr=$CLUSTER_NET.[51-52] CPUs=4 CoresPerSocket=4 RealMemory=900
PartitionName=virtual Nodes=v[1-2] DefMemPerCPU=200 State=UP
CONF
    sed -i 's/Nodes=ALL/Nodes=n[1-4] DefMemPerCPU=400/; s/CR_Core/CR_Core_Memory/; s/KillWait=5/KillWait=30/' slurm.conf
    echo CgroupPlugin=disabled >cgroup.conf
    printf '%s v1\n%s v2\n' "$CLUSTER_NET".5{1,2} >>hosts
    cp hosts /etc/hosts
    install -m 600 /dev/stdin slurmdbd.conf <<CONF
AuthInfo=socket=$CLUSTER_DIR/run/munge.sock
DbdHost=head
SlurmUser=root
StorageType=accounting_storage/mysql
StorageUser=root
CONF
}

boot() {
    if [[ $1 == head ]]; then
        # tests/install.sh says why it needs this library.
        MYSQL_UNIX_PORT=/run/mysqld/mysqld.sock LD_PRELOAD=/opt/mariadb-client/lib/mariadb/libmariadb.so slurmdbd -D &
        await slurmdbd sacctmgr list cluster
    else
        /usr/sbin/sshd -o PidFile=none -o UsePAM=no
    fi
}

start_database() {
    mkdir -p /run/mysqld
    mariadb-install-db --no-defaults --datadir=/run/accounts --skip-test-db >/site/mariadb.log 2>&1
    mariadbd --no-defaults --datadir=/run/accounts --user=root --skip-networking >>/site/mariadb.log 2>&1 &
    await MariaDB mariadb -e 'SELECT 1'
}

add_user() {
    mkdir -p /site/home /run/sshd
    useradd --create-home --home-dir /site/home/ada --shell /bin/bash --password '*' -K SUB_UID_COUNT=0 -K SUB_GID_COUNT=0 ada
    as_user sh -c 'mkdir .ssh && ssh-keygen -q -t ed25519 -N "" -f .ssh/id_ed25519 && cp .ssh/id_ed25519.pub .ssh/authorized_keys'
    echo "n? $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/etc/ssh/ssh_known_hosts
}

as_user() {
    setpriv --reuid=ada --regid=ada --init-groups env -i -C /site/home/ada HOME=/site/home/ada USER=ada \
        PATH=/site/bin:/usr/bin TOOLS="$TOOLS" SLURM_CONF="$SLURM_CONF" "$@"
}

make_initial_disk() {
    local disk=/run/disk module number=10
    install -D /usr/bin/busybox $disk/bin/busybox
    install "$here/virtual_node.sh" $disk/init
    modprobe -d /opt/kernel/usr -S "$(ls /opt/kernel/usr/lib/modules)" --show-depends \
        -a virtio_pci virtio_net 9pnet_virtio 9p | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do xz -dc "$module" >$disk/$number.ko && ((number++)); done
    (cd $disk && find . | cpio --quiet -o -H newc >/run/disk.cpio)
}

start_virtual_node() {
    local share=local,security_model=passthrough,multidevs=remap
    ip tuntap add "tap$1" mode tap
    ip link set "tap$1" master "$(ip -br link show type bridge | cut -d' ' -f1)" up
    qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 4,cores=4 -m 1280 -nodefaults -display none -no-reboot \
        -serial "file:$CLUSTER_DIR/log/v$1.log" -kernel /opt/kernel/boot/vmlinuz-* -initrd /run/disk.cpio \
        -append "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check tsc=reliable node=v$1 address=$CLUSTER_NET.5$1" \
        -virtfs "$share,mount_tag=root,path=/,readonly=on" -virtfs "$share,mount_tag=home,path=/site/home" \
        -nic "tap,ifname=tap$1,script=no,model=virtio-net-pci,mac=02:00:00:00:01:0$1" &
}

start() {
    umount --lazy /old
    hostname login
    ip link set lo up
    start_database
    add_user
    CLUSTER_HOOK=$here/site.sh /repository/slurm/cluster.sh up 4
    sacctmgr -Qi add account physics >/dev/null
    sacctmgr -Qi add user ada account=physics >/dev/null
    make_initial_disk
    start_virtual_node 1
    start_virtual_node 2
    if [[ ${1:-} == --shell ]]; then as_user bash; else as_user "$here/checks.sh" "$@"; fi
}

"$@"
