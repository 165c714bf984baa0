# shellcheck shell=bash
# The daemon dies again and again, at any point of its work.

# shellcheck disable=SC2034  # for the driver
CASE_TIMEOUT=600

case_fifty_kills_under_writing_clients_lose_nothing() {
    local writer kills bytes held=0 nobody=0
    start_client a
    start_client b "${AS_NOBODY[@]}"
    start_client c "${AS_NOBODY[@]}"
    for writer in a b c; do send $writer churn; done

    for ((kills = 0; kills < 50; kills++)); do
        crash_service
        # Not a wait: it spreads the kills over the steps of recovery, grant and reclaim.
        sleep "0.$((kills % 5))"
    done
    expect_eq "$(unit_property NRestarts)" 50

    for writer in a b c; do
        send $writer verify
        answer $writer '^ok rounds=([0-9]+) held=([0-9]+)'
        ((BASH_REMATCH[1] >= 50)) || fail "writer $writer was hardly served"
        bytes=${BASH_REMATCH[2]}
        held=$((held + bytes))
        [[ $writer == a ]] || nobody=$((nobody + bytes))
        answer $writer
        wait_for charged $writer "process=$bytes "
    done
    wait_for charged c "user=$nobody$"
    wait_for prints "$held $((128 * M - held)) 0" property LeasedBytes ReadyBytes MissingBytes

    for writer in a b c; do kill_client $writer; done
    wait_for property_is ReadyBytes $((128 * M))
    wait_for settled
    expect_eq "$(hugepages)" "32 32"
}

charged() {
    ask "$1" stats
    [[ $REPLY =~ $2 ]]
}
