"""docker-compose.yml's own commands and health checks, as plain processes on loopback.

Usage: python -m benchmarks.faults.service POSTGRES_BIN

It runs `prefect deployment run study/default` against PostgreSQL, a Dask scheduler and a worker,
compares the results with a local run's, and checks that Prefect and Dask ask for their secrets.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import distributed
import httpx
import yaml

from benchmarks.faults.trials import Trials

POSTGRES_PORT = "54329"
COMPOSE = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())


class Services:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, self._password = folder, stack, f"miv:{secrets.token_hex()}"
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "DO_NOT_TRACK": "1",
        }

    def start_postgres(self, programs: Path) -> None:
        home, user = self._folder / "postgres", "postgres" if os.geteuid() == 0 else None
        home.mkdir(parents=True)
        (home / "password").write_text(self._password)
        if user:
            shutil.chown(home, user)

        def run(program: str, *arguments: str) -> None:
            options = {"env": {"PGPASSWORD": self._password}, "stdout": subprocess.DEVNULL}
            subprocess.run(
                [programs / program, *arguments], user=user, cwd=home, check=True, **options
            )

        login = ["-U", "prefect", "-A", "scram-sha-256", "--pwfile=password"]
        run("initdb", "-D", "data", "-E", "UTF8", *login)
        listening = f"-p {POSTGRES_PORT} -h 127.0.0.1 -k {home}"
        run("pg_ctl", "-D", "data", "-l", "log", "-o", listening, "start")
        self._stack.callback(run, "pg_ctl", "-D", "data", "stop")
        run("createdb", "-h", "127.0.0.1", "-p", POSTGRES_PORT, "-U", "prefect", "prefect")

    def variables(self, name: str) -> dict[str, str]:
        own = COMPOSE["services"][name]["environment"].items()
        return self.environment | {key: self._on_loopback(value) for key, value in own if value}

    def start(self, name: str) -> None:
        """Start a service, and wait for its health check."""
        service = COMPOSE["services"][name]
        command = list(map(self._on_loopback, service["command"]))
        if name == "worker":
            command += ["--host", "127.0.0.1"]
        log = self._stack.enter_context((self._folder / f"{name}.log").open("w"))
        process = subprocess.Popen(command, env=self.variables(name), stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        check = list(map(self._on_loopback, service["healthcheck"]["test"][1:]))
        deadline = time.monotonic() + 600
        while subprocess.run(check, env=self.environment, capture_output=True).returncode:
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{name} is not healthy: see {log.name}")
            time.sleep(2)
        print(f"{name} is healthy", flush=True)

    def _on_loopback(self, text: str) -> str:
        text = re.sub(r"\$\{(POSTGRES_PASSWORD|MIV_LOGIN).*\}", self._password, text)
        text = re.sub(r"\$\{\w+:-(.*)\}", r"\1", text)
        text = re.sub(
            r"^(postgres|0\.0\.0\.0)$|(?<=//)(prefect|scheduler)|^(?=:\d)", "127.0.0.1", text
        )
        text = text.replace("dask scheduler", "dask scheduler --host 127.0.0.1")
        text = re.sub(
            "/workspace|/inbox|/result|/home/miv", lambda found: f"{self._folder}{found[0]}", text
        )
        return POSTGRES_PORT if text == "5432" else text


def main(postgres: Path) -> None:
    folder = Path(tempfile.mkdtemp(prefix="miv-compose-"))
    print(f"Working in {folder}, which is kept if this fails.", flush=True)
    folder.chmod(0o711)  # PostgreSQL runs as a user of its own.
    (folder / "home/miv/keys").mkdir(parents=True)
    (folder / "inbox").mkdir()
    trials = Trials(folder)
    with ExitStack() as stack:
        services = Services(folder, stack)
        services.start_postgres(postgres)
        for name in ("prefect", "scheduler", "serve", "worker"):
            services.start(name)
        command = ["prefect", "deployment", "run", "study/default", "--watch"]
        command += [f"--param=cohort={folder}/manifest.csv", f"--param=config={folder}/run.yaml"]
        subprocess.run(command, env=services.variables("serve"), check=True)
        _check_secrets_are_needed()
    trials.compare(folder / "workspace")
    print("The results are those of a local run.")
    shutil.rmtree(folder)


def _check_secrets_are_needed() -> None:
    assert httpx.post("http://127.0.0.1:4200/api/flow_runs/filter").status_code == 401
    assert httpx.get("http://127.0.0.1:8787/json/identity.json").status_code == 404
    with suppress(OSError), distributed.Client("tcp://127.0.0.1:8786", timeout=3):
        raise AssertionError("The scheduler takes a client that has no key.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
