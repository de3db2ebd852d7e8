"""Running a frozen network with OpenVINO, which on a CPU is about 1.6 times as fast as torch."""

import sys
import tempfile
import threading
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from features.settings import Precision

_TYPES = {"float32": "f32", "bfloat16": "bf16"}


class Graph(NamedTuple):
    """A network in OpenVINO's format, for batches of one fixed shape. It holds no code."""

    structure: np.ndarray  # XML, as bytes.
    weights: np.ndarray  # Bytes.

    @classmethod
    def of(cls, network: nn.Module, example: Tensor) -> "Graph":
        """Trace a network on an example batch. Raises whatever torch or OpenVINO raise."""
        runtime = openvino()
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
            model = runtime.convert_model(network, example_input=example, input=list(example.shape))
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
        self._shape = tuple(self._model.input().shape)

    def __call__(self, values: Tensor) -> Tensor:
        """Map a batch of any length. A short one is padded."""
        if not hasattr(self._requests, "own"):
            self._requests.own = self._model.create_infer_request()
        batch, outputs = np.zeros(self._shape, np.float32), []
        for part in values.split(len(batch)):
            batch[: len(part)] = part.numpy()
            output = self._requests.own.infer(batch, share_inputs=True)[0]
            outputs.append(torch.from_numpy(output[: len(part)]))
        return torch.cat(outputs)


@cache
def openvino() -> Any:
    """Import OpenVINO without its telemetry, which would otherwise report every import."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
