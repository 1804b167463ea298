"""Real slurmctld and slurmd, with no authentication, and so on 127.0.0.1 alone."""

import getpass
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil

from commands import ACTIVE

CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2
PartitionName=single Nodes=one Default=YES State=UP
PartitionName=pair Nodes=one,two State=UP
"""


@contextmanager
def cluster(folder):
    """Yields the environment in which Slurm's commands reach it."""
    host = socket.gethostname().partition(".")[0]
    # Slurm listens where the host's name points.
    assert socket.gethostbyname(socket.gethostname()) == "127.0.0.1", "map it in /etc/hosts"
    with ExitStack() as probes:
        sockets = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [probe.getsockname()[1] for probe in sockets]
    conf = folder / "slurm.conf"
    conf.write_text(CONF.format(host=host, ports=ports, user=getpass.getuser(), folder=folder))
    env = ACTIVE | {"SLURM_CONF": str(conf), "PATH": f"{ACTIVE['PATH']}:/usr/sbin"}
    commands = [["slurmctld"], ["slurmd", "-N", "one"], ["slurmd", "-N", "two"]]
    with (folder / "daemons.log").open("w") as log:
        daemons = [subprocess.Popen([*c, "-D"], env=env, stdout=log, stderr=log) for c in commands]
    try:
        until(lambda: slurm(env, "sinfo", "-hp", "pair", "-o", "%t %D") == "idle 2", *daemons)
        sockets = [one for d in daemons for one in psutil.Process(d.pid).net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        yield env
        slurm(env, "scancel", "--me")
        until(lambda: not slurm(env, "squeue", "-h"))
    finally:
        slurm(env, "scancel", "--me")
        for daemon in daemons:
            daemon.terminate()
        for daemon in daemons:
            daemon.wait()


def slurm(env, *command):
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()


def until(found, *processes):
    """Waits for something, which cannot come once one of the processes has ended."""
    for _ in range(6000):
        if value := found():
            return value
        assert all(process.poll() is None for process in processes)
        time.sleep(0.1)
    raise AssertionError("it never came")
