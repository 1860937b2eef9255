"""The CUDA graph against its plain twin: on a stand-in everywhere, and on a GPU where there is one.

This file needs nothing from conftest.py, so `pytest --noconftest` runs it without Jupyter.
"""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nbsrc
from nbsrc.data import omniglot
from nbsrc.learners import cuda_graph, supervised

METHODS = ["joint", "maml", "tr-maml"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
needs_omniglot = pytest.mark.skipif(not omniglot.is_present(), reason="needs Omniglot")
PROBLEMS = ["photos", pytest.param("omniglot", marks=needs_omniglot)]


class Tape(TorchDispatchMode):
    """A CPU's stand-in for a CUDA graph: the same operations on the same memory, and no Python."""

    # These pass values between Python and a tensor, which a recording does not allow.
    FORBIDDEN = ("_local_scalar_dense", "is_nonzero", "item", "equal", "nonzero", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in self.FORBIDDEN, operation
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, result in self.operations:
            again = tree_leaves(operation(*args, **kwargs))
            for held, value in zip(tree_leaves(result), again, strict=True):
                if torch.is_tensor(held) and held.data_ptr() != value.data_ptr():  # Not a view.
                    held.data.copy_(value)


@pytest.fixture
def tapes(monkeypatch):
    """Training takes a GPU's path on the CPU, under another of its names. Gives the recordings."""
    made = []

    def record(work):
        with Tape() as tape:
            outputs = work()
        for value in tree_leaves(outputs):  # A real recording computes nothing.
            value.data.fill_(torch.nan)
        made.append(tape)
        return tape.replay, outputs

    monkeypatch.setattr(supervised, "choose_device", lambda *_: "cpu:0")
    monkeypatch.setattr(cuda_graph, "record", record)
    return made


@pytest.fixture
def train(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    rng = np.random.default_rng(0)
    for task, label, index in np.ndindex(5, 3, 3):
        (folder := tmp_path / "photos" / f"task{task}" / str(label)).mkdir(0o777, True, True)
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(
            folder / f"{index}.png"
        )

    def run(problem, method, device="auto", **settings):
        if problem == "photos":
            problem = nbsrc.ImageFolder(tmp_path / "photos", size=16)
        how = {"preset": "smoke", "iterations": 3, "ways": 3, "M": 2, "queries": 2}
        how |= {"device": device, "out": tmp_path / device, "progress": False}
        return nbsrc.train(problem, method, **how | settings)

    return run


def assert_same(first, second):
    assert first.history.equals(second.history)
    torch.testing.assert_close(first.parameters, second.parameters, rtol=0, atol=0)


def stop_after_two(done, total):
    if done == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_replaying_one_recording_trains_as_the_plain_path_does(train, tapes, problem, method):
    replayed, plain = train(problem, method), train(problem, method, kernels=False)
    assert [tape.replays for tape in tapes] == [3]
    assert_same(replayed, plain)


def test_a_resumed_run_records_again_and_loses_nothing(train, tapes):
    with pytest.raises(KeyboardInterrupt):
        train("photos", "tr-maml", progress=stop_after_two)
    assert_same(train("photos", "tr-maml"), train("photos", "tr-maml", kernels=False))
    assert [tape.replays for tape in tapes] == [2, 1]


def test_the_users_code_is_never_recorded(train, tapes):
    train("photos", "maml", model=nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 3)))
    train("photos", nbsrc.Method("still", adapt=lambda loss, params, settings: params))
    assert not tapes


def test_the_stand_in_refuses_what_a_recording_would():
    with pytest.raises(AssertionError, match=r"scalar|item"), Tape():
        float(torch.ones(2).sum())


@needs_cuda
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_gpu_trains_and_scores_as_a_cpu_does(train, problem, method):
    on_gpu, on_cpu = train(problem, method, "cuda"), train(problem, method, "cpu")
    assert_same(on_gpu, train(problem, method, "cuda", kernels=False))
    assert {value.device.type for value in on_gpu.parameters.values()} == {"cpu"}
    np.testing.assert_allclose(on_gpu.history["loss"], on_cpu.history["loss"], rtol=0.01)
    scores = [on_gpu.evaluate(device=name, episodes=20)["score"] for name in ("cuda", "cpu")]
    np.testing.assert_allclose(*scores, atol=0.02)


@needs_cuda
def test_a_run_resumes_on_a_gpu(train):
    with pytest.raises(KeyboardInterrupt):
        train("photos", "tr-maml", "cuda", progress=stop_after_two)
    assert_same(
        train("photos", "tr-maml", "cuda"), train("photos", "tr-maml", "cuda", name="whole")
    )
