"""A model's parameters as a dict of tensors, and the few things that we do with such dicts."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor

from nbsrc.rules import BadInput

Params = dict[str, Tensor]


def tracked(params: Params) -> Params:
    """The same values as new leaves: gradients stop here and never reach the caller's tensors."""
    return {name: value.detach().requires_grad_() for name, value in params.items()}


def detached(params: Params) -> Params:
    """The same values, cut from every gradient."""
    return {name: value.detach() for name, value in params.items()}


def per_task(params: Params, tasks: int) -> Params:
    """A view of `params` with a leading task axis, along which each task can adapt alone."""
    return {name: value.expand(tasks, *value.shape) for name, value in params.items()}


def gradient(value: Tensor, params: Params, *, differentiable: bool = False) -> Params:
    """∇ Σvalue with respect to `params`; zero for those that `value` does not use."""
    slopes = torch.autograd.grad(
        value.sum(), list(params.values()), create_graph=differentiable, materialize_grads=True
    )
    return dict(zip(params, slopes, strict=True))


def moved(params: Params, direction: Params, rate: float) -> Params:
    """params + rate · direction."""
    return {name: value.add(direction[name], alpha=rate) for name, value in params.items()}


def pull_back(outputs: Params, inputs: Params, v: Params, differentiable: bool = False) -> Params:
    """vᵀ ∂outputs/∂inputs. The graph stays, for the next product."""
    products = torch.autograd.grad(
        list(outputs.values()),
        list(inputs.values()),
        [v[name] for name in outputs],
        retain_graph=True,
        create_graph=differentiable,
        materialize_grads=True,
    )
    return dict(zip(inputs, products, strict=True))


def push_forward(outputs: Params, inputs: Params) -> Callable[[Params], Params]:
    """v → ∂outputs/∂inputs · v.

    A backward pass is linear in the slope that it starts from, and is the transpose of the map that
    we want. So a backward pass through it applies that map.
    """
    slopes = tracked(outputs)
    transposed = pull_back(outputs, inputs, slopes, differentiable=True)
    return lambda v: pull_back(transposed, slopes, v)


def summed(parts: Iterable[Params]) -> Params:
    """Add dicts of tensors, such as the gradients of groups of tasks, in the order given."""
    return reduce(lambda total, part: {name: total[name] + part[name] for name in total}, parts)


def concatenated(parts: Iterable[Params]) -> Params:
    """Join dicts of tensors along their task axis, in the order given."""
    listed = list(parts)
    return {name: torch.cat([part[name] for part in listed]) for name in listed[0]}


class Overflow(FloatingPointError):
    """Our own numbers overflowed, as against an error that the user's code raised."""


class BlowUp(Overflow, BadInput):
    """A task's physics blew up. Training ends as diverged, and an evaluation refuses the task."""


def require_finite(what: str, *values: Tensor) -> None:
    """Raise Overflow on NaN, or on a size whose square overflows, as Adam's would."""
    entries = torch.cat([value.flatten() for value in values])
    if not math.isfinite(entries.dot(entries).item()):
        raise Overflow(f"{what} overflowed or became NaN")
