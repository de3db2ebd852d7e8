"""What docs/python.md promises. A later release may add to these, and may take nothing away."""

import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

STAGE = "cohort preset config workspace name"
PROMISED = {
    "storage:FeatureStore.open": "path",
    "storage:FeatureStore.list": "self",
    "storage.store.exploring.searchable:SearchableSet.select": "self patient polyp frame",
    "storage.store.exploring.searchable:SearchableSet.nearest": "self patient polyp frame k",
    "storage.store.exploring.searchable:SearchableSet.lazy": "self",
    "flows:Matcher.load": "folder device",
    "flows:Matcher.verify": "self query bag",
    "flows:Matcher.identify": "self detections hidden_share skip_unreadable min_confidence",
    "flows.study:study.fn": STAGE,
    "flows.pretrain:pretrain.fn": STAGE,
    "flows.extract:extract.fn": STAGE,
    "flows.train:train.fn": STAGE,
    "flows.aggregate:aggregate.fn": "workspace name",
    "flows.identify:identify.fn": "detections matcher out hidden_share device skip_unreadable",
    "flows.intake:intake.fn": "inbox out matcher",
    "flows.refresh:refresh.fn": "workspace retrain",
}


def python_without(modules, code):
    """Run code in a process in which these modules cannot be imported."""
    block = f"import sys; sys.modules.update(dict.fromkeys({modules.split()}))\n"
    root = Path(__file__).parents[1]
    return subprocess.check_output([sys.executable, "-c", block + code], text=True, cwd=root)


@pytest.mark.parametrize(("name", "parameters"), PROMISED.items())
def test_a_promised_call_keeps_its_parameters(name, parameters):
    module, attributes = name.split(":")
    found = import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    promised = parameters.split()
    assert list(inspect.signature(found).parameters)[: len(promised)] == promised


def test_help_imports_nothing_heavy():
    code = "from flows.cli.main import app; app(['--help'])"
    assert "apply-review" in python_without("torch prefect pandas numpy zarr", code)


def test_the_gpu_benchmark_needs_only_torch_and_timm():
    absent = "zarr xarray dask distributed prefect pydantic pandas scipy sklearn psutil"
    output = python_without(absent, "from benchmarks.speed.gpu import main; main(smoke=True)")
    assert all(line in output for line in ["heads speedup", "extraction share", "SimCLR share"])
