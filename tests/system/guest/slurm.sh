# shellcheck shell=bash
# Debian's slurmctld and two slurmd, set up from the shipped examples and from what doctor prints.
# Both nodes share the guest's one pinmemd, so only a test of host lists uses the second.

readonly examples=/usr/local/share/pinmem/slurm
readonly settings=/etc/default/pinmem-slurm

start_slurm() {
    local advice node_values
    slurmd -V
    echo TIMEOUT=60 >$settings # emulation is slow
    fresh_service
    advice=$(pinmemctl doctor) || true
    node_values=$(grep -o 'Gres=pinmem:[^ ]* MemSpecLimit=[0-9]*' <<<"$advice")
    expect_eq "$node_values" "Gres=pinmem:128M MemSpecLimit=128"
    grep -o 'Name=pinmem Count=[^ ]* Flags=CountOnly' <<<"$advice" >/etc/slurm/gres.conf
    echo 'Name=other Count=4 Flags=CountOnly' >>/etc/slurm/gres.conf
    echo ConstrainRAMSpace=yes >/etc/slurm/cgroup.conf

    local node="NodeAddr=127.0.0.1 CPUs=8 RealMemory=1500 ${node_values/Gres=/Gres=other:4,}"
    sed 's|/usr/libexec|/usr/local/libexec|; s/^GresTypes=/&other,/; /^#TaskProlog/s/#//' \
        $examples/slurm.conf.example >/etc/slurm/slurm.conf
    cat >>/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=guest(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=64
TaskPlugin=task/cgroup
MessageTimeout=60
NodeName=n1 Port=6818 $node
NodeName=n2 Port=6819 $node
PartitionName=one Nodes=n1 Default=YES
PartitionName=both Nodes=n[1-2]
END
    # Slurm resolves no name, not even localhost, on a machine whose only address is 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo
    install -d -o slurm /var/lib/slurm/slurmctld
    systemctl start munge
    systemd-run --quiet --collect --unit=controller slurmctld -D
    for node in n1 n2; do
        systemd-run --quiet --collect --unit="slurmd-$node" -p Delegate=yes slurmd -D -N "$node"
    done
    await nodes_are_idle
}

stop_slurm() {
    scancel --user=nobody
    systemctl stop slurmd-n1 slurmd-n2 controller munge
    ip address del 127.0.0.2/8 dev lo
    rm -f $settings
}

# As wait_for, but Slurm takes longer, and its commands cost too much to repeat that fast.
await() {
    local deadline=$((SECONDS + PATIENCE)) output
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "gave up waiting for '$*': $output $(hook_warnings)"
        sleep 1
    done
}

nodes_are_idle() { prints "2 idle" sinfo --noheader --partition=both --format='%D %T'; }
queue_is_empty() { prints "" squeue --noheader; }
hook_warnings() {
    journalctl --quiet --output=cat --identifier=pinmem-slurm --priority=warning --since="@$CASE_START"
}
