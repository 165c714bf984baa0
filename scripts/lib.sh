# shellcheck shell=bash
# What the commands of ./run share: messages, packages and builds. Source it.

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/pinmem
PATH=$PATH:/usr/sbin:/sbin
# One translation unit for each target, which takes a fraction of the time to compile or lint.
# shellcheck disable=SC2034  # for the scripts that source this
UNITY=(-Dunity=on -Dunity_size=100)
TEST_OPTIONS=()
# Or ccache would pass over every file that uses the precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros

say() { echo "run: $*" >&2; }
die() {
    say "$@"
    exit 1
}
have() { command -v "$1" >/dev/null; }

# A field of /etc/os-release.
os_release() { sed -n "s/^$1=//p" /etc/os-release | tr -d '"'; }

# Whether as_root can work, asking for a password only where somebody can type it.
can_be_root() {
    ((EUID == 0)) && return
    have sudo || return
    sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# package_names LIST...: this system's names for what scripts/packages/LIST.txt holds.
package_names() {
    local list ubuntu=0
    [[ "$(os_release ID) $(os_release ID_LIKE)" == *ubuntu* ]] && ubuntu=1
    for list; do
        awk -v ubuntu=$ubuntu '/^[^#]/ { print (ubuntu && NF > 1) ? $2 : $1 }' \
            "$ROOT/scripts/packages/$list.txt"
    done | grep -vx -- - | sort -u
}

missing_packages() {
    # shellcheck disable=SC2016  # dpkg-query's own syntax
    comm -23 <(package_names "$@") <(
        dpkg-query -W -f '${db:Status-Status} ${Package}\n' |
            awk '$1 == "installed" { print $2 }' | sort -u
    )
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 "$@" </dev/null
}

# need_packages LIST...: installs what is missing of those lists, and says so.
need_packages() {
    if ! have dpkg-query; then
        say "this system has no apt; going on as if it had the likes of: $(package_names "$@" | xargs)"
        return
    fi
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    can_be_root || die "packages are missing, and installing them takes root. Have this run:" \
        $'\n'"    apt-get install --no-install-recommends ${missing[*]}"
    say "installing missing packages: ${missing[*]}"
    # One unreachable source fails the update, though the packages may come from the others.
    quietly apt_get update || say "apt-get update failed; trying the lists that apt has"
    quietly apt_get install -y --no-install-recommends "${missing[@]}" ||
        die "could not install: ${missing[*]}"
}

# configure DIR [MESON OPTION...]: sets DIR up, again if the options are not those of last time.
configure() {
    local dir=$1 again=()
    shift
    if [[ -f $dir/build.ninja ]]; then
        [[ $(cat "$dir/run-options" 2>/dev/null) == "$*" ]] && return
        again=(--reconfigure)
    fi
    say "configuring ${dir#"$ROOT"/}"
    quietly meson setup "${again[@]}" "$@" "$dir" "$ROOT" || die "meson could not configure $dir"
    echo "$*" >"$dir/run-options"
}

# configure_quick DIR [MESON OPTION...]: a build that is quick to compile. Precompiling
# standard.hpp halves the time. GCC takes the variant whose macros fit, or else reads the text.
configure_quick() {
    local dir=$1 header=$1/pch/standard.hpp flags=(-fPIC -pthread) option
    if have mold; then local -x CC_LD=mold CXX_LD=mold; fi
    mkdir -p "$header.gch"
    if ! cmp -s "$ROOT/scripts/standard.hpp" "$header"; then
        rm -f "$header".gch/*
        cp "$ROOT/scripts/standard.hpp" "$header"
    fi
    # UBSan's vptr check opens a pipe, and so finds faults everywhere in a process that is out of fds.
    configure "$@" -Doptimization=0 -Ddebug=false \
        -Dcpp_args="['-fPIC', '-pthread', '-fno-sanitize=vptr', '-Wno-invalid-pch', '-include$header']"

    [[ ! -f $header.gch/tests ]] || return 0
    for option; do
        [[ $option != -Db_sanitize=* ]] || flags+=("-fsanitize=${option#*=}")
    done
    flags+=(-fno-sanitize=vptr -std=c++20 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -x c++-header "$header")
    "${CXX:-c++}" "${flags[@]}" -o "$header.gch/plain" &
    "${CXX:-c++}" "${flags[@]}" -DGTEST_HAS_PTHREAD=1 -o "$header.gch/tests"
    wait $!
}

# compile DIR [TARGET...]: with $JOBS compilers, or one for each CPU.
compile() {
    local dir=$1 options=(-j "${JOBS:-$(nproc)}")
    shift
    say "building ${dir#"$ROOT"/}"
    [[ -t 1 ]] || options+=(--quiet)
    # Two commands may share a build, and ninja does not keep them apart.
    flock "$dir" ninja -C "$dir" "${options[@]}" "$@" || die "the build failed"
}

# Brings what meson tells of the build up to date.
regenerate() { quietly flock "$1" ninja -C "$1" build.ninja || die "meson could not configure $1"; }

# build_option DIR NAME: its value, quoted for a shell if it is a list.
build_option() {
    jq -r --arg name "$2" 'first(.[] | select(.name == $name)).value | (arrays | @sh) // .' \
        "$1/meson-info/intro-buildoptions.json"
}

# targets DIR CONDITION: ninja's names for the targets that meet a jq condition.
targets() {
    jq -r --arg dir "$1/" ".[] | select($2) | .filename[] | ltrimstr(\$dir)" \
        "$1/meson-info/intro-targets.json"
}

# Each of these two installs what its build needs, configures it, and sets BUILD.

# For tests: quick to compile. $PINMEM_BUILD names a directory that is already configured.
use_test_build() {
    need_packages build test
    BUILD=$(realpath -m "${PINMEM_BUILD:-$ROOT/build/test}")
    [[ ${PINMEM_BUILD:-} ]] || configure_quick "$BUILD"
}

# For measurements: optimised as the packages are.
use_release_build() {
    need_packages build test
    BUILD=$ROOT/build/release
    configure "$BUILD" -Doptimization=2 -Ddebug=false -Db_lto=true "${UNITY[@]}"
}

# compile_tests DIR [REGEX [TARGET]]: builds what the tests whose names match say that they need,
# but for TARGET. That leaves out the benchmarks.
compile_tests() {
    local needed
    regenerate "$1"
    needed=$(jq -c --arg names "${2:-.}" '[.[] | select(.name | test($names)).depends[]] | unique' \
        "$1/meson-info/intro-tests.json")
    # shellcheck disable=SC2046  # target names have no spaces
    compile "$1" $(targets "$1" "(.id | IN(${needed}[])) and .name != \"${3:-}\"")
}

# Builds the test driver in $BUILD, and sets RUNTIME to the CUDA runtime that works on it. That is
# empty without the toolkit's headers.
compile_rehearsal() {
    regenerate "$BUILD"
    RUNTIME=$(targets "$BUILD" '.name == "rehearsal-runtime"')
    compile "$BUILD" tests/support/drivers/libcuda.so.1 ${RUNTIME:+"$RUNTIME"}
    RUNTIME=${RUNTIME:+$BUILD/$RUNTIME}
}

# So that a program that crashes is not judged by an earlier run's report.
forget_results() { rm -f "$1"/*.xml "$1"/meson-logs/testlog*.json; }

# run_test_programs DIR [MESON TEST OPTION...]: `tally` tells how it went.
run_test_programs() {
    meson test -C "$1" --no-rebuild --print-errorlogs \
        "${TEST_OPTIONS[@]}" "${@:2}" </dev/null |
        grep -vE '^((Ok|(Expected )?Fail|Unexpected Pass|Skipped|Timeout): .*)?$' || true
}

# with_programs_of DAEMON_BUILD LIBRARY_BUILD: until the shell ends, the test programs of any build
# run that pinmemd and that libpinmem instead of their own.
with_programs_of() {
    [[ -x $1/daemon/pinmemd && -f $2/libclient/libpinmem.so.0 ]] || die "$1 or $2 is not built"
    TEST_OPTIONS=("--wrapper=env $(printf '%q ' "PINMEM_TEST_PINMEMD=$1/daemon/pinmemd" \
        "LD_LIBRARY_PATH=$2/libclient")")
}

# Sets RELEASED to a copy of the last released commit's tree.
use_released_tree() {
    local commit
    commit=$(<"$ROOT/tests/compat/released-commit")
    RELEASED=$ROOT/build/released-$commit
    [[ ! -d $RELEASED ]] || return 0
    mkdir -p "$RELEASED.new"
    git -C "$ROOT" archive "$commit" | tar -x -C "$RELEASED.new" ||
        die "this checkout lacks the released commit $commit (git fetch --unshallow)"
    mv "$RELEASED.new" "$RELEASED"
}

# tally DIR [JUNIT_XML...]: prints the skips, the failures and the total, and fails with them.
tally() { /usr/bin/python3 "$ROOT/scripts/tally.py" "$@"; }

# use_conda NAME PACKAGE...: sets CONDA_DIR to a cached environment with those, from conda-forge.
use_conda() {
    CONDA_DIR=$CACHE/conda-$1
    shift
    mkdir -p "$CACHE"
    (
        flock 9
        [[ $(cat "$CONDA_DIR/wanted" 2>/dev/null) == "$*" ]] && exit
        have micromamba || die "this takes micromamba, to install from conda-forge: $*"
        say "installing from conda-forge into $CONDA_DIR: $*"
        rm -rf "$CONDA_DIR"
        quietly micromamba create -y -p "$CONDA_DIR" --override-channels -c conda-forge "$@" &&
            echo "$*" >"$CONDA_DIR/wanted"
    ) 9>"$CONDA_DIR.lock" || die "could not set up $CONDA_DIR"
}

# use_conda_compiler NAME GLIBC PACKAGE...: use_conda, with GCC 11 for that glibc as CC and CXX.
# The names of its other tools start with $CONDA_TOOL.
use_conda_compiler() {
    local platform=linux-64 wrapper=
    [[ $(uname -m) == x86_64 ]] || platform=linux-$(uname -m)
    use_conda "$1" "gxx_$platform=11" "sysroot_$platform=$2" "${@:3}"
    CONDA_TOOL=$CONDA_DIR/bin/$(uname -m)-conda-linux-gnu
    if have ccache; then wrapper='ccache '; fi
    export CC=$wrapper$CONDA_TOOL-gcc CXX=$wrapper$CONDA_TOOL-g++ AR=$CONDA_TOOL-ar
}

# use_venv NAME PIP_ARGUMENT...: sets VENV to a cached environment with those packages.
use_venv() {
    local name=$1 wanted argument
    shift
    VENV=$CACHE/venv-$name
    wanted=$(for argument; do
        if [[ -f $argument ]]; then cat "$argument"; else echo "$argument"; fi
    done)
    mkdir -p "$CACHE"
    (
        flock 9
        [[ $(cat "$VENV/wanted" 2>/dev/null) == "$wanted" ]] && exit
        say "installing Python packages into $VENV: $(grep -v '^[#-]' <<<"$wanted" | xargs)"
        quietly /usr/bin/python3 -m venv "$VENV" &&
            quietly "$VENV/bin/pip" install --no-compile --disable-pip-version-check "$@" &&
            echo "$wanted" >"$VENV/wanted"
    ) 9>"$VENV.lock" || die "could not set up $VENV"
}
