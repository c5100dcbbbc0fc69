# shellcheck shell=bash
# Runs Slurm on the cluster of common.sh: a controller on node0, and a slurmd on each node.
# Nothing outside can reach that network, so it needs no munge.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# start_slurm MPI_PLUGIN NODES PES_PER_NODE program args...
start_slurm() {
    local plugin=$1 n
    shift
    need slurmctld slurmctld
    need slurmd slurmd
    need srun slurm-client
    start_cluster "$@"

    unset "${!SLURM_@}"
    export SLURM_CONF=$state/slurm.conf
    mkdir $state/controller
    cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/local/slurmctld.pid
SlurmdPidFile=$state/local/slurmd.pid
SlurmdSpoolDir=$state/local
TmpFS=$state/local
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=1
NodeName=node[0-$((nodes - 1))] CPUs=$((per_node + 2))
PartitionName=all Nodes=ALL Default=YES State=UP
END
    # No cgroup is used, but slurmd loads a plugin for them, and the one for v2 needs systemd.
    echo CgroupPlugin=cgroup/v1 >$state/cgroup.conf
    [[ $(srun --mpi=list 2>&1) == *"$plugin"* ]] || skip "this Slurm has no $plugin plugin; install libpmix-dev"

    on node0 slurmctld -D -i </dev/null &>$state/slurmctld.log &
    await slurmctld controller_listens
    for ((n = 0; n < nodes; n++)); do
        on "node$n" slurmd -D -N "node$n" </dev/null &>"$state/node$n.log" &
    done
    await "the nodes to register" nodes_are_idle
}

# run_slurm MPI_PLUGIN NODES PES_PER_NODE program args...
run_slurm() {
    start_slurm "$@"
    on node0 srun --mpi="$1" --quiet --kill-on-bad-exit --nodes="$nodes" --ntasks="$pes" \
        --ntasks-per-node="$per_node" "${program[@]}"
}

# A client that comes too early sleeps for a second before it tries again.
controller_listens() {
    [[ $(ss --net node0 --no-header --listening --tcp 'sport = 6817') ]]
}

nodes_are_idle() {
    [[ $(on node0 sinfo --noheader --format='%t %D' </dev/null 2>&1) == "idle $nodes" ]]
}
