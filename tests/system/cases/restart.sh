# shellcheck shell=bash
# A restart and a crash lose nothing, and a stop harms nobody.

# restart_loses_nothing COMMAND...: the command replaces the daemon.
restart_loses_nothing() {
    manager_call SetQuota sst user nobody $((32 * M))
    start_client holder "${AS_NOBODY[@]}"
    ask holder "acquire 20M" fill "acquire 6M" fill
    wait_for settled

    "$@"
    wait_for settled
    expect_eq "$(property LeasedBytes ReadyBytes ZeroedBytes)" "$((26 * M)) $((102 * M)) 0"
    expect_eq "$(hugepages)" "32 32"
    ask holder verify stats
    expect_eq "$REPLY" "ok process=$((26 * M)) user=$((26 * M))"
    refused holder "acquire 8M" EDQUOT

    # All of the old stock is good, and the old leases can still end.
    client acquire 102M zeroed fill
    ask holder verify release release
    wait_for property_is ReadyBytes $((128 * M))
}

case_restart_keeps_leases_charges_quotas_and_stock() {
    restart_loses_nothing systemctl restart pinmemd.service
}

case_kill_keeps_leases_charges_quotas_and_stock() { restart_loses_nothing crash_service; }

# The next daemon does not start while the file `gap` exists.
case_calls_wait_and_dead_clients_are_reclaimed_across_a_gap() {
    local pid
    override_service "ExecStartPre=+/bin/sh -c 'while [ -e $PWD/gap ]; do sleep 0.1; done'" \
        PrivateTmp=no
    start_client doomed
    start_client caller
    ask doomed "acquire 100M" fill
    ask caller "acquire 4M" fill
    wait_for settled

    touch gap
    pid=$(unit_property MainPID)
    kill -KILL "$pid"
    wait_for prints start-pre unit_property SubState
    kill_client doomed
    send caller acquire 64M
    start_client newcomer
    send newcomer acquire 2M
    rm gap

    answer caller
    answer newcomer
    ask caller zeroed fill verify
    wait_for property_is LeasedBytes $((70 * M))
}

case_named_slices_survive() {
    client acquire 10M,name=weights,persist fill publish
    start_client creator
    ask creator "acquire 4M,name=shared" fill publish "acquire 2M,name=draft" fill
    wait_for settled

    systemctl restart pinmemd.service
    crash_service
    expect_match "$(client open weights open shared verify)" "size=$((10 * M)) .*metadata=probe"
    expect_failure EAGAIN client open draft
    ask creator publish
    client open draft verify

    kill_client creator
    wait_for property_is LeasedBytes $((10 * M))
    expect_failure ENOENT client open shared
    client remove weights
    wait_for property_is ReadyBytes $((128 * M))
}

case_evictable_slices_keep_their_order() {
    truncate -s 40M older newer
    pinmemctl load newer --evictable
    pinmemctl load older --evictable
    client open newer
    wait_for property_is EvictableBytes $((80 * M))
    wait_for settled

    crash_service
    client acquire 80M
    expect_failure ENOENT client open older
    client open newer
    expect_eq "$(property Evictions)" 1
}

case_the_watchdog_replaces_a_stuck_daemon() {
    local pid
    expect_eq "$(unit_property WatchdogUSec)" 30s
    override_service WatchdogSec=12s TimeoutAbortSec=1s
    systemctl restart pinmemd.service
    start_client holder
    ask holder "acquire 8M" fill
    wait_for settled

    # An idle daemon feeds it.
    pid=$(unit_property MainPID)
    for _ in 1 2; do wait_for fed_since "$(unit_property WatchdogTimestampMonotonic)"; done
    expect_eq "$(unit_property MainPID)" "$pid"

    kill -STOP "$pid"
    wait_for replaced "$pid"
    wait_for journal_has 'Watchdog timeout'
    ask holder verify "acquire 8M" stats
    expect_match "$REPLY" "process=$((16 * M)) "
}

fed_since() { (($(unit_property WatchdogTimestampMonotonic) > $1)); }

case_a_stop_leaves_clients_their_bytes_and_charges() {
    local directory
    directory=$(stat -c %i /run/pinmem)
    manager_call SetQuota sst user nobody $((32 * M))
    start_client holder "${AS_NOBODY[@]}"
    ask holder "acquire 24M" fill

    systemctl stop pinmemd.service pinmemd.socket
    expect_eq "$(unit_property NFileDescriptorStore)" 0
    expect_eq "$(stat -c %i /run/pinmem)" "$directory"
    ask holder verify

    start_service
    expect_eq "$(property LeasedBytes)" $((24 * M))
    refused holder "acquire 10M" EDQUOT
    ask holder "acquire 8M" zeroed fill verify stats
    expect_match "$REPLY" "user=$((32 * M))$"
    kill_client holder
    wait_for property_is ReadyBytes $((128 * M))
}

case_hugepages_never_creep_and_come_back() {
    local pool=/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages running step
    reset_service
    wait_for prints "0 0" hugepages
    # Some of the administrator's own, which are not ours to give back.
    echo 5 >$pool
    trap 'echo 0 >/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages' EXIT
    start_service
    running=$(hugepages)
    start_client holder
    ask holder "acquire 32M,spread" fill

    for step in "systemctl restart pinmemd.service" crash_service stop_and_start stop_and_start; do
        $step
        wait_for settled
        expect_eq "$step: $(hugepages)" "$step: $running"
    done

    systemctl stop pinmemd.service pinmemd.socket
    ask holder verify
    kill_client holder
    wait_for prints "0 5" hugepages
    expect_eq "$(stat -c '%a %G' $pool)" "644 root"
}

stop_and_start() {
    systemctl stop pinmemd.service
    systemctl start pinmemd.service
}
