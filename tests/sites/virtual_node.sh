#!/bin/busybox sh
# shellcheck shell=dash disable=SC2154
# Process 1 of a virtual node. It gets the site's files over 9P, and the kernel sets $node and $address.
set -e
/bin/busybox --install -s /bin
for module in /*.ko; do insmod "$module"; done
mkdir -p /root
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro root /root
mount -t 9p -o trans=virtio,msize=512000,cache=mmap home /root/site/home
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t cgroup2 cgroup2 /root/sys/fs/cgroup
mount -t devtmpfs dev /root/dev
mkdir /root/dev/shm
ln -s /proc/self/fd /root/dev/fd
for folder in dev/shm run tmp; do mount -t tmpfs tmpfs /root/$folder; done
# Debian's kernel forbids perf events; most others' allow a user's own.
echo 2 >/root/proc/sys/kernel/perf_event_paranoid
hostname "$node"
ip link set lo up
ip addr add "$address/24" dev eth0
ip link set eth0 up

# The same paths as on the other nodes, with this node's own content.
cluster=/root/site/cluster
cp -a $cluster/slurm.conf $cluster/mpi.conf $cluster/run/munge.key /root/run
mount -t tmpfs -o mode=755 tmpfs $cluster
mkdir -p "$cluster/run/$node/spool"
cp /root/run/mpi.conf $cluster
sed 's|proctrack/linuxproc|proctrack/cgroup|; s|task/none|task/cgroup,task/affinity|' /root/run/slurm.conf >$cluster/slurm.conf
echo JobAcctGatherType=jobacct_gather/cgroup >>$cluster/slurm.conf
printf '%s\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes EnableControllers=yes \
    ConstrainCores=yes ConstrainRAMSpace=yes ConstrainDevices=yes >$cluster/cgroup.conf
mkdir /root/sys/fs/cgroup/system.slice

exec switch_root /root /bin/bash -c '
    export PATH=/usr/sbin:/usr/bin SLURM_CONF=/site/cluster/slurm.conf
    munged --force --key-file=/run/munge.key --socket=/site/cluster/run/munge.sock \
        --pid-file=/run/munged.pid --seed-file=/run/munge.seed --log-file=/run/munged.log
    slurmd -D & wait'
