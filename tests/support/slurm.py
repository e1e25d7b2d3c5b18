"""A real one-node Slurm cluster of the test's own, on free loopback ports."""

import os
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from .fake_pods import free_port
from tests.support.waiting import wait_for

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "squeue", "scancel", "scontrol", "sinfo")


def _obstacle(node):
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"Slurm is not installed (no {missing[0]})"
    if os.geteuid() != 0:
        return "Slurm's daemons need root"
    try:
        loopback = socket.gethostbyname(node).startswith("127.")
    except OSError:
        loopback = False
    return None if loopback else f"the daemons would listen on the address of {node}, which is not loopback"


def _configuration(home, node):
    settings = {
        "ClusterName": "cliphivetest",
        "SlurmUser": "root",
        # Loopback only.
        "SlurmctldHost": f"{node}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        # Nothing is shared with a Slurm that the machine may have.
        "AuthInfo": f"socket={home}/munge.socket",
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home,
        "SlurmctldPidFile": home / "slurmctld.pid",
        "SlurmdPidFile": home / "slurmd.pid",
        # No control groups, accounting or mail, and more hardware than there is.
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MailProg": shutil.which("true"),
        "SlurmdParameters": "config_overrides",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "GresTypes": "gpu",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "ReturnToService": 2,
        "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs=8 RealMemory=50000 Gres=gpu:2",
        "PartitionName": "test Nodes=ALL Default=YES State=UP",
    }
    limits = {"small": "MaxCPUsPerNode=5 MaxMemPerNode=20000", "lean": "MaxMemPerCPU=4000"}
    more = "".join(f"PartitionName={name} Nodes=ALL State=UP {limit}\n" for name, limit in limits.items())
    return "".join(f"{name}={value}\n" for name, value in settings.items()) + more


class Cluster:
    def __init__(self, home):
        self.environment = {"SLURM_CONF": str(home / "slurm.conf")}
        self.log = home / "daemons.log"

    def run(self, *command, check=True):
        environment = os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=check).stdout

    def queue(self):
        """The state of each job or task that has not ended, by id."""
        return dict(line.split() for line in self.run("squeue", "-hr", "-o", "%i %T").splitlines())

    def clear(self):
        if jobs := self.queue():
            self.run("scancel", *jobs, check=False)
        wait_for(lambda: not self.queue())


@contextmanager
def open_cluster():
    node = socket.gethostname().partition(".")[0]
    if obstacle := _obstacle(node):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(obstacle)
    with ExitStack() as stack:
        # Not below pytest's folder, whose long name would not fit in a socket's address.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        cluster = Cluster(home)
        (home / "slurm.conf").write_text(_configuration(home, node))
        for index in range(2):
            os.mknod(home / f"gpu{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)  # noqa: PTH116
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        log = stack.enter_context(cluster.log.open("wb"))

        def start(*command):
            daemon = subprocess.Popen(
                command,
                env=os.environ | cluster.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "--force", *(f"--{flag}={home}/munge.{end}" for flag, end in files.items()))
        wait_for((home / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: cluster.run("sinfo", "-h", "-o", "%t", check=False).strip() == "idle")
        stack.callback(cluster.clear)
        yield cluster
