# shellcheck shell=bash
# Sets up Python with the pinmem package of this tree. Source it after lib.sh.

REQUIREMENTS=$ROOT/libclient/python/tests
PACKAGES=$CACHE/packages

use_python() {
    need_packages build test
    use_venv test -r "$REQUIREMENTS/requirements.txt"
}

# A download that crawls must not use up CI's time. The next one goes on from uv's cache.
PATIENCE=${PINMEM_TEST_DOWNLOAD_SECONDS:-480}

# uv unpacks PyTorch's gigabytes in parallel. It does not read pip's settings by itself.
uv_install() {
    local index
    index=${PIP_INDEX_URL:-$("$VENV/bin/pip" config get global.index-url 2>/dev/null || true)}
    quietly timeout --foreground "$PATIENCE" "$VENV/bin/uv" pip install --python "$VENV" \
        --cache-dir "$CACHE/uv" --only-binary :all: ${index:+--default-index "$index"} "$@"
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

# add_package FOLDER PIP_ARGUMENT...: installs one package, without its dependencies, into a folder
# of its own in $PACKAGES. The wheels of two CUDA runtimes would overwrite each other's files.
add_package() {
    local folder=$PACKAGES/$1
    shift
    mkdir -p "$PACKAGES"
    (
        flock 9
        [[ $(cat "$folder/wanted" 2>/dev/null) == "$*" ]] && exit
        say "installing ${*: -1} into $folder"
        rm -rf "$folder"
        quietly "$VENV/bin/pip" install --disable-pip-version-check --no-compile --no-deps \
            --target "$folder" "$@" && echo "$*" >"$folder/wanted"
    ) 9>"$folder.lock" || die "could not install ${*: -1}"
}

# It works with the drivers for CUDA 12 and 13.
add_cuda_runtime() { add_package runtime-12 nvidia-cuda-runtime-cu12==12.9.79; }
