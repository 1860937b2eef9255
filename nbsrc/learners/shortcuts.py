"""Turns off those of torch's shortcuts that meta-learning cannot differentiate through.

Each saves time or memory, and none changes what a model computes beyond rounding.
"""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint

_LOCK, _SWITCHES, _holders = threading.Lock(), ExitStack(), 0


def _call_once(function: Callable[..., Any], _: bool, *inputs: Any) -> Any:
    return function(*inputs)


def _around_nothing(*_: Any, **__: Any) -> Iterator[None]:
    yield


def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / torch.norm_except_dim(direction, 2, dim))


def _hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    value = nn.functional.relu6(input + 3) / 6
    return input.copy_(value) if inplace else value


def _switch_off(switches: ExitStack) -> None:
    # Fused attention has no second derivative, and the fused transformer layer has no first.
    switches.enter_context(sdpa_kernel(SDPBackend.MATH))
    attention = torch.backends.mha
    switches.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
    attention.set_fastpath_enabled(False)
    # Activation checkpointing would run its layers again in the backward pass, when they no longer
    # hold the task's parameters. torch has no switch for it, so both of its forms are stood in for.
    stand_ins: dict[str, Any] = {
        "CheckpointFunction": SimpleNamespace(apply=_call_once),
        "_checkpoint_without_reentrant_generator": _around_nothing,
    }
    switches.enter_context(mock.patch.multiple(checkpoint, **stand_ins))
    # The fused weight norm has a wrong second derivative, and the fused hard sigmoid has none.
    for owner in (torch, sys.modules[nn.utils.weight_norm.__module__]):
        switches.enter_context(mock.patch.object(owner, "_weight_norm", _weight_norm))
    switches.enter_context(mock.patch.object(nn.functional, "hardsigmoid", _hardsigmoid))


@contextmanager
def no_shortcuts() -> Iterator[None]:
    """The switches belong to the whole process, so the last thread to leave puts them back."""
    global _holders
    with _LOCK:
        if not _holders:
            _switch_off(_SWITCHES)
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _SWITCHES.close()


def plain_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, with dense gradients, and without torch.compile or DataParallel."""
    # Pruning and the older weight norm keep a computed weight, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return _unwrapped(copy.deepcopy(module, computed)).cpu()


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel) or "_orig_mod" in module._modules:
        return _unwrapped(next(module.children()))
    module._compiled_call_impl = None  # Left by module.compile().
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        module.sparse = False
    for name, layer in module._modules.items():
        module._modules[name] = None if layer is None else _unwrapped(layer)
    return module
