# shellcheck shell=bash
# Sets up Python with the pinmem package of this tree. Source it after lib.sh.

REQUIREMENTS=$ROOT/libclient/python/tests

use_python() {
    need_packages build test
    use_venv test -r "$REQUIREMENTS/requirements.txt"
}

# install_package DIR [MESON OPTION...]: builds in DIR, and puts the package on PYTHONPATH.
install_package() {
    local dir=$1
    shift
    say "building the Python package in ${dir#"$ROOT"/}"
    # The system's meson writes the same commands as for the other builds, so ccache has them.
    MESON=$(command -v meson)
    export MESON
    if have mold; then export CC_LD=mold CXX_LD=mold; fi
    rm -rf "$dir.site"
    quietly "$VENV/bin/pip" install --disable-pip-version-check --no-build-isolation --no-deps \
        --target "$dir.site" "--config-settings=build-dir=$dir" \
        "${@/#/--config-settings=setup-args=}" "$ROOT" || die "could not build the Python package"
    export PYTHONPATH=$dir.site
}
