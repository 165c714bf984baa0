# shellcheck shell=bash
# Restarts that cannot bring everything back: they say so, and harm no client.

setup() { :; }

case_a_small_fd_store_is_not_silent() {
    fresh_service "$DEFAULT_CONFIG" FileDescriptorStoreMax=3
    wait_for journal_has FileDescriptorStoreMax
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
    printf %b "$2" | dd of=/run/pinmem/socket.ledger bs=1 seek="$1" conv=notrunc status=none
}

case_a_damaged_ledger_is_not_trusted() { distrusts 'ledger.*damaged' overwrite_ledger 40 garbage; }
case_a_newer_ledger_is_not_trusted() { distrusts 'ledger.*newer' overwrite_ledger 8 '\x7f'; }
case_a_missing_ledger_is_not_trusted() { distrusts 'no record' rm /run/pinmem/socket.ledger; }
