# shellcheck shell=bash
# A cluster of one node, and its pods: etcd, an API server, a scheduler, containerd and a kubelet.
# Nothing here needs a controller, and curl starts much sooner than kubectl.

readonly NODE=/api/v1/nodes/guest
# Go's spinning threads and its collector are dear under emulation.
readonly THRIFTY_GO='Environment=GOMAXPROCS=1 GOGC=400'

# run_unit PROGRAM ARGUMENT...
run_unit() {
    systemd-run --quiet --unit="$1" --property="$THRIFTY_GO" --property=Restart=on-failure "$@"
}

# import_image NAME ENVIRONMENT PROGRAM...: of the guest's own programs and what they link.
import_image() {
    local root=$1.root file
    mkdir -p "$root"/{bin,lib}
    for file in sh sleep mkfifo "${@:3}"; do
        file=$(type -P "$file")
        cp "$file" "$root/bin"
        LD_LIBRARY_PATH=/usr/local/bin ldd "$file" | awk '$2 == "=>" { print $3 }' |
            xargs cp -n -t "$root/lib"
    done
    cp --parents /lib64/ld-linux-x86-64.so.2 "$root"
    tar -C "$root" --mode=go+rX -cf layer.tar .
    file=$(sha256sum <layer.tar)
    echo '{"architecture": "amd64", "os": "linux",
           "config": {"Env": ["PATH=/bin", "'"$2"'"], "Cmd": ["sleep", "infinity"]},
           "rootfs": {"type": "layers", "diff_ids": ["sha256:'"${file%% *}"'"]}}' >config.json
    echo '[{"Config": "config.json", "RepoTags": ["localhost/'"$1"':1"], "Layers": ["layer.tar"]}]' \
        >manifest.json
    tar -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import -
}

start_runtime() {
    mkdir -p /etc/cni/net.d
    rm -f /etc/cni/net.d/*
    cat >/etc/cni/net.d/pods.conflist <<'END'
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "bridge", "ipam": {"type": "host-local", "subnet": "192.0.2.128/25"}}]}
END
    # There is no registry, so one of our own images is each pod's sandbox.
    cat >/etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/client:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
END
    systemctl restart containerd.service
}

# Returns before it is up.
start_control_plane() {
    local etc=/etc/kubernetes
    # Neither the API server nor the kubelet takes a loopback address for the node's.
    ip link add node type dummy
    ip address add 192.0.2.1/25 dev node
    ip link set node up
    install -t /usr/local/bin /host/kubernetes/bin/*
    cp -r /host/kubernetes/etc $etc
    echo secret,admin,0,system:masters >$etc/tokens
    cat >$etc/kubeconfig <<END
apiVersion: v1
kind: Config
clusters:
  - {name: here, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $etc/cert}}
users: [{name: admin, user: {token: secret}}]
contexts: [{name: admin, context: {cluster: here, user: admin}}]
current-context: admin
END
    run_unit etcd --data-dir=/run/etcd --heartbeat-interval=1000 --election-timeout=5000
    # The two admission plugins would leave work for controllers. The last two lines spare it most
    # of what it does while idle.
    run_unit kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
        --advertise-address=192.0.2.1 --service-cluster-ip-range=198.51.100.0/24 \
        --tls-cert-file=$etc/cert --tls-private-key-file=$etc/key --token-auth-file=$etc/tokens \
        --service-account-issuer=https://localhost --service-account-key-file=$etc/cert \
        --service-account-signing-key-file=$etc/key --enable-priority-and-fairness=false \
        --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
        --watch-cache=false --endpoint-reconciler-type=none --etcd-compaction-interval=0 \
        --etcd-count-metric-poll-period=0 --etcd-db-metric-poll-interval=0
}

join_cluster() {
    local etc=/etc/kubernetes
    cat >$etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
topologyManagerPolicy: single-numa-node
enableServer: false
tlsCertFile: $etc/cert
tlsPrivateKeyFile: $etc/key
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
runtimeRequestTimeout: 10m
END
    cat >/run/systemd/system/kubelet.service <<END
[Unit]
After=containerd.service
[Service]
$THRIFTY_GO
ExecStart=/usr/local/bin/kubelet --config=$etc/kubelet.yaml --kubeconfig=$etc/kubeconfig --node-ip=192.0.2.1
END
    printf '%s\n' '[Unit]' 'Wants=kubelet.service containerd.service pinmem-device-plugin.service' \
        >/run/systemd/system/node.target
    systemctl daemon-reload
    await api /readyz
    run_unit kube-scheduler --kubeconfig=$etc/kubeconfig --leader-elect=false --secure-port=0
    systemctl start kubelet.service
    create /api/v1/namespaces '{"metadata": {"name": "team",
        "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}'
    await_field $NODE '.status.conditions[] | select(.type == "Ready").status' True
}

# Ends the kubelet, the runtime and every container at once, and leaves nothing of theirs in /run.
cut_the_power() {
    systemctl kill --signal=KILL kubelet.service
    systemctl stop kubelet.service containerd.service
    local cgroup
    for cgroup in /sys/fs/cgroup/{system.slice/containerd.service,kubepods.slice}; do
        [[ ! -d $cgroup ]] || echo 1 >"$cgroup/cgroup.kill"
    done
    systemctl stop kubepods.slice
    awk '$2 ~ "^/run/(containerd|netns)/" { print $2 }' /proc/mounts | xargs -r umount --lazy
    rm -rf /run/containerd /run/netns/*
}

# wait_for, but leaving the cluster some of the CPU.
await() { wait_for at_leisure "$@"; }
at_leisure() { "$@" || { sleep 1.5 && false; }; }

api() {
    curl --silent --show-error --fail-with-body --max-time 60 --cacert /etc/kubernetes/cert \
        --oauth2-bearer secret "https://127.0.0.1:6443$1" "${@:2}"
}
query() { api "$1" | jq -r "$2"; }
create() {
    local reply
    reply=$(api "$1" --json "$2") || { echo "$reply" && false; }
}

# await_field PATH JQ_FILTER WANTED: by a watch, since each curl and jq costs a second.
await_field() { await prints "$3" watch_field "$@"; }
watch_field() {
    # Without the array, jq 1.6's `try` would keep `first` from stopping.
    jq -nr --arg want "$3" "first(inputs.object | [try ($2)][] | tostring | select(. == \$want))" < <(
        exec 2>/dev/null
        api "${1%/*}?watch=true&fieldSelector=metadata.name=${1##*/}" --no-buffer
    )
}

# Pods are named NAMESPACE/NAME here.
pod_path() { echo "/api/v1/namespaces/${1%/*}/pods/${1#*/}"; }
await_pod() { await_field "$(pod_path "$1")" "${@:2}"; }
delete_pod() { api "$(pod_path "$1")" --request DELETE >/dev/null; }

# container NAME GIB [SCRIPT]: its JSON. Without a script it runs the tests' client, for `attach`.
# $IMAGE names another image, and $MORE has further members.
container() {
    local limits=
    (($2 == 0)) || limits='"pinmem.org/memory-gib": '$2
    echo '{"name": "'"$1"'", "image": "localhost/'"${IMAGE:-client}"':1", "imagePullPolicy": "Never",
           "command": ["sh", "-c",
               "'"${3:-cd /talk; [ -p in ] || mkfifo out in; exec pinmem-probe <>in 1<>out}"'"],
           "resources": {"limits": {'"$limits"'}}, '"${MORE:+$MORE,}"'
           "volumeMounts": [{"name": "talk", "mountPath": "/talk"}]}'
}

# add_pod POD CONTAINERS [INIT_CONTAINERS [JQ_FILTER]]. In "team" it is as restricted as it must be.
add_pod() {
    create "/api/v1/namespaces/${1%/*}/pods" "$(jq -n --arg pod "$1" '
        {metadata: {name: ($pod | split("/")[1])},
         spec: {containers: ['"$2"'], initContainers: ['"${3:-}"'], dnsPolicy: "Default",
                volumes: [{name: "talk", emptyDir: {}}], terminationGracePeriodSeconds: 1}}
        | if $pod | startswith("team/") then
              (.spec.containers[], .spec.initContainers[]).securityContext = {
                  runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false,
                  capabilities: {drop: ["ALL"]}, seccompProfile: {type: "RuntimeDefault"}}
          else . end | '"${4:-.}")"
}

# attach POD: once its client runs, `ask POD` reaches that, and those that replace it.
attach() {
    local uid talk input output
    uid=$(query "$(pod_path "$1")" .metadata.uid)
    talk=/var/lib/kubelet/pods/$uid/volumes/kubernetes.io~empty-dir/talk
    await test -p "$talk/in"
    exec {input}<>"$talk/in" {output}<>"$talk/out"
    # shellcheck disable=SC2034  # for lib.sh
    CLIENT_IN[$1]=$input CLIENT_OUT[$1]=$output
}

# pod_log POD CONTAINER
pod_log() { cut -d ' ' -f 4- /var/log/pods/"${1/\//_}"_*/"$2"/*.log; }

describe_cluster() {
    echo "--- the plugin's journal, the tenants, the pods and the warnings"
    journalctl --quiet --unit pinmem-device-plugin --lines 12 --output cat
    pinmemctl tenant list
    query /api/v1/pods '.items[] | [.metadata.name, (.status | .phase, .message,
        (.initContainerStatuses[]?, .containerStatuses[]?).state)] | tojson'
    query /api/v1/events '.items | map(select(.type == "Warning"))[-6:][] | .message'
}
