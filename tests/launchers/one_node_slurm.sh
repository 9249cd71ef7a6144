# shellcheck shell=bash
# Sourced as root in an empty folder, in network and process namespaces of its own. Starts a Slurm
# of one node, which trusts every caller and ends with those namespaces.
export SLURM_CONF=$PWD/slurm.conf
mkdir state spool
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
END
# Left to choose, slurmd would ask systemd for a control group.
echo CgroupPlugin=cgroup/v1 >cgroup.conf

slurmctld -D >slurmctld.log 2>&1 &
until grep -qs 'Running as primary' slurmctld.log; do
  kill -0 $! || { cat slurmctld.log && exit 1; }
  sleep 0.05
done
slurmd -D >slurmd.log 2>&1 &
until [[ $(sinfo --noheader --format=%T) == idle ]]; do
  kill -0 $! || { cat slurmd.log && exit 1; }
  sleep 0.1
done
