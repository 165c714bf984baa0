# shellcheck shell=bash
# What an upgrade must do, in either format of package. Each expectation takes the command for one.

socket_run() { systemctl show --value --property=InvocationID pinmemd.socket; }

# It leaves the client "writer" running.
expect_upgrade_to_lose_nothing() {
    local pid socket
    sed -i 's/^\[quota.user]/&\nnobody = "64M"/' /etc/pinmem/pinmem.toml
    client acquire 8M,name=data,persist fill publish
    pinmemctl quota set user games 6M
    start_client writer "${AS_NOBODY[@]}"
    ask writer "acquire 8M" fill
    send writer churn
    pid=$(unit_property MainPID) socket=$(socket_run)

    "$@"
    replaced "$pid" || fail "the old daemon still runs"
    expect_eq "$(socket_run)" "$socket"

    send writer verify
    answer writer '^ok rounds=[1-9][0-9]* held=([0-9]+)'
    wait_for property_is LeasedBytes $((BASH_REMATCH[1] + 8 * M))
    answer writer
    client open data verify
    refused writer "acquire 64M" EDQUOT
    expect_failure EDQUOT setpriv --reuid=games pinmem-probe acquire 8M
}

expect_bad_configuration_to_keep_the_old_daemon() {
    local pid
    pid=$(unit_property MainPID)
    echo 'misspelt = 1' >/etc/pinmem/pinmem.d/bad.toml
    expect_match "$("$@" 2>&1)" 'bad.toml.*left as it was'
    expect_eq "$(unit_property MainPID)" "$pid"

    # Root can read this one, but the service could not.
    install -m 600 /dev/null /etc/pinmem/pinmem.d/bad.toml
    expect_match "$("$@" 2>&1)" 'bad.toml: Permission denied.*as it was'
    expect_eq "$(unit_property MainPID)" "$pid"
    rm /etc/pinmem/pinmem.d/bad.toml
}
