"""The bare encoder in each stock runtime, on one core. None of them reads or writes a file."""

import io
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from features.devices import autocast
from features.graphs import openvino
from features.settings import Precision

BATCH = 2  # On one core, larger batches are no faster.

Run = Callable[[], object]


def _torch(model: nn.Module, batch: Tensor, precision: Precision) -> Run:
    model.to(memory_format=torch.channels_last)
    batch = batch.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def run() -> Tensor:
        with autocast(batch.device, precision):
            return model(batch)

    return run


def _compiled(model: nn.Module, batch: Tensor, precision: Precision) -> Run:
    return _torch(torch.compile(model, options={"freezing": True}), batch, precision)


def _onnx_runtime(model: nn.Module, batch: Tensor, _precision: Precision) -> Run:
    """It has no bfloat16 convolutions for x86, so this is float32."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    exported, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(model, (batch,), exported, input_names=["pixels"], dynamo=False)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"pixels": batch.numpy()})


def _openvino(model: nn.Module, batch: Tensor, precision: Precision) -> Run:
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    graph = openvino().convert_model(model, example_input=batch, input=list(batch.shape))
    compiled = openvino().compile_model(graph, "CPU", settings)
    return lambda: compiled(np.asarray(batch))


PEERS = {
    "torch": _torch,
    "torch.compile": _compiled,
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
}


@cache
def _prepared(peer: str, model: str, weights: str, precision: Precision) -> Run:
    network = timm.create_model(model).eval()
    network.load_state_dict(load_file(weights))
    network.reset_classifier(0)
    with warnings.catch_warnings(action="ignore"):
        return PEERS[peer](network, torch.rand(BATCH, 3, 224, 224), precision)


def run_bare(peer: str, model: str, weights: str, precision: Precision, frames: int) -> None:
    """Put this many frames through the model. A process's first call also prepares it."""
    run = _prepared(peer, model, weights, precision)
    for _ in range(frames // BATCH):
        run()
