"""The secrets of the Compose stack. benchmarks/faults/service.py runs its services."""

import stat
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def test_prefect_and_dask_ask_for_a_secret():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    login = services["prefect"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert login.startswith("${MIV_LOGIN:?")  # Compose refuses to start without it.
    assert services["serve"]["environment"]["PREFECT_API_AUTH_STRING"] == login
    for name in services.keys() - {"prefect", "postgres"}:
        assert services[name]["environment"]["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"
    assert [port for own in services.values() for port in own.get("ports", [])] == [
        "127.0.0.1:4200:4200"
    ]


def test_accounts_reach_the_services_that_read_frames_or_fetch_weights():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "HF_TOKEN"):
        passed = {own for own in services if services[own]["environment"].get(name, "") is None}
        assert passed == {"serve", "worker", "gpu-worker"}


def test_make_adds_the_missing_secrets_and_keeps_them_private(tmp_path):
    def make():
        subprocess.run(["make", "--file", ROOT / "Makefile", ".env"], cwd=tmp_path, check=True)
        return dict(line.split("=") for line in file.read_text().splitlines())

    (file := tmp_path / ".env").write_text("POSTGRES_PASSWORD=kept")
    secrets = make()
    assert (secrets["POSTGRES_PASSWORD"], len(secrets["MIV_LOGIN"])) == ("kept", 52)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert make() == secrets
