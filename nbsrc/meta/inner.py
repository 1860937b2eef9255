"""MAML's inner step, w′ = w − α∇f(w), and gradients through it."""

from collections.abc import Callable

import torch
from torch import Tensor

Params = dict[str, Tensor]


def tracked(params: Params) -> Params:
    """The same values as new leaves: gradients stop here and never reach the caller's tensors."""
    return {name: value.detach().requires_grad_() for name, value in params.items()}


def detached(params: Params) -> Params:
    """The same values, cut from every gradient."""
    return {name: value.detach() for name, value in params.items()}


def per_task(params: Params, tasks: int) -> Params:
    """A view of `params` with a leading task axis, along which `adapt` moves each task alone."""
    return {name: value.expand(tasks, *value.shape) for name, value in params.items()}


def gradient(value: Tensor, params: Params, *, differentiable: bool = False) -> Params:
    """∇ Σvalue with respect to `params`; zero for those that `value` does not use."""
    slopes = torch.autograd.grad(
        value.sum(), list(params.values()), create_graph=differentiable, materialize_grads=True
    )
    return dict(zip(params, slopes, strict=True))


def adapt(
    loss: Callable[[Params], Tensor],
    params: Params,
    alpha: float,
    *,
    steps: int = 1,
    second_order: bool = True,
) -> Params:
    """Take `steps` gradient steps on `loss` and return the new parameters.

    `loss` may give one value for each entry of leading axes that `params` share, such as tasks.
    A later gradient passes through the step as I − α∇²f. Without `second_order` the step's
    gradient is a constant and that factor is I: first-order MAML.
    """
    params = {k: v if v.requires_grad else v.detach().requires_grad_() for k, v in params.items()}
    with torch.enable_grad():
        for _ in range(steps):
            slopes = gradient(loss(params), params, differentiable=second_order)
            params = {name: params[name].sub(slopes[name], alpha=alpha) for name in params}
    return params
