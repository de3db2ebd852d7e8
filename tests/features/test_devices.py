"""Choosing a device, and sharing out cards. The cards are stand-ins, and the workers are forks."""

import multiprocessing
import uuid

import pytest
import torch

from features.devices import choose_device, exact_float32, worker_device
from storage import InputError


@pytest.fixture
def start_worker(monkeypatch):
    names = [uuid.uuid4().hex for _ in range(3)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    pools = []

    def start():
        pools.append(multiprocessing.get_context("fork").Pool(1))
        return pools[-1]

    yield start
    for pool in pools:
        pool.terminate()


def test_each_card_gets_a_worker_before_any_gets_two(start_worker):
    workers = [start_worker() for _ in range(4)]
    for _ in range(2):  # A worker keeps its card.
        assert [worker.apply(worker_device, ["cuda"]).index for worker in workers] == [0, 1, 2, 0]
    workers[1].terminate()
    assert start_worker().apply(worker_device, ["auto"]).index == 1
    assert start_worker().apply(worker_device, ["cuda:2"]).index == 2


def test_a_worker_whose_card_fails_does_not_take_the_cpu(start_worker, monkeypatch):
    def old_driver(size, device):
        raise RuntimeError("The driver is too old.")

    monkeypatch.setattr(torch, "ones", old_driver)
    with pytest.raises(InputError, match="too old"):
        start_worker().apply(worker_device, ["auto"])


def test_a_device_that_is_not_there_is_refused():
    assert choose_device("cpu").type == "cpu"
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        choose_device("cuda:99")


def test_a_card_that_is_counted_and_cannot_be_used_gives_way_to_the_cpu(monkeypatch):
    def old_driver(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", old_driver)
    said = []
    assert choose_device("auto", said.append).type == "cpu"
    assert "driver on your system is too old.). The CPU is used" in said[0]
    with pytest.raises(InputError, match=r"too old.*choose the device cpu"):
        choose_device("cuda")


@pytest.mark.parametrize("chosen", ["tf32", "ieee"])
def test_float32_is_exact_on_a_card_whatever_other_code_has_chosen(request, chosen):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, chosen
    request.addfinalizer(lambda: setattr(convolutions, "fp32_precision", before))
    with exact_float32(torch.device("cuda"), "float32"):
        assert convolutions.fp32_precision == "ieee"
    with exact_float32(torch.device("cuda"), "bfloat16"):
        assert convolutions.fp32_precision == chosen
