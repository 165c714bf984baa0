# shellcheck shell=bash
# An installation under /opt/pinmem, set up as `meson install` advises.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1

# With the tests' own flags, ccache has every object.
host_prepare() {
    local dir=$ROOT/build/prefix
    configure "$dir" --prefix=/opt/pinmem -Dtests=false -Doptimization=0 -Ddebug=false \
        "-Dcpp_args=$(build_option "$BUILD" cpp_args)"
    compile "$dir"
    meson install -C "$dir" --no-rebuild --destdir "$STAGE/prefix" >/dev/null 2>"$STAGE/advice"
}

setup() { :; }

file_setup() {
    uninstall_tree
    userdel pinmem
    cp -r /host/prefix/opt/pinmem /opt
}

file_teardown() {
    systemctl disable --now pinmemd.service pinmemd.socket || true
    rm -rf /opt/pinmem /etc/{systemd/system,sysusers.d,tmpfiles.d,ld.so.conf.d}/pinmem* \
        /etc/dbus-1/system.d/org.pinmem.* /usr/local/bin/pinmemctl
    install_tree
}

case_the_advice_starts_the_service() {
    expect_failure 'not found' systemctl start pinmemd
    /opt/pinmem/bin/pinmemctl --version
    printf '[[pool]]\nsize = "64M"\n' >/opt/pinmem/etc/pinmem/pinmem.toml

    sed -n 's/^    //p' /host/advice | sh -ex
    wait_for settled
    property_is CapacityBytes $((64 * M))
    "${AS_NOBODY[@]}" pinmem-probe acquire 8M fill verify
    systemctl reload pinmemd
    expect_match "$(env -i bash -c 'pinmemctl run --report -- true' 2>&1)" "nothing was intercepted"
}
