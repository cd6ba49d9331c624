#!/bin/bash
# Runs the script of docs/guides/long-run.md under a real Slurm, with two nodes on this host.
#
#     tools/check_slurm.sh [VENV]
#
# It needs root, Debian's slurm-wlm, munge, libpmix-dev and openmpi-bin. Everything
# happens in namespaces of its own, where there is only loopback, and takes about two minutes.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$(realpath "${1:-$root/.venv}")
if [ $$ != 1 ]; then
    exec unshare --net --pid --fork --mount-proc --kill-child "$0" "$venv"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, glibc resolves no address for Slurm.
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && chmod 755 "$work" && cd "$work"

export SLURM_CONF=$work/slurm.conf PATH=$venv/bin:$PATH
export MPI4PY_LIBMPI=libmpi.so.40 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_pml=ob1
cat > slurm.conf <<EOF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=5
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/%n.pid
SlurmctldLogFile=$work/controller.log
SlurmdLogFile=$work/%n.log
TmpFS=$work/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
NodeName=a NodeAddr=127.0.0.1 NodeHostname=$(hostname -s) Port=17001 CPUs=1 RealMemory=4000
NodeName=b NodeAddr=127.0.0.1 NodeHostname=b Port=17002 CPUs=1 RealMemory=4000
PartitionName=all Nodes=a,b Default=yes State=UP
EOF
mkdir tmp-a tmp-b
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munge.pid" --log-file "$work/munge.log" --seed-file "$work/munge.seed"
slurmctld
slurmd -N a
slurmd -N b
for _ in {1..30}; do [ "$(sinfo -h -t idle -o %D)" = 2 ] || sleep 1; done
[ "$(sinfo -h -t idle -o %D)" = 2 ] || { tail ./*.log; exit 1; }

python -c "
import numpy as np, streamkm
streamkm.convert(np.random.default_rng(0).normal(size=(60_000, 12)), 'rows.h5')"
settings="-k 40 --init random --tol 0 --max-iter 300"
streamkm cluster rows.h5 $settings -o whole.h5 --quiet > /dev/null

same() {
    python -c "
import sys; sys.path.insert(0, '$root/tests')
import streamkm, runs
assert runs.differences(streamkm.load('$1'), streamkm.load('whole.h5')) == []" && echo "ok: $2"
}

srun -n 1 streamkm cluster rows.h5 $settings -o one.h5 --quiet > /dev/null
same one.h5 "srun with one task"
sbatch --quiet --wait -N 2 --wrap "python -m streamkm cluster rows.h5 $settings -o plain.h5"
same plain.h5 "plain python inside sbatch"
echo "streamkm cluster rows.h5 $settings -o shell.h5; exit" |
    script -qec "srun -n 2 --mpi=pmix --pty bash --norc" /dev/null > /dev/null
same shell.h5 "a shell from srun --pty"

# The manual's script, on this cluster's scale, and slowed by the reference engine.
sed -n '/^#!\/bin\/bash/,/^exit/p' "$root/docs/guides/long-run.md" |
    sed -e 's/nodes=64/nodes=2/; s/cpus-per-task=64/cpus-per-task=1/; /^module\|^source/d' \
        -e 's/--time=04:00:00 --signal=USR1@120/--time=2 --signal=USR1@80/' \
        -e "s/-k 4096/$settings --device reference/" > job.sh
job=$(sbatch --parsable --output job.log job.sh)
while [ -n "$(squeue -h -j "$job")" ]; do
    scontrol update "JobId=$job" StartTime=now 2> /dev/null || true  # Slurm delays a requeued job.
    sleep 2
done
grep -E "^(Stopped|Resuming)" job.log || { cat job.log; exit 1; }
same long.h5 "signalled before its time limit, and requeued"
