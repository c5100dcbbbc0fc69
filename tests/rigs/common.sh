# shellcheck shell=bash
# What the rigs share: a cache of things fetched or built, which needs no privileges and installs nothing.
# shellcheck disable=SC2030,SC2031 # `once` sets $folder for the command that it runs.
set -euo pipefail
shopt -s inherit_errexit

rigs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
project=${rigs%/tests/rigs}
cache=$(realpath -m "${ONESIDE_TEST_RIGS:-${CARGO_TARGET_DIR:-$project/target}/rigs}")
multiarch=$(uname -m)-linux-gnu

# As with env and timeout, 125 says that the command did not get to choose the status.
fail() {
    echo "${0##*/}: $*" >&2
    exit 125
}

# Prints the script's first comment.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0" | grep -v ^shellcheck >&2
    exit 125
}

# once NAME COMMAND...: has COMMAND fill the new folder $cache/NAME, given as $folder, unless that was done.
once() (
    folder=$cache/$1
    shift
    mkdir -p "$cache"
    exec 9>"$folder.lock"
    flock 9
    [[ ! -e $folder.done ]] || exit 0
    trap '[[ -e $folder.done ]] || fail "could not prepare $folder"' EXIT
    rm -rf "$folder"
    "$@" >&2 </dev/null
    touch "$folder.done"
)

# A name for one version of some files, so that what is made from them is made again when they change.
fingerprint() {
    cat "$@" | sha256sum | cut -c 1-12
}

# apt ARCHITECTURE ARGUMENT...: apt-get, with lists of its own.
apt() {
    local state=$cache/apt-$1
    apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State::Lists=$state" \
        -o "Dir::Cache=$state" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

# download ARCHITECTURE ARGUMENT...: fetches into $folder/debs what `apt-get install` would install.
download() {
    mkdir -p "$cache/apt-$1/partial" "$folder/debs/partial"
    # Lists go stale, and only a first use comes here.
    (flock 8 && apt "$1" update) 8>"$cache/apt-$1.lock"
    apt "$1" -o "Dir::Cache::Archives=$folder/debs" --download-only --no-install-recommends --reinstall -y \
        install "${@:2}" >/dev/null
}

# The same, and unpacks it in $folder.
unpack() {
    download "$@"
    for deb in "$folder"/debs/*.deb; do dpkg-deb -x "$deb" "$folder"; done
    rm -r "$folder/debs"
    # libfabric needs this library, which an installation would link through the system of alternatives.
    for library in "$folder"/usr/lib/libpsm1/libpsm_infinipath.so.1.*; do
        [[ ! -e $library ]] || ln -sr "$library" "$folder/usr/lib/x86_64-linux-gnu/libpsm_infinipath.so.1"
    done
}

# Debian's packages for this machine, with those of their dependencies that it lacks.
debian() {
    unpack "$(dpkg --print-architecture)" "$@"
}

conda() {
    command -v micromamba >/dev/null || fail "there is no micromamba, which fetches conda-forge's $*"
    # Two at once would race for its cache of packages.
    flock "$cache/conda.lock" micromamba create -yq -p "$folder" -c conda-forge "$@"
}

# Makes the loader find that version of libfabric first, as a site's module would. Its folder is $libfabric.
use_libfabric() {
    libfabric=$cache/libfabric-$1
    local libraries=$libfabric/lib programs=$libfabric/bin
    if [[ $1 == 1.17 ]]; then
        once "libfabric-$1" debian libfabric1 libfabric-bin
        libraries=$libfabric/usr/lib/$multiarch:$libfabric/lib/$multiarch programs=$libfabric/usr/bin
    else
        once "libfabric-$1" conda "libfabric=$1" rdma-core
    fi
    export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} PATH=$programs:$PATH
}
