# shellcheck shell=bash
# Builds a cluster on this machine, for the scripts beside it:
#
#     SCRIPT NODES PES_PER_NODE program args...
#
# Node N is the network namespace and host name nodeN, with 10.77.0.(N+1) on its interface r0.
# All of it lives in private network, mount and PID namespaces: no packet leaves, runs cannot
# collide, and nothing outlives the script. The status is the launcher's, or 77 if a tool or a
# privilege is missing. The program inherits the environment and the working directory.

set -eu
PATH=$PATH:/usr/sbin:/sbin
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# Seen by every node. Only $state/local differs between them.
state=/run/cluster

skip() {
    echo "${0##*/}: $*" >&2
    exit 77
}

# need TOOL PACKAGE
need() {
    command -v "$1" >/dev/null || skip "$1 is missing; install $2"
}

# Sets $conda to a prefix that has Open MPI.
need_open_mpi() {
    conda=${ONESIDE_TEST_CONDA:-$(realpath -m "$here/../../../target/conda")}
    need "$conda/bin/prterun" "conda-forge's openmpi=5 there, or set ONESIDE_TEST_CONDA to a prefix that has it"
}

# Runs the calling script again inside new namespaces, and exits with its status.
isolate() {
    need ip iproute2
    need unshare util-linux
    need setpriv util-linux
    local unshare=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
    "${unshare[@]}" ip link add bridge0 type bridge 2>/dev/null || skip "cannot make namespaces and bridges; run as root"
    # unshare ignores SIGTERM, so this shell stays to take signals, and its death kills the rest.
    ONESIDE_IN_CLUSTER=1 setpriv --pdeathsig KILL env --default-signal=INT,QUIT "${unshare[@]}" "$0" "$@" <&0 &
    wait $!
    exit
}

# Takes the script's arguments. Sets $nodes, $per_node, $pes, $program and $hosts ("node0:2,node1:2").
# shellcheck disable=SC2034
start_cluster() {
    if [[ $# -lt 3 || ! $1 =~ ^[1-9][0-9]?$ || ! $2 =~ ^[1-9][0-9]*$ ]]; then
        echo "usage: ${0##*/} NODES PES_PER_NODE program args... (1 to 99 nodes)" >&2
        exit 2
    fi
    [[ -v ONESIDE_IN_CLUSTER ]] || isolate "$@"
    unset ONESIDE_IN_CLUSTER
    nodes=$1 per_node=$2 pes=$(($1 * $2)) program=("${@:3}") hosts=

    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    mkdir -p $state/local
    echo "127.0.0.1 localhost" >$state/hosts
    mount --bind $state/hosts /etc/hosts
    local n
    for ((n = 0; n < nodes; n++)); do
        ip netns add "node$n"
        ip -netns "node$n" link set lo up
        echo "10.77.0.$((n + 1)) node$n" >>$state/hosts
        hosts+=${hosts:+,}node$n:$per_node
    done
    add_network 0
}

# add_network K: gives node N the interface rK, with 10.77.K.(N+1).
add_network() {
    local n
    ip link add "bridge$1" up type bridge
    for ((n = 0; n < nodes; n++)); do
        ip link add "port$1-$n" up master "bridge$1" type veth peer name "r$1" netns "node$n"
        printf '%s\n' "address add 10.77.$1.$((n + 1))/24 dev r$1" "link set r$1 addrgenmode none" \
            "link set r$1 up" | ip -netns "node$n" -batch -
    done
    for ((n = 0; n < nodes; n++)); do
        await "the link of node$n" link_is_up "$1" "$n"
    done
}

# link_is_up K N. libfabric lists an interface only once it is running.
link_is_up() {
    [[ $(ip -netns "node$2" link show "r$1") == *"state UP"* && $(bridge link show dev "port$1-$2") == *forwarding* ]]
}

# await WHAT command...
await() {
    local deadline=$((SECONDS + 30))
    until "${@:2}"; do
        if ((SECONDS > deadline)); then
            echo "${0##*/}: gave up waiting for $1" >&2
            find $state -maxdepth 1 -name '*.log' -exec tail -v {} + >&2
            exit 1
        fi
        sleep 0.02
    done
}

# on NODE command...
on() {
    local node=$1
    shift
    "$here/rsh" "$node" exec "${@@Q}"
}

# Runs the program with Open MPI's `prterun` or `mpirun`.
run_open_mpi() {
    TMPDIR=$state/local on node0 "$conda/bin/$1" --allow-run-as-root --prtemca plm_ssh_agent "$here/rsh" \
        --prtemca prte_if_include r0 --host "$hosts" --bind-to none -n "$pes" "${program[@]}"
}

# Runs the program with MPICH's mpiexec.
run_hydra() {
    on node0 mpiexec.hydra -launcher rsh -launcher-exec "$here/rsh" -localhost node0 -hosts "$hosts" -n "$pes" \
        "${program[@]}"
}
