"""Dask workers as SLURM jobs.

dask-jobqueue starts the scheduler and writes the job script. The jobs are submitted and watched
here, because dask-jobqueue does not notice a job that ends before its worker has connected.
"""

import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import distributed
from prefect import Task

from features.settings import Precision
from flows.runtime.progress import tell, warn
from flows.runtime.workers.local import KEEP_MEMORY, NO_DASHBOARD
from flows.runtime.workers.relay import Relay
from flows.runtime.workers.settings import Slurm
from storage.errors import InputError, missing_extra
from storage.wording import plural

DEFAULT_JOBS = 4
_POLL_SECONDS = 10  # Administrators ask that squeue is not called in a tight loop.
_FALSE_STARTS = 3
_LOG_LINES = 8
# The reasons for which a job would wait in the queue for ever.
_HOPELESS = ("PartitionTimeLimit", "PartitionConfig", "BadConstraints", "Invalid", "PerJob")


def check_slurm() -> None:
    """Raise unless this machine can submit jobs."""
    if find_spec("dask_jobqueue") is None:
        raise missing_extra("slurm", "The setting slurm")
    if not shutil.which("sbatch"):
        raise InputError(
            "The settings ask for SLURM, but this machine has no sbatch. Run the command on a "
            "login node, or remove slurm from the settings."
        )


class SlurmPool:
    """Jobs with one worker each. They are submitted when work arrives, and replaced as they end."""

    # Nodes can differ, and a run with nothing to do must not wait in the queue to ask one.
    precision: Precision = "float32"

    def __init__(self, stack: ExitStack, slurm: Slurm, *, jobs: int | None, folder: Path) -> None:
        """`folder` gets the jobs' logs, and for as long as the run lasts, their keys."""
        check_slurm()
        self._stack, self._slurm, self._folder = stack, slurm, folder
        self.count, self.has_gpu = jobs or DEFAULT_JOBS, slurm.gpus > 0
        self._jobs: set[str] = set()
        self._connected: set[str] = set()
        self._false_starts, self._next_poll, self._last_told = 0, 0.0, ""

    def threads(self, *, alone: bool) -> int:
        return self._slurm.cores

    def submit(
        self, task: Task[..., Any], calls: Sequence[dict[str, Any]], *, gpu: bool
    ) -> AbstractContextManager[list[Any]]:
        self._fill(len(calls))
        return self._relay.submit(task, calls, gpu=gpu, at_once=self.count)

    def tend(self, *, gpu: bool, pending: int) -> None:
        self._relay.pass_on_messages()
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        try:
            listed = _call("squeue", "--me", "--all", "--noheader", "--format=%i %T %r")
        except InputError as error:  # A busy controller. The jobs run on.
            self._tell_once(str(error))
            return
        queue = {line.split()[0]: line.split(maxsplit=2)[1:] for line in listed.splitlines()}
        for job in sorted(self._jobs):
            if job not in queue or queue[job][0] == "COMPLETING":
                self._ended(job)
        reasons = [queue[job][1] for job in self._jobs if queue[job][0] == "PENDING"]
        if hopeless := [why for why in reasons if any(word in why for word in _HOPELESS)]:
            raise InputError(
                f"SLURM will never start these jobs ({hopeless[0]}). Ask for less wall_time, "
                "memory or cores, or for another partition or account."
            )
        if reasons and len(reasons) == len(self._jobs):
            self._tell_once(f"Waiting in SLURM's queue ({', '.join(sorted(set(reasons)))}).")
        self._fill(pending)

    def _ended(self, job: str) -> None:
        self._jobs.remove(job)
        log = self._folder / f"job-{job}.log"
        if job in self._connected:
            self._false_starts = 0
        elif log.exists() or not self._connected:  # Else it was cancelled in the queue.
            self._false_starts += 1
        if self._false_starts >= _FALSE_STARTS:
            lines = log.read_text(errors="replace").splitlines() if log.exists() else []
            ending = (
                "\n".join([f"{log} ends:", *lines[-_LOG_LINES:]]) if lines else "It has no log."
            )
            raise InputError(
                f"SLURM's jobs keep ending before their workers connect, last job {job}. {ending}\n"
                "The nodes must see this Python and the workspace at the same paths, and reach "
                "this machine: see slurm.setup and slurm.interface."
            )
        tell(f"SLURM job {job} has ended. Its unfinished work goes to another.")

    def _fill(self, pending: int) -> None:
        """Submit jobs until there is one for each pending task, or as many as were asked for."""
        script, new = self._script, []
        log = str(self._folder).replace("%", "%%") + "/job-%j.log"
        while len(self._jobs) < min(self.count, pending):
            try:
                answer = _call("sbatch", "--parsable", f"--output={log}", script=script)
            except InputError as error:
                if not (self._jobs or self._connected):
                    raise
                self._tell_once(str(error))  # A quota or a busy controller. Try again later.
                break
            new.append(answer.strip().partition(";")[0])
            self._jobs.add(new[-1])
        if new:
            tell(f"Submitted {plural(len(new), 'SLURM job')}: {', '.join(new)}.")

    def _tell_once(self, message: str) -> None:
        if message != self._last_told:
            tell(message)
        self._last_told = message

    def _cancel(self) -> None:
        try:
            if self._jobs:
                _call("scancel", "--quiet", *self._jobs)
        except InputError as error:
            warn(f"{error} The jobs end by themselves, since their scheduler is gone.")

    @cached_property
    def _relay(self) -> Relay:
        client = distributed.Client(self._cluster, set_as_default=False)
        return Relay(self._stack.enter_context(client))

    @cached_property
    def _script(self) -> str:
        # dask-jobqueue does not quote the paths of the keys.
        keys = f"{self._folder}/.dask-jobqueue"
        return self._cluster.job_script().replace(keys, shlex.quote(keys))

    @cached_property
    def _cluster(self) -> Any:
        from dask_jobqueue import SLURMCluster

        slurm = self._slurm
        self._folder.mkdir(parents=True, exist_ok=True)
        place = {} if slurm.interface else {"host": socket.gethostname()}
        environment = KEEP_MEMORY | {"OMP_NUM_THREADS": str(slurm.cores)}
        arguments = "--name $SLURM_JOB_ID --memory-limit 0 --dashboard-address 127.0.0.1:0"
        try:
            cluster = SLURMCluster(
                job_name="polyp-miv",
                queue=slurm.partition,
                account=slurm.account,
                walltime=slurm.wall_time,
                job_cpu=slurm.cores,
                job_mem=slurm.memory,
                job_extra_directives=[*["--gres=gpu:1"] * slurm.gpus, *slurm.options],
                job_script_prologue=[
                    *(f"export {name}={value}" for name, value in environment.items()),
                    *slurm.setup,
                ],
                # -P keeps a flows.py in the working folder from hiding this package.
                python=f"exec {shlex.quote(sys.executable)} -P",
                cores=1,  # One task at a time, which uses all of the job's cores.
                processes=1,
                memory=slurm.memory,
                nanny=False,
                worker_extra_args=[
                    arguments,
                    "--no-dashboard",
                    *["--resources GPU=1"] * slurm.gpus,
                ],
                interface=slurm.interface,
                scheduler_options=NO_DASHBOARD | place,
                # Whoever can talk to a scheduler can run code, and a cluster has other users.
                security=True,
                shared_temp_directory=str(self._folder),
                silence_logs="critical",
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"Cannot start the scheduler for SLURM's jobs ({error}). Check slurm.interface."
            ) from None
        self._stack.callback(self._remove_keys)
        self._stack.enter_context(cluster)
        self._stack.callback(self._cancel)
        cluster.scheduler.add_plugin(_Arrivals(self._connected))
        return cluster

    def _remove_keys(self) -> None:
        for key in ("ca_file", "cert", "key"):
            with suppress(AttributeError):
                getattr(self._cluster, f"_job_{key}").close()


class _Arrivals(distributed.SchedulerPlugin):
    """Notes the name of each worker that connects, which is its job's id."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def add_worker(self, scheduler: distributed.Scheduler, worker: str) -> None:
        self._names.add(str(scheduler.workers[worker].name))


def _call(*command: str, script: str = "") -> str:
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"SLURM's {command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
