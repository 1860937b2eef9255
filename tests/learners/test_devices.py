"""The choice of device, against stand-ins for a GPU."""

import pytest
import torch
from torch import nn

import nbsrc
from nbsrc.learners import devices
from nbsrc.machine import hardware

OMNIGLOT, SINUSOID, ROBOT = (
    nbsrc.PROBLEMS[k] for k in ("omniglot", "sinusoid", "HopperRandParams")
)


@pytest.fixture
def broken_gpu(monkeypatch):
    """torch lists a GPU, but starting CUDA fails. Gives the list of attempts to."""
    attempts = []

    def start():
        attempts.append(1)
        raise RuntimeError("CUDA error: all CUDA-capable devices are busy\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", start)
    monkeypatch.setattr(devices, "cores", lambda: 8)
    return attempts


@pytest.mark.parametrize(("cores", "words"), [(1, "1 core"), (8, "8 cores")])
def test_results_name_the_gpu_only_once_it_has_been_used(broken_gpu, monkeypatch, cores, words):
    monkeypatch.setattr("nbsrc.machine.cores", lambda: cores)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some GPU")
    assert hardware().endswith(words)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert hardware().endswith(f"{words}, with Some GPU")


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_work_on_the_cpu_never_starts_cuda(broken_gpu, tmp_path, device):
    model = nn.Sequential(nn.Linear(1, 4), nn.Dropout(), nn.Linear(4, 1))
    given = {"preset": "smoke", "iterations": 1, "out": tmp_path, "progress": False}
    nbsrc.train("sinusoid", "maml", model=model, device=device, **given).evaluate(tasks=1)
    assert not broken_gpu


def test_auto_passes_over_a_gpu_that_cannot_be_used_and_cuda_says_why(broken_gpu):
    with pytest.warns(UserWarning, match=r"cannot be used \(CUDA error: .* busy\)"):
        assert devices.choose_device("auto", OMNIGLOT) == "cpu"
        assert devices.default_processes("auto", [OMNIGLOT]) == 8
    with pytest.raises(nbsrc.BadInput, match="busy"):
        devices.choose_device("cuda", SINUSOID)


def test_only_one_process_works_on_a_gpu(broken_gpu, monkeypatch):
    monkeypatch.setattr(devices, "_cuda_fault", lambda: None)
    assert devices.default_processes("auto", [SINUSOID, OMNIGLOT]) == 1
    assert devices.default_processes("cuda", [SINUSOID]) == 1
    assert devices.default_processes("auto", [SINUSOID, ROBOT]) == 8
    assert devices.default_processes("cuda", [ROBOT]) == 8
    assert devices.default_processes("cpu", [OMNIGLOT]) == 8
