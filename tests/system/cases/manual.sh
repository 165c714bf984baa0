# shellcheck shell=bash
# The manual's commands for admins, read from its pages and run in their order.

# Those in a page's shell blocks and indented blocks, and in the first column of its tables.
commands_of() {
    awk '/^```/ { fenced = $0 == "```sh"; next }
         fenced || sub(/^    /, "") || (sub(/^\| `/, "") && sub(/`.*/, "")) {
             sub(/^sudo /, "")
             if (/^(pinmemctl |pinmemd |busctl |M=)/) print
         }' "$ROOT/docs/$1.md"
}

host_prepare() {
    local page
    for page in configuration dbus operating sharing; do
        commands_of $page >"$STAGE/$page.commands"
    done
}

file_setup() { useradd alice; }
file_teardown() { userdel alice; }

# follow PAGE [SED SCRIPT]: the script puts this machine's values in place of the page's examples.
follow() {
    [[ -s /host/$1.commands ]] || fail "found no commands in $1.md"
    sed -E "${2:-}" "/host/$1.commands" >commands
    bash -eux commands
}

case_configuration() { follow configuration; }

case_dbus() {
    follow dbus
    expect_match "$(pinmemctl quota)" 'user +16G .*alice'
}

case_operating() {
    start_client holder
    ask holder "acquire 2M"
    start_client stuck systemd-run --quiet --scope --unit=stuck
    ask stuck "acquire 4M"
    echo weights >weights.bin
    pinmemctl load weights.bin --name fold-1
    pinmemctl load weights.bin --name fold-best

    follow operating "s/4242/${CLIENT_PID[holder]}/; s/slice 17/slice 1/; s/stuck.service/stuck.scope/
                      s/ top$/ top --count 1/; /pool resize/ { s/128G/160M/; s/25%/5%/ }"
    expect_match "$(pinmemctl list names)" 'fold-best.*model|model.*fold-best'
    wait_for property_is LeasedBytes $((4 * M))
}

case_sharing() {
    echo first >weights.bin
    echo second >weights-2.bin
    follow sharing
    wait_for prints "$((2 * M)) $((2 * M))" property LeasedBytes EvictableBytes
}
