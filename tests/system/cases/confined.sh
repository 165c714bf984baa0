# shellcheck shell=bash
# Clients in cgroups and namespaces, and a daemon that may not use io_uring.

file_setup() {
    fresh_service "$DEFAULT_CONFIG"'
[quota.user]
nobody = "10M"

[quota.cgroup]
"/team.slice" = "16M"
"/jobs.slice/job-*.scope" = "8M"'
}

setup() { wait_for property_is LeasedBytes 0; }

# in_scope SLICE UNIT COMMAND...: a client there ends when its input does, with the case.
in_scope() { exec systemd-run --quiet --scope --collect --slice="$1" --unit="$2" "${@:3}"; }

case_a_cgroup_quota_covers_its_subtree() {
    start_client first in_scope team-one first
    start_client second in_scope team-two second
    ask first "acquire 10M"
    ask second "acquire 6M"
    refused second "acquire 2M" 'EDQUOT .*/team.slice'
    client acquire 32M
    kill_client first
    wait_for property_is LeasedBytes $((6 * M))
    ask second "acquire 10M"
}

case_a_cgroup_quota_can_be_set_before_the_cgroup_exists() {
    test ! -e /sys/fs/cgroup/later.slice
    manager_call SetQuota sst cgroup /later.slice/task.scope $((4 * M))
    start_client task in_scope later task
    ask task "acquire 4M"
    refused task "acquire 2M" 'EDQUOT .*/later.slice/task.scope'
    manager_call UnsetQuota ss cgroup /later.slice/task.scope
    ask task "acquire 2M"
}

case_a_pattern_makes_one_account_for_each_match() {
    start_client one in_scope jobs job-1
    start_client two in_scope jobs job-2
    start_client other in_scope jobs other
    ask one "acquire 8M"
    ask two "acquire 8M"
    ask other "acquire 32M"
    refused one "acquire 2M" 'EDQUOT .*job-1'

    wait_for settled
    crash_service
    refused two "acquire 2M" 'EDQUOT .*job-2'
}

case_a_client_needs_no_hugetlb_limit_of_its_own() {
    local cgroup=/sys/fs/cgroup/no-hugepages spare=/sys/kernel/mm/hugepages/hugepages-2048kB
    echo +hugetlb >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p $cgroup
    echo 0 >$cgroup/hugetlb.2MB.max
    echo 0 >$cgroup/hugetlb.2MB.rsvd.max
    start_client limited prlimit --memlock=0
    echo "${CLIENT_PID[limited]}" >$cgroup/cgroup.procs

    # The limit works: the kernel has a page to give, but not to this client.
    echo 1 >$spare/nr_overcommit_hugepages
    client hugepage
    refused limited hugepage ENOMEM
    echo 0 >$spare/nr_overcommit_hugepages

    ask limited "acquire 64M"
    expect_match "$REPLY" backing=hugetlb
    ask limited zeroed fill verify
}

case_root_of_its_own_namespaces_is_charged_as_who_it_is() {
    start_client inside "${AS_NOBODY[@]}" \
        unshare --user --map-root-user --pid --mount --mount-proc --fork --kill-child
    ask inside "acquire 8M" zeroed fill
    refused inside "acquire 4M" 'EDQUOT .*nobody'

    wait_for settled
    systemctl restart pinmemd.service
    ask inside verify stats
    expect_eq "$REPLY" "ok process=$((8 * M)) user=$((8 * M))"
    kill_client inside
    wait_for property_is LeasedBytes 0
}

case_without_io_uring_the_daemon_runs_on_epoll_and_says_so() {
    start_client holder
    ask holder "acquire 8M" fill
    wait_for settled
    override_service SystemCallFilter=~io_uring_setup
    systemctl restart pinmemd.service
    wait_for property_is EventLoop epoll
    wait_for journal_has 'io_uring.*epoll|epoll.*io_uring'
    ask holder verify "acquire 8M" zeroed
    kill_client holder
    wait_for property_is LeasedBytes 0
}
