#!/usr/bin/env bash
# Run a Slurm of one node on loopback, as the present user, until this script is ended.
#
#   sudo apt-get install slurmctld slurmd slurm-client munge
#   tests/slurm.sh FOLDER &
#   export SLURM_CONF=FOLDER/slurm.conf
set -euo pipefail
export PATH="$PATH:/usr/sbin"
mkdir -p "$1"/{state,spool}
folder="$(cd "$1" && pwd)"
export SLURM_CONF="$folder/slurm.conf"
read -r controller_port node_port < <(python3 -c '
import socket
print(*[s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]])')

cat >"$SLURM_CONF" <<CONF
ClusterName=dpmask
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
CONF

stop() {
    timeout 5 scancel --me --full || true
    for _ in {1..20}; do [[ -z "$(timeout 2 squeue --noheader)" ]] && break || sleep 0.5; done
    kill $(jobs -p) 2>/dev/null || true
    wait
}
trap stop EXIT

mungekey --create --force --keyfile "$folder/munge.key"
munged --foreground --force --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
    --pid-file "$folder/munged.pid" --seed-file "$folder/munged.seed" &
for _ in {1..100}; do [[ -S "$folder/munge.socket" ]] && break || sleep 0.1; done
slurmctld -D -c &
slurmd -D -c -N localhost &
wait -n
