# shellcheck shell=bash
# What an old kernel lacks, and what an administrator switches off. Run it with each --release.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1

setup() { :; }

linux_is_at_least() { printf '%s\n' "$1" "$(uname -r)" | sort --version-sort --check=quiet; }

# set_sysctl NAME VALUE: until the case ends.
set_sysctl() {
    local old
    old=$(sysctl --values "$1" 2>/dev/null) || skip "Linux $(uname -r) has no $1"
    # shellcheck disable=SC2064  # the values of now
    trap "sysctl --write $1=$old" EXIT
    sysctl --write "$1=$2"
}

case_doctor_names_what_this_version_lacks() {
    local feature lacking=()
    for feature in MADV_POPULATE_WRITE=5.14 MADV_COLLAPSE=6.1 SO_PEERPIDFD=6.5; do
        linux_is_at_least "${feature#*=}" || lacking+=("${feature%=*}")
    done
    fresh_service
    pinmemctl doctor | tee findings
    expect_eq "$(sed -n 's/^ok *kernel .* lacks \([^ :]*\).*/\1/p' findings | xargs)" "${lacking[*]}"
    grep '^ok *cgroups' findings
    # With cgroup v1, that directory is a tmpfs.
    expect_match "$(unshare --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup && pinmemctl doctor')" \
        'warning +cgroups .*systemd.unified_cgroup_hierarchy=1'
}

case_without_hugetlb_pages_the_next_best_backing_serves() {
    local backing=thp
    linux_is_at_least 6.1 || backing=shmem
    fresh_service $'[[pool]]\nsize = "16M"' ExecStartPre=
    expect_match "$(client acquire 16M zeroed fill verify)" backing=$backing
    wait_for property_is ReadyBytes $((16 * M))
    client acquire 16M zeroed
    [[ $backing == thp ]] || journal_has 'no thp: MADV_COLLAPSE .* needs Linux 6.1'
}

case_with_io_uring_disabled_the_daemon_runs_on_epoll_and_says_so() {
    set_sysctl kernel.io_uring_disabled 2
    fresh_service
    property_is EventLoop epoll
    journal_has 'io_uring is not available'
    expect_match "$(pinmemctl doctor)" 'warning +io_uring .*kernel.io_uring_disabled'
    client acquire 8M zeroed fill verify
}

case_memfds_need_not_be_executable() {
    set_sysctl vm.memfd_noexec 2
    fresh_service
    expect_match "$(client acquire 8M zeroed fill verify)" backing=hugetlb
}

# Many clusters hide other users' processes. The unit's sandbox has a /proc of its own.
case_cgroup_quotas_hold_where_proc_hides_processes() {
    mount -o remount,hidepid=invisible /proc
    trap 'mount -o remount,hidepid=off /proc' EXIT
    expect_failure '' "${AS_NOBODY[@]}" test -e /proc/1
    fresh_service "$DEFAULT_CONFIG"$'[quota.cgroup]\n"/test-case" = "4M"'
    expect_failure 'EDQUOT.*/test-case' client acquire 6M
}

case_a_daemon_that_cannot_see_its_clients_says_so() {
    fresh_service "$DEFAULT_CONFIG" ProtectProc=invisible
    client acquire 2M
    wait_for journal_has 'cannot open /proc.*cgroup quotas'
}
