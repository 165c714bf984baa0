# shellcheck shell=bash
# The RPMs, from install to removal. They are built and installed by Debian's rpm.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=guest-packages

# To be quick, the build is unoptimised, and the next version is the same under a higher release.
host_prepare() {
    local header=$BUILD/pch/standard.hpp release
    export CFLAGS=-O0 CXXFLAGS=-O0
    [[ ! -e $header ]] || CXXFLAGS+=" -fPIC -pthread -Wno-invalid-pch -include $header"
    for release in 1 2; do
        "$ROOT/scripts/package" rpm "$STAGE/rpms-$release" --define "dist .$release" \
            --define 'meson_options -Db_lto=false'
        rm "$STAGE/rpms-$release"/*.src.rpm
    done
}

# shellcheck source=tests/system/guest/upgrades.sh
setup() { source /opt/tests/guest/upgrades.sh; }

file_setup() {
    uninstall_tree
    # The package must make its own user, and get the bus to know it.
    userdel pinmem
    systemctl reload dbus
    # As on RHEL.
    echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf
    mkdir -p /run/systemd/system-preset
    echo 'disable *' >/run/systemd/system-preset/99-default.preset
}

file_teardown() {
    rpm --query --all | xargs -r rpm --erase
    rm -rf /etc/ld.so.conf.d/lib64.conf /run/systemd/system-preset /etc/pinmem \
        /var/lib/{kubelet,pinmem-device-plugin}
    install_tree
}

# rpm does not know what dpkg has installed.
upgrade() { rpm --upgrade --nodeps "$@" /host/rpms-2/*.rpm; }

plugin_pid() { systemctl show --value --property=MainPID pinmem-device-plugin.service; }

expect_install() {
    local unmet
    unmet=$(rpm --install --test /host/rpms-1/*.rpm 2>&1 | sed -n 's/ is needed by .*//p') || true
    [[ $unmet == *libc.so.6* && $unmet != *pinmem* ]] || fail "the packages lack: $unmet"

    rpm --install --nodeps /host/rpms-1/*.rpm
    expect_eq "$(unit_property ActiveState) $(unit_property UnitFileState)" "inactive disabled"
    sed -i 's/^size = "1G"/size = "128M"/' /etc/pinmem/pinmem.toml
    systemctl enable --now pinmemd
    wait_for settled
    expect_match "$(pinmemd --version)" "$(rpm --query --queryformat '%{version}' pinmemd)"
    expect_match "$(pinmemctl run --report -- true 2>&1)" "nothing was intercepted"
    expect_match "$(LD_PRELOAD=libpinmem-preload.so cat /proc/self/maps)" lib64/libpinmem-preload
    test -x /usr/libexec/pinmem/slurm-task-prolog

    expect_eq "$(plugin_pid)" 0
    systemctl enable --now pinmem-device-plugin
}

case_install_upgrade_and_remove() {
    local before plugin
    before=$(hugepages)
    expect_install
    [[ $(hugepages) != "$before" ]] || fail "the service took no hugepages"
    plugin=$(plugin_pid)
    expect_upgrade_to_lose_nothing upgrade
    (($(plugin_pid) != plugin && $(plugin_pid) > 0)) || fail "the plugin was not restarted"
    expect_eq "$(rpm --query --queryformat '%{release}' pinmemd)" 1.2
    expect_eq "$(unit_property UnitFileState)" enabled
    expect_bad_configuration_to_keep_the_old_daemon upgrade --replacepkgs

    systemctl start pinmem-metrics.service pinmem-metrics.timer
    test -s /var/lib/prometheus/node-exporter/pinmem.prom
    rpm --query --all | xargs rpm --erase
    ask writer verify
    kill_client writer
    wait_for prints "$before" hugepages
    expect_eq "$(systemctl list-units --no-legend --state=active 'pinmem*')" ""
    expect_eq "$(find /etc /var/lib/prometheus -name 'pinmem*' ! -type d)" \
        /etc/pinmem/pinmem.toml.rpmsave
}
