# shellcheck shell=bash
# Debian's slurmctld and two slurmd, set up from the shipped examples and from what doctor prints.
# Both nodes share the guest's one pinmemd, so only a test of host lists uses the second.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=workloads

readonly examples=/usr/local/share/pinmem/slurm
readonly settings=/etc/default/pinmem-slurm
declare -A JOB

setup() {
    echo TIMEOUT=60 >$settings # emulation is slow
    scancel --user=nobody
    await queue_is_empty
    fresh_service "$DEFAULT_CONFIG$(<$examples/slurm.toml)"
}

file_setup() {
    local advice node_values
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
    systemctl start munge slurmctld
    for node in n1 n2; do
        systemd-run --quiet --unit="slurmd-$node" --property=Delegate=yes slurmd -D -N "$node"
    done
    await nodes_are_idle
}

file_teardown() {
    scancel --user=nobody
    systemctl stop slurmd-n1 slurmd-n2 slurmctld munge
    ip address del 127.0.0.2/8 dev lo
    rm -f $settings
}

# As wait_for, but Slurm takes longer, and its commands cost too much to repeat that fast.
await() {
    local deadline=$((SECONDS + 120)) output
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "gave up waiting for '$*': $output $(hook_warnings)"
        sleep 1
    done
}

nodes_are_idle() { prints "2 idle" sinfo --noheader --partition=both --format='%D %T'; }
queue_is_empty() { prints "" squeue --noheader; }
has_ended() {
    local queue
    queue=$(squeue --noheader --format=%i) && ! grep -qx "${JOB[$1]}" <<<"$queue"
}
submit() { "${AS_NOBODY[@]}" sbatch --parsable "$@"; }
hook_warnings() {
    journalctl --quiet --output=cat --identifier=pinmem-slurm --priority=warning --since="@$CASE_START"
}
hooks_warned() { [[ $(hook_warnings) =~ $1 ]]; }

# The limits of the rules that prologs have set, in MiB, rising.
job_quotas() {
    pinmemctl quota --json |
        jq -r '[.. | objects | select(.source == "runtime" and (.name | contains("*")))
            | .limit_bytes / 1048576] | sort | join(" ")'
}

job_guarantees() {
    pinmemctl guarantee --json | jq -r 'map(.guaranteed_bytes / 1048576) | sort | join(" ")'
}

# start_job NAME [SBATCH OPTION...]: a batch job that is a client for `ask`.
# shellcheck disable=SC2034  # lib.sh reads them
start_job() {
    local input output
    mkfifo --mode=666 "$1.in" "$1.out"
    JOB[$1]=$(submit --output=/dev/null "${@:2}" --wrap="exec pinmem-probe <$1.in >$1.out")
    exec {input}<>"$1.in" {output}<>"$1.out"
    CLIENT_IN[$1]=$input CLIENT_OUT[$1]=$output
}

end_job() {
    local input=${CLIENT_IN[$1]}
    exec {input}>&-
    await has_ended "$1"
}

case_jobs_get_their_quotas_and_leave_nothing() {
    local forged=$'x\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=pinmem(CNT:134217728)\n\nJobId=999 x'
    start_job small --gres=pinmem:16M --job-name="$forged" --comment="$forged"
    start_job large --gres=other:1,pinmem:96M
    start_job plain --job-name="$forged"
    start_job queued --gres=pinmem:32M

    ask small "acquire 12M,name=left,persist" fill publish "acquire 4M" fill
    refused small "acquire 2M" "EDQUOT.*job_${JOB[small]}.* of 16 MiB"
    ask large "acquire 96M"
    refused plain "acquire 66M" "EDQUOT.*job_${JOB[plain]}.* 64 MiB"
    ask plain "acquire 2M" fill
    expect_eq "$(job_quotas)" "16 96"
    expect_eq "$(job_guarantees)" "16 96"
    expect_eq "$(squeue --noheader --jobs="${JOB[queued]}" --format=%T)" PENDING

    scancel "${JOB[large]}"
    ask queued "acquire 32M"
    await has_ended large
    expect_eq "$(job_quotas)" "16 32"
    ask small verify

    end_job small
    expect_failure ENOENT "${AS_NOBODY[@]}" pinmem-probe open left
    wait_for property_is LeasedBytes $((34 * M))
    ask plain verify
    scancel "${JOB[plain]}" "${JOB[queued]}"
    await nodes_are_idle
    wait_for property_is LeasedBytes 0
    expect_eq "$(job_quotas)" ""
    expect_eq "$(hook_warnings)" ""
}

case_arrays_and_jobs_of_several_nodes_or_parts() {
    local array
    # The last task runs under the array's own id, and asks for more than its sibling.
    array=$(submit --hold --array=1-2 --gres=pinmem:8M --wrap='sleep 1000')
    scontrol update JobId="${array}_1" Gres=pinmem:4M
    scontrol release "$array"
    submit --partition=both --nodes=2 --gres=pinmem:10M --wrap='sleep 1000'
    submit --partition=both --gres=pinmem:14M --wrap='sleep 1000' : \
        --partition=both --gres=pinmem:12M
    await prints "4 8 10 12 14" job_quotas
    await prints "4 8 10 12 14" job_guarantees
    scancel --user=nobody
    await queue_is_empty
    expect_eq "$(job_quotas)$(job_guarantees)" ""
    expect_eq "$(hook_warnings)" ""
}

case_persistent_slices_can_be_kept() {
    echo KEEP_PERSISTENT=yes >>$settings
    start_job loader --gres=pinmem:8M
    ask loader "acquire 8M,name=data,persist" fill publish
    end_job loader
    "${AS_NOBODY[@]}" pinmem-probe open data verify
    expect_eq "$(job_quotas)" ""
}

case_a_booking_is_kept_for_its_job() {
    start_client outsider # first, or it would inherit the job's input and keep that open
    start_job booked --gres=pinmem:96M
    ask booked stats
    refused outsider "acquire 34M" ENOSPC
    ask outsider "acquire 32M"
    ask booked "acquire 96M" release
    end_job booked
    ask outsider "acquire 96M"
    expect_eq "$(hook_warnings)" ""
}

case_a_shared_slice_outlives_the_job_that_made_it() {
    local keep
    start_job reader
    for keep in no yes; do
        echo KEEP_PERSISTENT=$keep >>$settings
        start_job "maker_$keep" --gres=pinmem:8M
        ask "maker_$keep" "acquire 2M,name=kept-$keep,persist" fill publish \
            "acquire 2M,name=plain-$keep" fill publish
        ask reader "open kept-$keep" "open plain-$keep"
        end_job "maker_$keep"
        ask reader verify
    done
    expect_failure ENOENT "${AS_NOBODY[@]}" pinmem-probe open kept-no
    scancel "${JOB[reader]}"
    await property_is LeasedBytes $((2 * M))
    "${AS_NOBODY[@]}" pinmem-probe open kept-yes verify
    expect_eq "$(hook_warnings)" ""
}

case_a_prolog_drops_what_failed_epilogs_left() {
    pinmemctl guarantee set cgroup /system.slice/other.service 2M
    start_job elsewhere --partition=both --nodelist=n2 --gres=pinmem:4M
    start_job booked --gres=pinmem:100M
    start_job plain
    ask elsewhere "acquire 2M,name=elsewhere,persist" fill publish
    ask booked "acquire 2M,name=booked,persist" fill publish
    ask plain "acquire 2M,name=plain,persist" fill publish
    printf '%s\n' TIMEOUT=1 'export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nowhere' >$settings
    scancel "${JOB[booked]}" "${JOB[plain]}"
    await has_ended booked
    await has_ended plain
    expect_eq "$(job_guarantees)" "2 4 100"

    echo TIMEOUT=60 >$settings
    start_job next --gres=pinmem:120M
    ask next "acquire 120M"
    expect_eq "$(job_guarantees)" "2 4 120"
    expect_eq "$(job_quotas)" "4 120"
    expect_eq "$(pinmemctl list names --json | jq -r '.[].name')" elsewhere
    ask elsewhere verify
}

case_hung_or_stopped_daemon_drains_no_node() {
    local pid
    echo TIMEOUT=3 >$settings
    # The watchdog would end the hang.
    fresh_service "$DEFAULT_CONFIG" WatchdogSec=0
    pid=$(unit_property MainPID)
    kill -STOP "$pid"
    submit --gres=pinmem:8M --wrap='touch hung'
    await test -e hung
    await nodes_are_idle
    kill -CONT "$pid"
    await hooks_warned "default quota.*not revoked: no answer in 3 s"

    reset_service
    CASE_START=$EPOCHREALTIME
    submit --gres=pinmem:8M --wrap='touch stopped'
    await test -e stopped
    await nodes_are_idle
    await hooks_warned "default quota.*not revoked"
}

case_only_a_job_that_booked_gets_the_preload_library() {
    local count=(grep -c -m1 libpinmem-preload /proc/self/maps)
    expect_eq "$("${AS_NOBODY[@]}" srun --quiet --gres=pinmem:16M "${count[@]}")" 1
    expect_eq "$("${AS_NOBODY[@]}" srun --quiet "${count[@]}" 2>/dev/null)" 0
}
