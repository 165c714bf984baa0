# shellcheck shell=bash
# Clients in systemd-nspawn containers that have the socket's directory, read-only, and no more:
# their own user, pid, network and cgroup namespaces, no capability, and nothing to lock.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=workloads

# contained NAME COMMAND... With $MOUNT, that directory takes the socket's place. With USERS=no, its
# root is the host's uid 0.
contained() {
    local tree=$PWD/$1
    mkdir -p "$tree"/{usr,etc}
    cp -P /bin /sbin /lib /lib64 "$tree"
    cp /etc/os-release /etc/ld.so.cache "$tree/etc"
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --quiet --pipe --register=no \
        --machine="$1" --directory="$tree" --bind-ro=/usr --bind-ro="${MOUNT:-/run/pinmem}:/run/pinmem" \
        --private-users="${USERS:-65536}" --private-users-ownership=off --private-network \
        --drop-capability=all --rlimit=MEMLOCK=0 "${@:2}"
}

setup() { fresh_service "$DEFAULT_CONFIG"$'[quota.cgroup]\n"/machine.slice/pod*.scope" = "16M"'; }

case_client_needs_only_the_directory_and_outlasts_restarts() {
    local pid
    start_client first contained pod1
    start_client second contained pod2
    ask first "acquire 8M"
    expect_match "$REPLY" backing=hugetlb
    ask first fill

    pid=$(pinmemctl list --json | jq '[.. | objects | .pid // empty][0]')
    expect_match "$(<"/proc/$pid/status")" $'CapBnd:\t0{16}\n'
    expect_match "$(<"/proc/$pid/limits")" 'Max locked memory +0 +0 '
    expect_match "$(<"/proc/$pid/uid_map")" '^ *0 +65536 '

    # The pattern gives each container an account of its own.
    refused first "acquire 10M" "EDQUOT.*pod1.scope"
    ask second "acquire 16M" fill

    systemctl restart pinmemd.service
    ask first verify "acquire 4M" fill
    refused first "acquire 6M" "EDQUOT.*pod1.scope"

    # The socket is a new file after this, which only a mount of the directory shows.
    systemctl stop pinmemd.service pinmemd.socket
    start_service
    ask first verify "acquire 4M" fill verify
    refused second "acquire 2M" "EDQUOT.*pod2.scope"
    ask second verify

    systemctl kill --signal=KILL pod1.scope pod2.scope
    wait_for property_is LeasedBytes 0
}

case_root_in_a_container_is_no_administrator() {
    "${AS_NOBODY[@]}" pinmem-probe acquire 2M,name=secret-name,persist fill publish
    USERS=no start_client root contained pod1
    refused root "open secret-name,owner=65534" EACCES
    expect_failure '' grep -r secret-name /run/pinmem
    # The host's root is one, also to a daemon in the shipped unit's sandbox.
    client open secret-name,owner=65534 verify
    wait_for journal_has 'as an administrator.*opened "secret-name"'
}

case_tenants_have_their_own_names_and_outlast_a_crash() {
    local tenant socket
    for tenant in first second; do
        socket=$(pinmemctl tenant add $tenant --quota 8M --guarantee 8M --json | jq -r .socket)
        MOUNT=${socket%/*} USERS=no start_client $tenant contained $tenant
    done
    ask first "acquire 6M,name=data,persist" fill publish release
    refused second "open data" ENOENT
    ask second "acquire 8M,name=data" fill
    refused first "acquire 4M" "EDQUOT.*tenant first"

    # The socket itself comes back from the fd store.
    local inode
    inode=$(stat -c %i "$socket")
    crash_service
    expect_eq "$(stat -c %i "$socket")" "$inode"
    ask first "open data" verify release
    property_is GuaranteedBytes $((16 * M))

    pinmemctl tenant remove first
    pinmemctl tenant remove second
    wait_for property_is LeasedBytes $((8 * M))
    ask second verify
    systemctl kill --signal=KILL first.scope second.scope
    wait_for property_is LeasedBytes 0
    wait_for settled
}

# The patterns that docs/kubernetes.md gives, on cgroups with the names that the kubelet uses.
host_prepare() { grep '^"/kubepods' "$ROOT/docs/kubernetes.md" >"$STAGE/pod-patterns"; }

case_documented_patterns_give_each_pod_a_quota() {
    local pod
    fresh_service "${DEFAULT_CONFIG}[quota.cgroup]"$'\n'"$(sed s/16G/8M/ /host/pod-patterns)"
    for pod in kubepods-{pod1_a,burstable-pod2_b,burstable-pod3_c,besteffort-pod4_d}; do
        start_client "$pod" systemd-run --quiet --scope --slice="$pod.slice"
        ask "$pod" "acquire 8M"
        expect_failure "EDQUOT.*$pod.slice " \
            systemd-run --quiet --scope --slice="$pod.slice" pinmem-probe acquire 2M
    done
    systemctl stop kubepods.slice
}
