"""Which device a supervised run works on, and moving its state there."""

import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from nbsrc.machine import cores
from nbsrc.parameters import BadInput
from nbsrc.problems.problem import Problem
from nbsrc.problems.supervised import SupervisedProblem

MEMORY = 1_200_000_000  # Bytes. A CPU runs no more episodes at once than fit in them, or one.


def _cuda_fault() -> str | None:
    """Why a GPU that torch lists cannot compute: it may be too old, or held by another process."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except Exception as error:  # torch raises several kinds, by where the start-up fails.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def choose_device(device: str, problem: SupervisedProblem) -> str:
    """`auto` means CUDA where it works, unless the problem is too small to gain from it."""
    worth_it = "images" in problem.traits or problem.episode_memory > 0
    if device == "cpu" or (device == "auto" and not (worth_it and torch.cuda.is_available())):
        return "cpu"
    fault = _cuda_fault() if torch.cuda.is_available() else "torch finds no CUDA device here"
    if fault and device == "cuda":
        raise BadInput(f'device is "cuda", but that cannot be used ({fault}). Use "auto" or "cpu".')
    if fault:
        warnings.warn(f"The GPU cannot be used ({fault}), so the CPU will work.", stacklevel=2)
    return "cpu" if fault else "cuda"


def default_processes(device: str, problems: Iterable[Problem]) -> int:
    """One process for each core, or one in all where they would share a GPU and its memory."""
    supervised = {id(p): p for p in problems if isinstance(p, SupervisedProblem)}.values()
    return 1 if any(choose_device(device, p) == "cuda" for p in supervised) else cores()


def moved_to(device: str, tensors: dict[str, Any]) -> dict[str, Any]:
    """Nested dicts and lists, with their tensors on `device`."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return moved_to(device, value)
        if isinstance(value, list):
            return list(map(moved, value))
        return value.to(device) if isinstance(value, torch.Tensor) else value

    return {name: moved(value) for name, value in tensors.items()}


def repeatable(device: str, module: torch.nn.Module) -> AbstractContextManager[Any]:
    """Hold cuDNN to full precision, and to algorithms that give the same numbers each time."""
    if device == "cpu":
        return nullcontext()
    # Its recurrent layers have no second derivative, and in eval mode no first.
    enabled = not any(isinstance(layer, torch.nn.RNNBase) for layer in module.modules())
    return torch.backends.cudnn.flags(enabled=enabled, deterministic=True, allow_tf32=False)
