"""docker-compose.yml's own commands and health checks, as plain processes on loopback.

Usage: python -m benchmarks.faults.service CLINICDB FOLDER POSTGRES_BIN

It runs `prefect deployment run study/default` on ClinicDB against PostgreSQL, a Dask scheduler and
two workers, and leaves FOLDER/workspace to compare with a local run's.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

POSTGRES_PORT = "54329"
COMPOSE = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())


class Services:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, self._password = folder, stack, secrets.token_urlsafe()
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

        run(
            "initdb",
            "-D",
            "data",
            "-U",
            "prefect",
            "-E",
            "UTF8",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
        )
        run(
            "pg_ctl",
            "-D",
            "data",
            "-l",
            "log",
            "-o",
            f"-p {POSTGRES_PORT} -h 127.0.0.1 -k {home}",
            "start",
        )
        self._stack.callback(run, "pg_ctl", "-D", "data", "stop")
        run("createdb", "-h", "127.0.0.1", "-p", POSTGRES_PORT, "-U", "prefect", "prefect")

    def start(self, name: str, *, health_port: str = "8790") -> None:
        """Start a service, and wait for its health check. Replicas need a port each."""
        service = COMPOSE["services"][name]

        def here(text: str) -> str:
            return self._on_loopback(text).replace("8790", health_port)

        command = [here(word) for word in service["command"]]
        command += ["--host", "127.0.0.1"] if command[0] == "dask" else []
        own = {key: here(value) for key, value in service.get("environment", {}).items()}
        log = self._stack.enter_context((self._folder / f"{name}-{health_port}.log").open("w"))
        process = subprocess.Popen(command, env=self.environment | own, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        check, deadline = (
            [here(word) for word in service["healthcheck"]["test"][1:]],
            time.monotonic() + 180,
        )
        while subprocess.run(check, env=self.environment, capture_output=True).returncode:
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{name} is not healthy: see {log.name}")
            time.sleep(2)
        print(f"{name} is healthy", flush=True)

    def _on_loopback(self, text: str) -> str:
        text = re.sub(r"\$\{POSTGRES_PASSWORD.*\}", self._password, text)
        text = re.sub(r"\$\{\w+:-(.*)\}", r"\1", text)
        text = re.sub(
            r"^(postgres|0\.0\.0\.0)$|(?<=//)(prefect|scheduler)|^(?=:\d)", "127.0.0.1", text
        )
        text = re.sub("^(/workspace|/home/miv)", lambda found: f"{self._folder}{found[0]}", text)
        return POSTGRES_PORT if text == "5432" else text


def main(clinicdb: Path, folder: Path, postgres: Path) -> None:
    with ExitStack() as stack:
        services = Services(folder, stack)
        services.start_postgres(postgres)
        for name in ("prefect", "scheduler", "serve"):
            services.start(name)
        for port in ("8790", "8791"):
            services.start("worker", health_port=port)
        subprocess.run(
            [
                "prefect",
                "deployment",
                "run",
                "study/default",
                "-p",
                f"cohort={clinicdb / 'manifest.csv'}",
                "--watch",
            ],
            env=services.environment | {"PREFECT_API_URL": "http://127.0.0.1:4200/api"},
            check=True,
        )
    print((folder / "workspace/studies/quick/tables.md").read_text())


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
