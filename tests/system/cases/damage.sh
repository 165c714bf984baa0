# shellcheck shell=bash
# Restarts that cannot bring everything back: they say so, and harm no client.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1

setup() { :; }

case_a_small_fd_store_is_not_silent() {
    fresh_service "$DEFAULT_CONFIG" FileDescriptorStoreMax=3
    wait_for journal_has 'fd store is full'
    expect_eq "$(unit_property NFileDescriptorStore)" 3
    (($(property UnstoredExtents) > 0)) || fail "the bus shows no unstored extent"
    start_client holder
    ask holder "acquire 100M" fill

    crash_service
    wait_for settled
    expect_eq "$(property LeasedBytes)" $((100 * M))
    client acquire 28M zeroed fill
    ask holder verify
    kill_client holder
    wait_for property_is ReadyBytes $((128 * M))
}

case_extents_enter_the_fd_store_once_it_has_room() {
    local i
    fresh_service "$DEFAULT_CONFIG" FileDescriptorStoreMax=36
    start_client hog
    for ((i = 0; i < 40; i++)); do ask hog "acquire 2M"; done
    wait_for settled
    (($(property UnstoredExtents) > 0)) || fail "the store is not full"
    client acquire 30M,name=weights,persist fill publish

    kill_client hog
    wait_for prints "$((30 * M)) 0" property LeasedBytes UnstoredExtents
    wait_for settled
    crash_service
    client open weights verify
}

case_an_unconfirmed_fd_store_limit_is_not_silent() {
    reset_service
    # Newer versions of systemd give the limit in the environment, and older ones only on the bus.
    override_service UnsetEnvironment=FDSTORE Environment=DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/pinmem/bus
    echo "$DEFAULT_CONFIG" >/etc/pinmem/pinmem.toml
    systemctl start pinmemd.service
    wait_for journal_has 'cannot learn FileDescriptorStoreMax'
    ln -s /run/dbus/system_bus_socket /run/pinmem/bus
    wait_for property_is FdStoreLimitAssumed true
    expect_match "$(pinmemctl doctor)" "did not confirm"
    expect_match "$(journalctl --quiet --unit pinmemd.service --since "@$CASE_START" --priority warning..warning)" "cannot learn"
}

# distrusts REGEX COMMAND...: the command spoils the ledger between two daemons.
distrusts() {
    local pid
    fresh_service
    start_client holder
    ask holder "acquire 40M" fill
    wait_for settled

    pid=$(unit_property MainPID)
    kill -STOP "$pid"
    "${@:2}"
    kill -KILL "$pid"
    wait_for replaced "$pid"
    wait_for journal_has "$1"

    # Handing out all the rest would reach the holder's extents, had they become stock.
    wait_for settled
    expect_eq "$(property LeasedBytes)" $((40 * M))
    client acquire 88M zeroed fill
    ask holder verify
    kill_client holder
    wait_for property_is ReadyBytes $((128 * M))
}

# overwrite_ledger OFFSET BYTES
overwrite_ledger() {
    printf %b "$2" | dd of=/run/pinmem.state/socket.ledger bs=1 seek="$1" conv=notrunc status=none
}

case_a_damaged_ledger_is_not_trusted() { distrusts 'ledger.*damaged' overwrite_ledger 40 garbage; }
case_a_newer_ledger_is_not_trusted() { distrusts 'ledger.*newer' overwrite_ledger 8 '\x7f'; }
case_a_missing_ledger_is_not_trusted() { distrusts 'no record' rm /run/pinmem.state/socket.ledger; }
