# shellcheck shell=bash
# Makes the parts of a guest from Debian's packages. Each function fills $folder; see `once`.
# shellcheck disable=SC2154

# A whole system's files, whatever this machine has installed.
make_root() {
    unpack "$1" -o Dir::State::status=/dev/null bash busybox-static coreutils dash grep ibverbs-providers \
        ibverbs-utils iproute2 libfabric-bin libgcc-s1 libstdc++6 procps sed util-linux
    # The verbs provider looks this name up.
    echo '127.0.0.1 localhost oneside-guest' >"$folder/etc/hosts"
}

# Copies a module into the initramfs, and lists it after those that it needs.
add_module() {
    local file needed
    [[ ! -e initramfs/modules/$1.ko ]] || return 0
    file=$(find package -name "${1//_/[-_]}.ko" -print -quit)
    [[ $file ]] || return 0 # It is built in.
    cp "$file" "initramfs/modules/$1.ko"
    for needed in $(tr '\0' '\n' <"$file" | sed -n 's/^depends=//p' | tr ,- ' _'); do add_module "$needed"; done
    echo "$1" >>initramfs/modules/order
}

# Debian's kernel, and the modules that a guest loads.
make_kernel() {
    download "$1" -o Dir::State::status=/dev/null "linux-image-$1"
    cd "$folder" || return
    mkdir -p package initramfs/modules
    dpkg-deb -x debs/linux-image-[0-9]*.deb package
    mv package/boot/vmlinuz-* vmlinuz
    for module in virtio_pci virtio_console 9pnet_virtio 9p dummy veth crc32_generic crc32c_generic rdma_ucm rdma_rxe; do
        add_module $module
    done
    rm -r debs package
}
