# shellcheck shell=bash
# podman as root, in a pod and rootless, with the recipes and patterns of docs/containers.md.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=workloads
CASE_TIMEOUT=600
PATIENCE=180

# shellcheck source=tests/system/guest/containers.sh
source "${BASH_SOURCE[0]%/*}/../guest/containers.sh"

readonly IMAGE=localhost/client
readonly RUN=(run --rm --interactive --network=none)
readonly MAIN_SOCKET=--volume=/run/pinmem:/run/pinmem:ro

podman() { "${AS_ALICE[@]}" podman "$@"; }
root_podman() { command podman "$@"; }

host_prepare() { stage_manual; }

file_setup() {
    root_podman --version
    add_alice
    make_root root
    tar -C root -cf image.tar .
    root_podman import --quiet image.tar $IMAGE
    podman import --quiet image.tar $IMAGE
}

file_teardown() {
    root_podman pod rm --all --force --time=0
    remove_alice
}

setup() { fresh_service "$DEFAULT_CONFIG$(recipe 'Quotas by cgroup')"; }

# tenant_volume NAME [OPTION...]: adds a tenant of 8 MiB, and prints the option that mounts it.
tenant_volume() {
    local socket
    socket=$(pinmemctl tenant add "$1" --quota 8M "${@:2}" --json | jq -r .socket)
    echo "--volume=${socket%/*}:/run/pinmem:ro"
}

no_tenant_is_left() { expect_eq "$(ls -A /run/pinmem.state/socket.tenants)" ""; }

case_recipe_for_root() {
    expect_recipe_to_serve 'Give each container a tenant' 'tenant job7'
    no_tenant_is_left
}

case_recipe_for_a_pod() {
    expect_recipe_to_serve 'A pod' 'tenant job7'
    no_tenant_is_left
}

# The mount is newer than the namespace that rootless podman keeps since its first command.
case_recipe_for_rootless_podman() {
    expect_recipe_to_serve 'Rootless podman' 'tenant job7'
    no_tenant_is_left
}

case_a_bare_container_outlasts_a_crash_and_a_stop() {
    local volume
    volume=$(tenant_volume bare)
    pinmemctl quota set tenant bare 96M
    pinmemctl quota set cgroup '/machine.slice/libpod-*.scope' unlimited
    start_client bare root_podman "${RUN[@]}" "$volume" --name=bare --cap-drop=all --read-only \
        --ulimit=memlock=0:0 --memory=48m --user=1234 $IMAGE
    ask bare "acquire 80M" zeroed fill

    crash_service
    ask bare verify "acquire 8M" fill
    systemctl stop pinmemd.service pinmemd.socket
    start_service
    ask bare verify "acquire 8M" zeroed
    refused bare "acquire 2M" 'EDQUOT.*tenant bare'

    root_podman kill bare
    wait_for property_is LeasedBytes 0
}

case_a_pods_containers_share_their_tenant_and_nobody_elses_names() {
    local ours theirs
    ours=$(tenant_volume ours --host-names) theirs=$(tenant_volume theirs)
    echo weights >weights.bin
    pinmemctl load weights.bin --name model --mode 644
    root_podman pod create --name=ours --network=none "$ours"
    start_client writer root_podman run --rm --interactive --pod=ours $IMAGE
    start_client reader root_podman run --rm --interactive --pod=ours --user=1234 $IMAGE
    start_client stranger root_podman "${RUN[@]}" "$theirs" $IMAGE

    ask writer "acquire 6M,name=data" fill publish
    ask reader "open data" verify "open model,owner=0"
    refused reader "acquire 4M" 'EDQUOT.*tenant ours'
    refused stranger "open data" ENOENT
    refused stranger "open model,owner=0" 'E(NOENT|ACCES)'

    root_podman pod rm --force --time=0 ours
    wait_for property_is LeasedBytes $((2 * M))
}

case_root_on_the_main_socket_has_its_quota_and_is_no_administrator() {
    "${AS_NOBODY[@]}" pinmem-probe acquire 2M,name=private,persist fill publish
    start_client first root_podman "${RUN[@]}" $MAIN_SOCKET $IMAGE
    start_client second root_podman "${RUN[@]}" $MAIN_SOCKET $IMAGE
    ask first "acquire 16M"
    ask second "acquire 16M"
    refused first "acquire 2M" 'EDQUOT.*/machine.slice/libpod-'
    refused first "open private,owner=65534" EACCES
}

case_patterns_cover_a_pod_and_a_unit() {
    local client=("$MAIN_SOCKET" "$IMAGE" pinmem-probe acquire 18M)
    expect_failure 'EDQUOT.*/machine.slice/machine-libpod_pod_' \
        root_podman "${RUN[@]}" --pod=new:limited "${client[@]}"
    expect_failure 'EDQUOT.*/system.slice/train.service/libpod-payload-' \
        systemd-run --quiet --pipe --collect --unit=train -p Delegate=yes \
        podman "${RUN[@]}" --cgroups=split "${client[@]}"
}

case_a_rootless_users_subordinate_ids_share_one_quota() {
    start_client root podman "${RUN[@]}" $MAIN_SOCKET $IMAGE
    ask root "acquire 10M,name=data" fill publish
    "${AS_ALICE[@]}" pinmem-probe open data verify

    start_client other podman "${RUN[@]}" $MAIN_SOCKET --user=1234 $IMAGE
    ask other "acquire 6M" stats
    expect_eq "$REPLY" "ok process=$((6 * M)) user=$((6 * M))"
    refused other "acquire 2M" 'EDQUOT.*/user.slice/user-1000.slice'
}
