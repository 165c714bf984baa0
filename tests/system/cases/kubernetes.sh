# shellcheck shell=bash
# The device plugin, in its unit, with a real API server, scheduler, kubelet and containerd.
# shellcheck disable=SC2034  # for scripts/system-test and lib.sh
LONG=1
PACKAGES=guest-kubernetes
NODE_GIB=4
CASE_TIMEOUT=1200
PATIENCE=400

readonly CHECKPOINT=/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint
readonly PLUGIN=pinmem-device-plugin.service
readonly PLUGIN_DROP_INS=/run/systemd/system/$PLUGIN.d
# Two GiB on node 0 and one on node 1, and a little for the host.
readonly POOLS='[[pool]]
size = "2112M"
nodes = [0]
[[pool]]
size = "1088M"
nodes = [1]
[guarantee.user]
root = "128M"'

# shellcheck source=tests/system/guest/cluster.sh
source "$(dirname "${BASH_SOURCE[0]}")/../guest/cluster.sh"

host_prepare() {
    local out=$STAGE/kubernetes
    use_conda kubernetes kubernetes-node=1.34.3 kubernetes-server=1.34.3 etcd=3.4.16
    mkdir -p "$out"/{bin,etc}
    cp "$CONDA_DIR"/bin/{etcd,kube-apiserver,kube-scheduler,kubelet} "$out/bin"
    quietly openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=guest \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$out/etc/key" -out "$out/etc/cert"
}

describe_failure() { (($? == 0)) || describe_cluster || true; }

file_setup() {
    trap describe_failure EXIT
    fresh_service "$POOLS"
    start_control_plane
    # The kubelet has never run.
    systemctl start $PLUGIN
    start_runtime
    import_image client TERM=dumb pinmem-probe
    import_image unchanged LD_PRELOAD=/lib/libm.so.6 pinner
    join_cluster
}

file_teardown() {
    cut_the_power
    systemctl stop $PLUGIN kube-scheduler.service kube-apiserver.service etcd.service
    reset_service
}

setup() {
    trap describe_failure EXIT
    systemctl start pinmemd.service $PLUGIN containerd.service kubelet.service
    [[ ! -d $PLUGIN_DROP_INS ]] || restart_plugin_with
    pinmemctl guarantee unset user root
    pinmemctl pool reset
    delete_pods
    await_offer 3
}

# Every case ends with this, so each shows that nothing is left behind.
delete_pods() {
    local pod
    for pod in $(query /api/v1/pods '.items[].metadata | .namespace + "/" + .name'); do
        delete_pod "$pod"
    done
    await prints "0 0 $((128 * M))" property Tenants LeasedBytes GuaranteedBytes
    await prints 0 query /api/v1/pods '.items | length'
}

# restart_plugin_with [OPTION...]
restart_plugin_with() {
    rm -rf $PLUGIN_DROP_INS
    if (($#)); then
        mkdir $PLUGIN_DROP_INS
        printf '[Service]\nEnvironment="OPTIONS=%s"\n' "$*" >$PLUGIN_DROP_INS/test.conf
    fi
    systemctl daemon-reload
    registers_after systemctl restart $PLUGIN
}

registrations() { journalctl --quiet --unit $PLUGIN --output cat --grep '^registered' | wc -l; }
registers_after() {
    local before
    before=$(registrations)
    "$@"
    await prints $((before + 1)) registrations
}

await_offer() { await_field $NODE '.status.allocatable["pinmem.org/memory-gib"]' "$1"; }

# Each tenant's pod and guaranteed GiB, on one line.
tenants() {
    pinmemctl tenant list --json |
        jq -r 'map("\(.pod)=\(.guaranteed_bytes / 1073741824)") | sort | join(" ")'
}

case_the_unit_is_confined() {
    local pid
    expect_eq "$(systemd-analyze verify --man=no --recursive-errors=no $PLUGIN 2>&1)" ""
    systemd-analyze security --no-pager --threshold=20 $PLUGIN | tail -n 1
    pid=$(systemctl show --value --property MainPID $PLUGIN)
    expect_match "$(<"/proc/$pid/status")" 'CapBnd:.0{16}.*Seccomp:.2'
    expect_eq "$(cd "/proc/$pid/root" && echo var/lib/kubelet/* etc/k* run/c*d)" \
        'var/lib/kubelet/device-plugins var/lib/kubelet/pod-resources etc/k* run/c*d'
}

case_the_kubelet_keeps_the_pools_from_other_pods() {
    prints '3200Mi 3250' query $NODE '.status | .allocatable["hugepages-2Mi"] + " " +
        ([.capacity, .allocatable | .memory | rtrimstr("Ki") | tonumber] | (.[0] - .[1]) / 1024 | tostring)'
}

case_a_restricted_pod_is_served_limited_named_and_refunded() {
    expect_failure 'violates PodSecurity.*hostPath' add_pod team/old "$(container main 0)" '' \
        '.spec.volumes += [{name: "socket", hostPath: {path: "/run/pinmem"}}]'
    add_pod team/train "$(container main 1)" '' '.spec.containers[0].resources.limits.memory = "64Mi"'
    attach team/train
    ask team/train "acquire 96M"
    expect_match "$REPLY" backing=hugetlb
    ask team/train fill verify "acquire 4M,name=kept,persist" publish release
    refused team/train "acquire 926M" "EDQUOT.* 100 MiB of 1 GiB.*pinmem.org/memory-gib"
    # Of the 3200 MiB, the pod's GiB is not the host's to take.
    expect_failure ENOSPC client acquire 2178M

    expect_match "$(pinmemctl list clients)" ' 1000 .* pod team/train/main'
    expect_match "$(pinmemctl list)" 'kept \(persistent\) +pod team/train/main'
    expect_match "$(pinmemctl metrics)" \
        'account_used_bytes\{[^}]*namespace="team",pod="train",container="main"\} 104857600'

    delete_pods
    await property_is ReadyBytes $((3200 * M))
}

case_a_pod_that_does_not_fit_waits_for_another_to_go() {
    add_pod team/first "$(container main 2)"
    attach team/first
    ask team/first "acquire 8M,name=kept,persist" publish
    expect_eq "$(jq -c '.Data.PodDeviceEntries[].DeviceIDs | map_values(sort)' $CHECKPOINT)" \
        '{"0":["node0-0","node0-1"]}'
    add_pod team/second "$(container main 2)"
    await_pod team/second '.status | [.phase, (.conditions[0].message |
        test("Insufficient pinmem.org/memory-gib"))] | join(" ")' "Pending true"

    delete_pod team/first
    attach team/second
    refused team/second "open kept" ENOENT
    await prints team/second/main=2 tenants
    delete_pods
}

case_root_pods_see_neither_each_others_names_nor_the_hosts() {
    head -c 4M /dev/urandom >model
    pinmemctl load model --mode 644
    add_pod default/one "$(container main 1)"
    add_pod default/two "$(container main 1)"
    attach default/one
    attach default/two
    ask default/one "acquire 4M,name=secret,persist" fill publish
    refused default/two "open secret" ENOENT
    refused default/two "open secret,owner=0" ENOENT
    refused default/two "remove secret" ENOENT
    refused default/two "open model,owner=0" ENOENT
    ask default/two "acquire 2M,name=secret" publish
    ask default/one "open secret" verify
    expect_eq "$(pinmemctl list clients --json | jq -c 'map(select(.pod).uid)')" '[0,0]'
    pinmemctl rm model
    delete_pods
}

case_pods_share_the_hosts_model_where_that_is_allowed() {
    local pod
    restart_plugin_with --host-names
    head -c 8M /dev/urandom >model
    pinmemctl load model --mode 644
    client acquire 2M,name=private,persist publish
    for pod in one two; do add_pod team/$pod "$(container main 1)"; done
    for pod in one two; do
        attach team/$pod
        ask team/$pod "open model,owner=0"
        expect_match "$REPLY" "size=$((8 * M))"
        refused team/$pod "open private,owner=0" 'E(ACCES|NOENT)'
    done
    expect_eq "$(pinmemctl list --json | jq '.[] | select(.name == "model").holders')" 2
    property_is LeasedBytes $((10 * M))
    pinmemctl rm model private
    delete_pods
}

case_an_unchanged_image_is_served_by_the_preload_library() {
    restart_plugin_with --preload
    export IMAGE=unchanged
    # shellcheck disable=SC2016  # for the container's shell
    local script='echo $LD_PRELOAD; PINMEM_REPORT=1 pinner a4096'
    add_pod team/plain "$(container main 1 "$script a1048576")" \
        "$(MORE='"env": [{"name": "LD_PRELOAD", "value": ""}]' container own 1 "$script")" \
        '.spec.restartPolicy = "Never"'
    await_pod team/plain .status.phase Succeeded

    # The plugin's value replaces the image's, and the pod's replaces the plugin's.
    expect_match "$(pod_log team/plain main)" '^/run/pinmem-preload/libpinmem-preload.so'$'\n'
    expect_match "$(pod_log team/plain main)" '0 2 '
    expect_match "$(pod_log team/plain main)" '4 MiB in 1 call from the pool'
    expect_eq "$(pod_log team/plain own)" $'\n0 '
    # A pod that has finished need not be deleted.
    await property_is Tenants 0
    delete_pods
}

case_a_larger_init_container_has_the_whole_guarantee_while_it_runs() {
    pinmemctl guarantee set user root 1152M
    await_offer 2
    add_pod team/train "$(container main 1)" \
        "$(container wide 2 'pinmem-probe acquire 1026M,name=left,persist publish')"
    attach team/train
    ask team/train "acquire 8M"
    await property_is LeasedBytes $((8 * M))
    expect_eq "$(tenants)" "team/train/main=1 team/train/wide=1"
    pinmemctl guarantee unset user root
    delete_pods
}

case_the_topology_manager_refuses_a_pod_that_spans_nodes() {
    add_pod team/wide "$(container main 3)"
    await_pod team/wide .status.reason TopologyAffinityError
    delete_pods
}

case_the_offer_follows_resizes_and_the_daemons_health() {
    add_pod team/train "$(container main 1)"
    attach team/train
    ask team/train "acquire 8M" fill
    pinmemctl pool resize 2M-node0 1088M
    await_offer 2
    expect_failure 'guarantees would add up' pinmemctl pool resize 2M-node0 0

    # Only what the pod has stays allocatable.
    systemctl stop pinmemd.service pinmemd.socket
    await_offer 1
    ask team/train verify
    systemctl start pinmemd.service
    await_offer 2
    pinmemctl pool reset
    await_offer 3
    ask team/train "acquire 4M" fill verify
    delete_pods
}

# Its init container leaves a name for the main one.
add_trainer() {
    add_pod team/train "$(container main 1)" \
        "$(container load 1 'pinmem-probe acquire 8M,name=model,persist fill publish')"
    attach team/train
    ask team/train "open model" verify
}

checkpoint_is_newer() { [[ $CHECKPOINT -nt $1 ]]; }

# A kubelet that starts fails a pod with a container that has devices and does not run, unless the
# plugin has registered by then. Under emulation that is a matter of luck, so its pods are held back.
hold_the_api_server() {
    systemctl kill --signal=STOP kube-apiserver.service
    trap 'release_the_api_server; describe_cluster' EXIT
}
release_the_api_server() {
    systemctl kill --signal=CONT kube-apiserver.service
    trap describe_failure EXIT
}

case_restarts_harm_no_pod() {
    local both="team/fetch/load=1 team/train/main=1" round
    # The kubelet's list of pods never shows this one's devices.
    add_pod team/fetch "$(container main 0 'sleep infinity')" "$(container load 1)"
    attach team/fetch
    ask team/fetch "acquire 4M" fill

    echo "the kubelet"
    registers_after systemctl restart kubelet.service
    # It takes pods in the order of their age, so the first has been admitted again before this one.
    add_trainer
    await prints "$both" tenants
    all_is_well() {
        ask team/train "acquire 2M" fill verify release
        ask team/fetch "acquire 2M" fill verify release
        expect_eq "$(tenants)" "$both"
    }

    echo "a container"
    kill -KILL "$(pinmemctl list clients --json | jq '.[] | select(.pod == "team/train/main").pid')"
    await_pod team/train '.status.containerStatuses[0] | [.restartCount, .ready] | tojson' '[1,true]'
    ask team/train "open model" verify

    echo "the daemon, with no plugin to name the pods again"
    systemctl stop $PLUGIN
    crash_service
    await prints "$both" tenants
    all_is_well
    echo "the plugin"
    registers_after systemctl start $PLUGIN
    registers_after systemctl kill --signal=KILL $PLUGIN
    all_is_well

    echo "the kubelet, which lists no pods while the API server does not answer"
    hold_the_api_server
    registers_after systemctl restart kubelet.service
    for round in 1 2 3 4; do
        touch "round$round"
        await checkpoint_is_newer "round$round"
    done
    all_is_well
    release_the_api_server
    add_pod team/late "$(container main 1 'sleep infinity')"
    await_pod team/late .status.phase Running
    prints '["Running",1]' query "$(pod_path team/train)" \
        '.status | [.phase, .containerStatuses[0].restartCount] | tojson'

    echo "a pod that goes while the plugin is away"
    systemctl stop $PLUGIN
    delete_pod team/late
    await prints 2 query /api/v1/pods '.items | length'
    systemctl start $PLUGIN
    await prints "$both" tenants
    all_is_well
    delete_pods
}

# The guest's kernel and control plane go on. All of the node's processes end, what they had in /run
# goes, and systemd starts their units together, as at boot.
case_a_pod_comes_back_after_a_reboot() {
    local tenant
    add_trainer
    tenant=$(pinmemctl tenant list --json | jq -r '.[].name')
    add_pod team/gone "$(container main 1 'sleep infinity')"
    await_pod team/gone .status.phase Running

    cut_the_power
    systemctl stop $PLUGIN pinmemd.service pinmemd.socket
    rm -r /run/pinmem /run/pinmem.state
    api "$(pod_path team/gone)?gracePeriodSeconds=0" --request DELETE >/dev/null
    systemd-tmpfiles --create pinmem.conf
    hold_the_api_server
    registers_after systemctl start node.target
    release_the_api_server

    ask team/train "open model" verify
    refused team/train "acquire 1018M" "EDQUOT.*$tenant"
    await prints team/train/main=1 tenants
    delete_pods
}
