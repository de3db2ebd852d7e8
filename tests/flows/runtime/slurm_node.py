"""A real SLURM with one node, on loopback, from the packages slurmctld, slurmd and munge."""

import getpass
import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=1
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES MaxTime=8:00:00
"""


@contextmanager
def slurm_node():
    """Yield the variables with which SLURM's commands find the node. Its GPU is only a name."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (home / "spool").mkdir()
        (home / "key").touch(0o600)
        (home / "key").write_bytes(secrets.token_bytes(64))
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (home / "slurm.conf").write_text(
            CONFIGURATION.format(
                host=socket.gethostname().split(".")[0],
                ports=[_free_port(), _free_port()],
                user=getpass.getuser(),
                home=home,
            )
        )
        variables = {"SLURM_CONF": str(home / "slurm.conf")}
        log = stack.enter_context((home / "log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)

        def ask(*command):
            environment = os.environ | variables
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        def until(condition):
            deadline = time.monotonic() + 90
            while not condition():
                assert time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.2)

        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "p", "seed-file": "s"}
        start("munged", "--foreground", "--force", *(f"--{k}={home / v}" for k, v in files.items()))
        until((home / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: ask("sinfo", "--noheader", "--format=%T").strip() == "idle")
        try:
            yield variables
        finally:
            ask("scancel", "--me")
            until(lambda: not ask("squeue", "--noheader"))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
