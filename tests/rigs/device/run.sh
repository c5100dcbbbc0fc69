# shellcheck shell=bash
# What the scripts efa and verbs share: builds the stand-in device, and runs a command with it preloaded.
# shellcheck disable=SC2154

build_device() {
    # Debian's headers are older than the providers that run on it.
    use_libfabric 2.6
    mkdir "$folder"
    cc -std=gnu11 -O2 -g -Wall -Wextra -Werror -fno-strict-aliasing -shared -fPIC -isystem "$libfabric/include" \
        "$rigs"/device/*.c -o "$folder/device.so"
}

# on_device efa|verbs [OPTION...] COMMAND...
on_device() {
    export RIG_DEVICE=$1 RIG_RAILS=1 RIG_RDMA=write RIG_PART='' RIG_MEMLOCK='' RIG_TRACE='' RIG_FOLDER
    local version=2.6 prepare='' build rail
    shift
    while [[ ${1-} == -* ]]; do
        case $RIG_DEVICE:$1:${2-} in
        *:--prepare:*) prepare=yes && shift && continue ;;
        *:--trace:*) RIG_TRACE=1 && shift && continue ;;
        *:--libfabric:?*) version=$2 ;;
        *:--rails:[1-4]) RIG_RAILS=$2 ;;
        *:--memlock:[0-9]*) RIG_MEMLOCK=$2 ;;
        efa:--rdma:none) RIG_RDMA=$2 RIG_PART=${RIG_PART:-0xefa0} ;;
        efa:--rdma:read | efa:--rdma:write) RIG_RDMA=$2 ;;
        efa:--part:0x*) RIG_PART=$2 ;;
        *) usage ;;
        esac
        shift 2
    done
    [[ $# -gt 0 || $prepare ]] || usage

    build=device-$(fingerprint "$rigs"/device/*)
    once "$build" build_device
    use_libfabric "$version"
    [[ ! $prepare ]] || exit 0

    RIG_FOLDER=$(mktemp -d -p /dev/shm oneside-rig.XXXXXX)
    trap 'rm -rf "$RIG_FOLDER"' EXIT
    if [[ $RIG_DEVICE == efa ]]; then
        [[ $version != 1.17 ]] || export RIG_ONLY_SENDS=1
        # What the provider reads of sysfs.
        export SYSFS_PATH=$RIG_FOLDER
        mkdir -p "$RIG_FOLDER"/{class/infiniband_verbs,efa}
        echo 6 >"$RIG_FOLDER/class/infiniband_verbs/abi_version"
        for ((rail = 0; rail < RIG_RAILS; rail++)); do
            mkdir "$RIG_FOLDER"/{"efa_$rail","0000:00:1$rail.0"}
            ln -s "../0000:00:1$rail.0" "$RIG_FOLDER/efa_$rail/device"
            ln -s ../efa "$RIG_FOLDER/0000:00:1$rail.0/driver"
        done
    fi
    LD_PRELOAD=$cache/$build/device.so${LD_PRELOAD:+:$LD_PRELOAD} "$@"
}
