# shellcheck shell=bash
# The guest's driver: installs pinmem, runs the cases that it is given, and records the results.
#
# Each case, and each file's file_setup and file_teardown, is a process in a cgroup of its own, so
# that whatever it leaves running can be killed.
set -uo pipefail

[[ -f /host/tree.tar ]] || { echo "this is for the guest alone; use ./run system-test" && exit 2; }

# The shared directory is slow, so work from copies.
mkdir /opt/tests
cp -r /host/guest /host/cases /opt/tests
install -m 755 /host/bin/* /usr/local/bin
# shellcheck source=tests/system/guest/lib.sh
source /opt/tests/guest/lib.sh
# They would take most of each daemon-reload, and generate nothing here.
rm /lib/systemd/system-generators/*
ln -s /dev/null /run/systemd/system/modprobe@nvidia_uvm.service
install_tree

if [[ $1 == --exec ]]; then
    (eval "$2")
    echo $? >/host/status
    exit
fi

readonly cgroup=/sys/fs/cgroup/test-case log=/tmp/case.log
mkdir "$cgroup"

# Linux 5.10 has no cgroup.kill.
kill_leftovers() {
    local pids
    while mapfile -t pids <"$cgroup/cgroup.procs" && ((${#pids[@]})); do
        kill -KILL "${pids[@]}" 2>/dev/null
        sleep 0.1
    done
}

# run_step FILE FUNCTION...: the status is theirs, and the output goes to the log.
run_step() {
    local file=/opt/tests/cases/$1.sh limit status=0
    shift
    limit=$(sed -n 's/^CASE_TIMEOUT=\([0-9]*\).*/\1/p' "$file")
    # shellcheck disable=SC2016  # for the inner shell
    timeout --kill-after=5 "${limit:=300}" bash -c '
        echo $$ >"$1/cgroup.procs"
        source /opt/tests/guest/lib.sh
        begin_case
        source "$2"
        for step in "${@:3}"; do "$step"; done' - "$cgroup" "$file" "$@" \
        >"$log" 2>&1 </dev/null || status=$?
    ((status != 124)) || echo "timed out after $limit s" >>"$log"
    kill_leftovers
    return $status
}

show_failure() {
    {
        tail -n 60 "$log"
        echo "--- journal"
        journalctl --quiet --no-hostname --since "@$1" --lines 50 --output short-monotonic
    } | sed 's/^/    /'
}

# report NAME STATUS START
report() {
    local result=fail reason=
    case $2 in
    0) result=pass ;;
    "$SKIPPED") result=skip reason=": $(tail -n 1 "$log")" ;;
    esac
    echo "$result $1$reason" >>/host/results
    echo "$result $1$reason ($((EPOCHSECONDS - $3)) s)"
    [[ $result != fail ]] || show_failure "$3"
}

has_step() { grep -q "^$2()" "/opt/tests/cases/$1.sh"; }

# shellcheck source=/dev/null
echo "the guest is up after $(cut -d . -f 1 /proc/uptime) s:" \
    "$(source /etc/os-release && echo "$PRETTY_NAME"), Linux $(uname -r), $(systemctl --version | head -n 1)"
for file in $(printf '%s\n' "${@%%.*}" | uniq); do
    start=$EPOCHSECONDS file_status=0
    if has_step "$file" file_setup; then run_step "$file" file_setup || file_status=$?; fi
    for name; do
        [[ $name == "$file".* ]] || continue
        status=$file_status
        ((status)) || run_step "$file" setup "case_${name#*.}" || status=$?
        report "$name" "$status" "$start"
        start=$EPOCHSECONDS
    done
    if has_step "$file" file_teardown && ! run_step "$file" file_teardown; then
        echo "the teardown of $file failed"
        show_failure "$start"
    fi
done
echo 0 >/host/status
