# shellcheck shell=bash
# From the last release's Debian packages to today's, under running clients.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1

host_prepare() {
    use_released_tree
    export DEB_BUILD_OPTIONS='noopt noautodbgsym' DEB_CFLAGS_STRIP=-g DEB_CXXFLAGS_STRIP=-g
    export DPKG_DEB_COMPRESSOR_TYPE=gzip
    "$RELEASED/scripts/build-debs" "$STAGE/released"
    DEB_BUILD_PROFILES=pkg.pinmem.nokubernetes "$ROOT/scripts/package" deb "$STAGE/today"
}

setup() { :; }

file_setup() {
    uninstall_tree
}

file_teardown() {
    dpkg --purge pinmemd libpinmem-dev libpinmem0
    install_tree
}

case_from_the_release_loses_nothing() {
    local pid
    dpkg --install /host/released/*.deb
    wait_for settled
    sed -i 's/^\[quota.user]/&\nnobody = "64M"/' /etc/pinmem/pinmem.toml
    client acquire 8M,name=data,persist fill publish
    pinmemctl quota set user games 6M
    pinmemctl pool resize 256M
    cp "$(command -v pinmemctl)" released-pinmemctl
    start_client writer "${AS_NOBODY[@]}"
    ask writer "acquire 8M" fill
    grep -q ' /usr/lib/.*libpinmem' "/proc/${CLIENT_PID[writer]}/maps"
    send writer churn
    pid=$(unit_property MainPID)

    dpkg --force-confold --install /host/today/*.deb
    replaced "$pid" || fail "the old daemon still runs"

    send writer verify
    answer writer '^ok rounds=[1-9][0-9]* held=([0-9]+)'
    wait_for property_is LeasedBytes $((BASH_REMATCH[1] + 8 * M))
    answer writer
    client open data verify
    [[ ! -e /run/pinmem/socket.ledger && -e /run/pinmem.state/socket.ledger ]] ||
        fail "the ledger has not left the directory that containers mount"
    property_is CapacityBytes $((256 * M))
    refused writer "acquire 64M" EDQUOT
    expect_failure EDQUOT setpriv --reuid=games pinmem-probe acquire 8M
    expect_match "$(./released-pinmemctl list)" 'data \(persistent\)'
}
