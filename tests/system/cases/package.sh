# shellcheck shell=bash
# The Debian packages, from install to purge.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=guest-packages

# To be quick, the build is unoptimised and borrows the tests' precompiled header, and the next
# version is the same files under a higher number.
host_prepare() {
    local debs=$STAGE/debs tree=$STAGE/unpacked header=$BUILD/pch/standard.hpp deb libdir
    [[ ! -e $header ]] || export DEB_CXXFLAGS_APPEND="-fPIC -pthread -include $header"
    DEB_BUILD_OPTIONS='noopt noautodbgsym' DEB_CFLAGS_STRIP=-g DEB_CXXFLAGS_STRIP=-g \
        DPKG_DEB_COMPRESSOR_TYPE=gzip "$ROOT/scripts/package" deb "$debs"

    dpkg-deb --raw-extract "$debs"/pinmemd_*.deb "$tree"
    sed -i 's/^Version: .*/&+next/' "$tree/DEBIAN/control"
    quietly dpkg-deb --root-owner-group -Znone --build "$tree" "$STAGE/next.deb"
    rm -r "$tree"

    # The guest has no compiler.
    for deb in "$debs"/libpinmem*.deb; do dpkg-deb --extract "$deb" "$tree"; done
    libdir=$(echo "$tree"/usr/lib/*/)
    # shellcheck disable=SC2046  # flags
    cc -o "$STAGE/consumer" "$ROOT/tests/deploy/consumers/main.c" \
        $(PKG_CONFIG_SYSROOT_DIR=$tree PKG_CONFIG_LIBDIR=$libdir/pkgconfig \
            pkg-config --cflags --libs pinmem)
    rm -r "$tree"
}

# shellcheck source=tests/system/guest/upgrades.sh
setup() { source /opt/tests/guest/upgrades.sh; }

file_setup() {
    uninstall_tree
    # The package must make its own user, and get the bus to know it.
    userdel pinmem
    systemctl reload dbus
}

file_teardown() {
    dpkg --purge pinmem-device-plugin pinmemd libpinmem-dev libpinmem0
    install_tree
}

expect_install() {
    dpkg --install /host/debs/*.deb
    systemctl is-active pinmemd.service
    expect_eq "$(systemctl is-enabled pinmemd.service pinmemd.socket pinmem-metrics.timer | xargs)" \
        "enabled enabled disabled"
    wait_for settled
    expect_eq "$(/host/consumer)" "4194304 bytes"
    expect_match "$(pinmemd --version)" "$(dpkg-query --show --showformat='${Version}' pinmemd)"
    ls /usr/share/man/man{8/pinmemd.8,1/pinmemctl.1,5/pinmem.toml.5}.gz /usr/share/man/man3/*pinmem*
    test -x /usr/libexec/pinmem/slurm-prolog
}

# There is no kubelet, which it waits for.
expect_the_device_plugin_to_run_and_to_go_alone() {
    systemctl is-enabled pinmem-device-plugin.service
    wait_for test -S /var/lib/kubelet/device-plugins/.pinmem/socket
    ls /usr/share/man/man8/pinmem-device-plugin.8.gz
    [[ $(dpkg-query --show --showformat='${Depends}' pinmemd) != *grpc* ]] || fail "pinmemd needs gRPC"
    dpkg --purge pinmem-device-plugin
    expect_eq "$(find /var/lib/{kubelet,pinmem*} -name '*pinmem*' 2>/dev/null)" ""
    systemctl is-active pinmemd.service
}

case_install_upgrade_and_purge() {
    local before
    before=$(hugepages)
    expect_install
    expect_the_device_plugin_to_run_and_to_go_alone
    [[ $(hugepages) != "$before" ]] || fail "the service took no hugepages"
    expect_upgrade_to_lose_nothing dpkg --install /host/next.deb
    expect_bad_configuration_to_keep_the_old_daemon dpkg --install /host/next.deb

    systemctl start pinmem-metrics.timer
    dpkg --purge pinmemd
    ask writer verify
    kill_client writer
    wait_for prints "$before" hugepages
    expect_eq "$(systemctl list-units --no-legend --state=active 'pinmem*')" ""
    expect_eq "$(find /etc /run /var/lib/prometheus -name 'pinmem*' 2>/dev/null)" ""
}
