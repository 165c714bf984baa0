# shellcheck shell=bash
# The installed units and bus policy. These cases leave the configuration as they found it, so
# they share a service.

setup() { systemctl --quiet is-active pinmemd.service || start_service; }
file_setup() { fresh_service; }

needs_systemd_250() {
    (($(systemctl --version | awk '{ print $2; exit }') >= 250)) || skip "needs systemd-analyze 250"
}

# systemd ignores a setting that it does not know. Only this one is newer than 247.
case_systemd_knows_the_settings() {
    expect_eq "$(journalctl --quiet --boot --output=cat _PID=1 | grep 'pinmem.*ignoring' |
        grep -v PrivateIPC)" ""
}

case_the_units_are_valid() {
    needs_systemd_250
    expect_eq "$(systemd-analyze verify --man=no --recursive-errors=no pinmemd.service 2>&1)" ""
}

case_exposure_is_at_most_1_5() {
    needs_systemd_250
    systemd-analyze security --no-pager --threshold=15 pinmemd.service
}

case_the_daemon_has_no_privileges() {
    local status
    status=$(<"/proc/$(unit_property MainPID)/status")
    expect_match "$status" "Uid:.$(id -u pinmem)"
    expect_match "$status" 'CapBnd:.0{16}'
    expect_match "$status" 'Seccomp:.2'
}

# There is no driver here, so this checks the rule, and that a device node would be visible.
case_nvidia_devices_are_allowed() {
    expect_match "$(unit_property DeviceAllow)" 'char-nvidia\* rw'
    expect_eq "$(unit_property PrivateDevices)" no
    mknod -m 666 /dev/nvidiactl c 195 255
    test -c "/proc/$(unit_property MainPID)/root/dev/nvidiactl"
    rm /dev/nvidiactl
}

# The stand-in for NVIDIA's program makes its files as that does, which only root can.
case_nvidia_devices_are_made_before_the_daemon_starts() {
    trap 'rm -f /usr/bin/nvidia-modprobe /dev/nvidia*; umount /proc/driver' EXIT
    mount -t tmpfs none /proc/driver
    mkdir -p /proc/driver/nvidia/gpus/0000:17:00.0
    printf 'Model: \t\t H100\nDevice Minor: \t 3\n' >/proc/driver/nvidia/gpus/0000:17:00.0/information
    install /dev/stdin /usr/bin/nvidia-modprobe <<'END'
#!/bin/sh
case $* in
"-u -c 0") mknod -m 666 /dev/nvidia-uvm c 235 0 ;;
"-c 255") mknod -m 666 /dev/nvidiactl c 195 255 ;;
*) mknod -m 666 "/dev/nvidia$2" c 195 "$2" ;;
esac
END
    systemctl restart pinmemd.service
    cd "/proc/$(unit_property MainPID)/root/dev" || exit
    expect_eq "$(echo nvidia*)" "nvidia-uvm nvidia3 nvidiactl"
}

# There is no driver here, and only a helper that has run can say so.
case_the_sandbox_allows_the_cuda_helper() {
    expect_match "$(pinmemctl status)" 'CUDA +unavailable: .*libcuda'
}

case_the_sandbox_allows_hugepages_and_io_uring() {
    expect_eq "$(property EventLoop)" io_uring
    expect_match "$("${AS_NOBODY[@]}" pinmem-probe acquire 8M zeroed fill verify)" backing=hugetlb
}

case_anybody_may_look_but_only_root_may_change() {
    local call
    expect_eq "$("${AS_NOBODY[@]}" busctl get-property "${BUS[@]}" CapacityBytes)" "t $((128 * M))"
    for call in ListPools ListQuotas ListClients ListSlices; do
        "${AS_NOBODY[@]}" busctl call "${BUS[@]}" $call
    done
    for call in "SetQuota sst user nobody 1" "UnsetQuota ss user nobody" \
        "SetPoolSize st 2M 0" "Revoke ss user root" Reload; do
        # shellcheck disable=SC2086  # a method, its signature and its arguments
        expect_failure 'Access denied|Rejected' "${AS_NOBODY[@]}" busctl call "${BUS[@]}" $call
    done
    manager_call SetQuota sst user nobody 1
    expect_failure EDQUOT "${AS_NOBODY[@]}" pinmem-probe acquire 2M
    manager_call UnsetQuota ss user nobody
}

case_other_users_cannot_own_the_bus_name() {
    expect_failure 'Access denied|not allowed' "${AS_NOBODY[@]}" busctl call org.freedesktop.DBus \
        /org/freedesktop/DBus org.freedesktop.DBus RequestName su "${BUS[0]}" 0
}

case_reload_applies_a_good_file_and_reports_a_bad_one() {
    local pid
    pid=$(unit_property MainPID)
    printf '[quota.user]\nnobody = "4M"\n' >/etc/pinmem/pinmem.d/test.toml
    systemctl reload pinmemd.service
    expect_failure EDQUOT "${AS_NOBODY[@]}" pinmem-probe acquire 6M

    printf '[quota.user]\nnobody = "1,5G"\n' >/etc/pinmem/pinmem.d/test.toml
    expect_failure failed systemctl reload pinmemd.service
    wait_for journal_has 'test.toml:2'
    expect_failure EDQUOT "${AS_NOBODY[@]}" pinmem-probe acquire 6M

    rm /etc/pinmem/pinmem.d/test.toml
    systemctl reload pinmemd.service
    "${AS_NOBODY[@]}" pinmem-probe acquire 6M
    expect_eq "$(unit_property MainPID)" "$pid"
}

case_the_first_client_starts_the_service() {
    reset_service
    systemctl start pinmemd.socket
    expect_eq "$(unit_property ActiveState)" inactive
    "${AS_NOBODY[@]}" pinmem-probe acquire 8M zeroed
    wait_for prints active unit_property ActiveState
}

case_ready_means_that_a_request_succeeds() {
    reset_service
    systemctl start pinmemd.service
    expect_match "$(client acquire 128M zeroed)" "size=$((128 * M)) backing=hugetlb"
}
