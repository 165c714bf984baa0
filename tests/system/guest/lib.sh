# shellcheck shell=bash
# What every case can use: assertions, the service, and clients. It runs in the guest, as root.

readonly SKIPPED=77
# shellcheck disable=SC2034  # for the cases
readonly M=$((1 << 20))
readonly BUS=(org.pinmem.Pinmem1 /org/pinmem/Pinmem1 org.pinmem.Pinmem1.Manager)
readonly DROP_INS=/run/systemd/system/pinmemd.service.d
# shellcheck disable=SC2034  # for the cases
readonly AS_NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)
readonly DEFAULT_CONFIG=$'[[pool]]\nsize = "128M"\n'
# Seconds that a condition or an answer may take. A file of slow cases raises it.
PATIENCE=60

begin_case() {
    set -Eeuo pipefail
    trap 'echo "${BASH_SOURCE[0]:-}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR
    cd "$(mktemp -d)" || exit
    chmod 777 .
    CASE_START=$EPOCHREALTIME
}

# Runs before each case, unless its file has its own.
setup() { fresh_service "$DEFAULT_CONFIG"; }

# Assertions.

fail() {
    local i
    echo "FAILED: $*" >&2
    for ((i = 1; i < ${#FUNCNAME[@]} - 1; i++)); do
        echo "  at ${BASH_SOURCE[i]##*/}:${BASH_LINENO[i - 1]}" >&2
    done
    exit 1
}

skip() {
    echo "$*"
    exit $SKIPPED
}

expect_eq() { [[ $1 == "$2" ]] || fail "expected '$2', got '$1'"; }
expect_match() { [[ $1 =~ $2 ]] || fail "expected a match of '$2', got '$1'"; }

# expect_failure REGEX COMMAND...: it fails, and its output matches.
expect_failure() {
    local output
    if output=$("${@:2}" 2>&1); then fail "'${*:2}' succeeded: $output"; fi
    expect_match "$output" "$1"
}

wait_for() {
    local deadline=$((SECONDS + PATIENCE)) output
    until output=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "gave up waiting for '$*': $output"
        sleep 0.1
    done
}

# prints WANTED COMMAND...: a condition for wait_for.
prints() {
    local output
    output=$("${@:2}") || return
    echo "$output"
    [[ $output == "$1" ]]
}

# The installed tree.

install_tree() {
    tar -C / --no-overwrite-dir -xf /host/tree.tar
    ldconfig
    systemd-sysusers pinmem.conf 2>/dev/null
    systemd-tmpfiles --create pinmem.conf
    systemctl daemon-reload
    systemctl reload dbus
}

uninstall_tree() {
    reset_service
    tar -tf /host/tree.tar | grep -v '/$' | (cd / && xargs rm -f)
    rm -rf /etc/pinmem /run/pinmem /run/pinmem.state
    ldconfig
    systemctl daemon-reload
}

# The service.

unit_property() { systemctl show --value --property "$1" pinmemd.service; }
manager_call() { busctl call "${BUS[@]}" "$@"; }

# The values of the manager's properties, from one moment, on one line.
property() {
    busctl --json=short call "${BUS[@]:0:2}" org.freedesktop.DBus.Properties GetAll s "${BUS[2]}" |
        awk -v names="$*" '{
            count = split(names, name, " ")
            for (i = 1; i <= count; i++) {
                if (!match($0, "\"" name[i] "\":[^}]*")) exit 1
                value = substr($0, RSTART, RLENGTH)
                sub(/.*"data":/, "", value)
                gsub(/"/, "", value)
                printf "%s%s", value, i < count ? " " : "\n"
            }
        }'
}

property_is() { prints "$2" property "$1"; }

# Whether every byte is ready or leased, and systemd holds every extent that it has room for, and
# each tenant's socket.
settled() {
    local values capacity ready leased stored socket
    values=$(property CapacityBytes ReadyBytes LeasedBytes StoredExtents) || return
    read -r capacity ready leased stored <<<"$values"
    echo "capacity $capacity, ready $ready, leased $leased, stored $stored"
    for socket in /run/pinmem.state/socket.tenants/*/socket; do
        [[ ! -S $socket ]] || ((++stored))
    done
    ((capacity == ready + leased)) && prints "$stored" unit_property NFileDescriptorStore
}

# Whether the service has logged a matching line since the case began.
journal_has() {
    journalctl --quiet --unit pinmemd.service --since "@$CASE_START" --grep "$1" >/dev/null
}

# Stops the service, and forgets all that a case did to it.
reset_service() {
    systemctl stop pinmemd.service pinmemd.socket
    rm -rf /run/pinmem/* /run/pinmem.state/* /etc/pinmem/pinmem.d/*
    if [[ -d $DROP_INS ]]; then
        rm -r $DROP_INS
        systemctl daemon-reload
    fi
}

# override_service SETTING...: until the next reset.
override_service() {
    mkdir -p $DROP_INS
    printf '%s\n' '[Service]' "$@" >$DROP_INS/test.conf
    systemctl daemon-reload
}

start_service() {
    systemctl start pinmemd.service
    wait_for settled
}

# fresh_service [TOML [SETTING...]]
fresh_service() {
    reset_service
    echo "${1:-$DEFAULT_CONFIG}" >/etc/pinmem/pinmem.toml
    (($# < 2)) || override_service "${@:2}"
    start_service
}

# Whether a daemon other than the process $1 is ready.
replaced() {
    local state
    state=$(systemctl show --property MainPID,SubState pinmemd.service)
    [[ $state == *SubState=running* && $state$'\n' != *MainPID=$1$'\n'* ]]
}

# Kills the daemon, and returns when systemd has started the next.
crash_service() {
    local pid
    pid=$(unit_property MainPID)
    ((pid > 0)) || fail "the daemon is not running"
    kill -KILL "$pid"
    wait_for replaced "$pid"
}

# The size of the kernel's pool of 2 MiB pages on each node.
hugepages() {
    local nodes=/sys/devices/system/node file=hugepages/hugepages-2048kB/nr_hugepages
    echo "$(<$nodes/node0/$file) $(<$nodes/node1/$file)"
}

# Clients. tests/system/probe.cpp lists their commands.

client() { pinmem-probe "$@"; }

declare -A CLIENT_PID CLIENT_IN CLIENT_OUT

# start_client NAME [WRAPPER...]: one that stays, for `ask`.
start_client() {
    local input output
    mkfifo "$1.in" "$1.out"
    "${@:2}" pinmem-probe <"$1.in" >"$1.out" &
    CLIENT_PID[$1]=$!
    exec {input}>"$1.in" {output}<"$1.out"
    CLIENT_IN[$1]=$input CLIENT_OUT[$1]=$output
}

# send NAME COMMAND... does not wait for the answer; answer NAME [REGEX] does, and sets REPLY.
send() { echo "${*:2}" >&"${CLIENT_IN[$1]}"; }
answer() {
    read -r -t "$PATIENCE" -u "${CLIENT_OUT[$1]}" || fail "client $1 died, or does not answer"
    echo "$1: $REPLY"
    expect_match "$REPLY" "${2:-^ok}"
}

# ask NAME COMMAND...: each command must succeed.
ask() {
    local command
    for command in "${@:2}"; do
        send "$1" "$command"
        answer "$1"
    done
}

# refused NAME COMMAND REGEX
refused() {
    send "$1" "$2"
    answer "$1" "^error $3"
}

kill_client() {
    kill -KILL "${CLIENT_PID[$1]}"
    wait "${CLIENT_PID[$1]}" 2>/dev/null || true
}
