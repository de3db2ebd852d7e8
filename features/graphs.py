"""Running a frozen network with OpenVINO, which on a CPU is about 1.6 times as fast as torch.

A graph is only ever traced on this machine, from checked weights. None is taken from a matcher,
which may have come from another site.
"""

import gc
import sys
import tempfile
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from features.networks import load_frozen
from features.settings import EncoderSpec, Precision
from storage.errors import InputError
from storage.files.bundles import read_bundle, write_bundle
from storage.files.identity import fingerprint

_TYPES = {"float32": "f32", "bfloat16": "bf16"}


class Graph(NamedTuple):
    """A network in OpenVINO's format, for batches of one fixed shape."""

    structure: np.ndarray  # XML, as bytes.
    weights: np.ndarray  # Bytes.

    @classmethod
    def of(cls, network: nn.Module, example: Tensor) -> "Graph":
        """Trace a network on an example batch. Raises whatever torch or OpenVINO raise."""
        runtime = openvino()
        from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
            # `_traced` checks the graph. Torch's own check would take longer than the tracing.
            traced = TorchScriptPythonDecoder(
                network, example_input=example, trace_kwargs={"check_trace": False}
            )
            model = runtime.convert_model(traced, example_input=example, input=list(example.shape))
            model.set_friendly_name("network")
            for number, operation in enumerate(model.get_ordered_ops()):
                operation.set_friendly_name(str(number))  # The given names differ from run to run.
            runtime.save_model(model, Path(folder, "graph.xml"), compress_to_fp16=False)
            return cls(*(np.fromfile(Path(folder, f"graph.{end}"), "u1") for end in ("xml", "bin")))


class CompiledGraph:
    """A graph that is ready for this CPU. Up to `threads` threads may call it at once.

    Each call computes on one core, so its result does not depend on the number of cores, and no
    thread waits for another on a busy machine.
    """

    def __init__(self, graph: Graph, precision: Precision, threads: int) -> None:
        runtime = openvino()
        core, self._requests = runtime.Core(), threading.local()
        model = core.read_model(graph.structure.tobytes(), runtime.Tensor(graph.weights))
        settings = {
            "INFERENCE_PRECISION_HINT": _TYPES[precision],
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        self._model = core.compile_model(model, "CPU", settings)

    def __call__(self, batch: Tensor) -> Tensor:
        if not hasattr(self._requests, "own"):
            self._requests.own = self._model.create_infer_request()
        values = batch.contiguous().numpy()
        return torch.from_numpy(self._requests.own.infer(values, share_inputs=True)[0])


def graphs_of(
    spec: EncoderSpec, weights: Path, shape: tuple[int, ...], cache: Path | None
) -> list[Graph]:
    """Return a graph of each stage of a network, for batches of this shape."""
    if cache:
        versions = version("polyp-miv"), version("openvino")
        kept = cache / f"{fingerprint(spec.in_precision('float32'), shape, versions)}.safetensors"
        with suppress(InputError, OSError):
            arrays, record = read_bundle("graphs", kept)
            return [
                Graph(*(arrays[f"{stage}.{name}"] for name in Graph._fields))
                for stage in range(record["stages"])
            ]
    example = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    graphs = _traced(load_frozen(spec, weights), example)
    gc.collect()  # Tracing leaves torch's copy of the weights in a reference cycle.
    if cache:
        arrays = {
            f"{stage}.{name}": array
            for stage, graph in enumerate(graphs)
            for name, array in graph._asdict().items()
        }
        with suppress(OSError):  # With no cache, it only starts more slowly.
            write_bundle("graphs", kept, arrays, {"stages": len(graphs)})
    return graphs


@torch.no_grad()
def _traced(modules: Sequence[nn.Module], example: Tensor) -> list[Graph]:
    """Trace each stage, and raise unless its graph gives what torch gives on another input."""
    graphs = []
    for module in modules:
        graphs.append(Graph.of(module, example))
        other = example.flip(-1)
        found, expected = CompiledGraph(graphs[-1], "float32", 1)(other), module(other)
        if not (found - expected).norm() <= 1e-3 * expected.norm():
            raise ValueError("its graph gives other values")
        example = expected.contiguous()
    return graphs


@cache
def openvino() -> Any:
    """Import OpenVINO without its telemetry, which would otherwise report every import."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
