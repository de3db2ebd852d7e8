"""A row of the table of `make bench`, and how much of its work is matrix products."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from features.graphs import graphs_of, openvino
from features.settings import EncoderSpec

_PRODUCTS = {"Convolution", "FullyConnected", "MatMul", "ScaledDotProductAttention"}


class Row(NamedTuple):
    work: str
    against: str
    measured: str
    products: float | None = None
    """The share of our processor time that goes to the network's matrix products."""


def share_of_products(work: Callable[[], object]) -> float:
    """Return the share of some work in torch. The whole is timed apart from the slow profiler."""
    with torch.profiler.profile() as profile:
        work()
    products = sum(op.self_cpu_time_total for op in profile.key_averages() if op.key == "aten::mm")
    start = time.perf_counter()
    work()
    return products / 1e6 / (time.perf_counter() - start)


def share_in_graph(spec: EncoderSpec, weights: Path) -> float:
    """Return the share of a network's own time in OpenVINO, in float32."""
    runtime, shape = openvino(), (8, 3, spec.image_size, spec.image_size)
    (graph,), core = graphs_of(spec.in_precision("float32"), weights, shape, None), runtime.Core()
    model = core.read_model(graph.structure.tobytes(), runtime.Tensor(graph.weights))
    settings = {"PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for _ in range(5):
        request.infer(np.random.default_rng(0).random(shape, np.float32))
    steps = [(step.node_type, step.real_time.total_seconds()) for step in request.profiling_info]
    return sum(own for kind, own in steps if kind in _PRODUCTS) / sum(own for _, own in steps)
