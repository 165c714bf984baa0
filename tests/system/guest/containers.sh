# shellcheck shell=bash
# What the cases of container runtimes share: an image's files, a user, and the manual's recipes.

# shellcheck disable=SC2034  # for the cases
readonly AS_ALICE=(setpriv --reuid=alice --regid=alice --init-groups
    env HOME=/home/alice USER=alice XDG_RUNTIME_DIR=/run/user/1000)

# make_root DIR: a shell, the probe, and pinner, which uses the test driver and knows no pinmem.
make_root() {
    mkdir -p "$1"/{bin,etc,lib64,run,tmp,usr/lib}
    cp /bin/sh /usr/local/bin/{pinmem-probe,pinner} "$1/bin"
    cp /lib64/ld-linux* "$1/lib64"
    cp /etc/{passwd,group} "$1/etc"
    LD_LIBRARY_PATH=/usr/local/bin ldd "$1"/bin/* | awk '$2 == "=>" { print $3 }' | sort -u |
        xargs cp -t "$1/usr/lib"
}

# She has subordinate ids, and a systemd of her own as after a login.
add_alice() {
    useradd --create-home --uid 1000 alice
    echo alice:100000:65536 | tee /etc/subuid >/etc/subgid
    touch /etc/{localtime,resolv.conf} # the runtimes bind them
    loginctl enable-linger alice
    wait_for systemctl is-active user@1000.service
}

remove_alice() {
    loginctl disable-linger alice
    systemctl stop user-1000.slice
    userdel --force --remove alice
}

# On the host.
stage_manual() { cp "$ROOT/docs/containers.md" "$STAGE"; }

# recipe HEADING: the first block of code under that heading, with MiB in place of its GiB.
recipe() {
    awk -v heading="$1" '/^```/ { if (found && fenced) exit; fenced = !fenced; next }
        found && fenced { print; ++lines }
        sub(/^#+ /, "") && $0 == heading { found = 1 }
        END { exit !lines }' /host/containers.md | sed -E 's/([0-9])G\b/\1M/g'
}

# follow HEADING: runs that recipe with $IMAGE and the probe, and with no network. A function in
# the file of cases runs the runtime as alice, and sudo passes over it.
follow() (
    local commands
    # shellcheck disable=SC2317  # the recipes call it
    sudo() { command "$@"; }
    commands=$(recipe "$1" | sed -E "s|IMAGE COMMAND|$IMAGE pinmem-probe|
        /--pod /! s/podman (run|pod create)/& --network=none/; s/podman run/& --interactive/")
    set -x
    eval "$commands"
)

# expect_recipe_to_serve HEADING ACCOUNT: its container gets the 8 MiB of that account, and no more.
expect_recipe_to_serve() {
    follow "$1" <<<'acquire 8M zeroed fill verify acquire 2M' | tee answers
    expect_match "$(<answers)" $'backing=hugetlb[^\n]*\nok\nok\nok\nerror EDQUOT[^\n]*'"$2"
    wait_for property_is LeasedBytes 0
}
