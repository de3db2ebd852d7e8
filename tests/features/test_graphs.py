"""An encoder gives the same embeddings through OpenVINO as through torch."""

import gc
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from features.encoder import Encoder
from features.graphs import Graph

CPU = torch.device("cpu")


def encoded(encoder, frames):
    return np.concatenate([batch for batch, _ in encoder.encode(frames)])


@pytest.fixture(scope="module")
def traced(checkpoint):
    found = checkpoint(image_size=96)
    return found, Encoder(replace(found.spec, layers=(2, "output"), turns=2), found.files, CPU)


def test_a_network_that_cannot_be_traced_runs_in_torch_with_the_same_values(
    traced, frames, monkeypatch
):
    found, encoder = traced
    monkeypatch.setattr(Graph, "of", lambda *_: 1 / 0)
    plain = Encoder(encoder.spec, found.files, CPU)
    assert (bool(encoder.graphs), plain.graphs) == (True, {})
    np.testing.assert_allclose(encoded(encoder, frames[:7]), encoded(plain, frames[:7]), atol=1e-4)


def test_a_cpu_without_bfloat16_emulates_it_in_torch(traced, monkeypatch):
    found, encoder = traced
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    reduced = encoder.spec.in_precision("bfloat16")
    assert Encoder(reduced, found.files, CPU, graphs=encoder.graphs).graphs == {}


def test_a_graph_that_gives_other_values_is_not_used(traced, monkeypatch):
    (found, encoder), trace = traced, Graph.of
    monkeypatch.setattr(
        Graph, "of", lambda net, example: trace(torch.nn.Sequential(net, torch.nn.Tanh()), example)
    )
    assert Encoder(encoder.spec, found.files, CPU).graphs == {}


def test_kept_graphs_need_no_weights_and_no_value_depends_on_threads_or_batches(traced, frames):
    before, (_, encoder) = torch.get_num_threads(), traced
    torch.set_num_threads(3)
    again = Encoder(encoder.spec, [None], CPU, graphs=encoder.graphs)
    torch.set_num_threads(before)
    np.testing.assert_array_equal(encoded(again, frames[::-1])[::-1], encoded(encoder, frames))


def test_tracing_again_gives_the_same_bytes_and_frees_the_network(traced):
    def modules():
        return sum(issubclass(type(one), torch.nn.Module) for one in gc.get_objects())

    found, encoder = traced
    gc.collect()
    before, again = modules(), Encoder(encoder.spec, found.files, CPU)
    assert modules() == before
    np.testing.assert_equal(again.graphs, encoder.graphs)


def test_openvinos_telemetry_is_its_own_inert_stub():
    code = (
        "from features.graphs import openvino; openvino();"
        "from openvino.tools.ovc.telemetry_utils import tm; print(tm.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("_stub\n")
