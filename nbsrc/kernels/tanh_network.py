"""The tiled passes of `tanh_layers` as one torch operation, with two derivatives.

So the objectives stay ordinary torch code, and only the network's share of autograd's work runs in
the kernels. The plain twin is `methods.policy.PlainNetwork`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nbsrc.kernels import tanh_layers
from nbsrc.kernels.gaussian import Gaussian
from nbsrc.kernels.matrices import aligned
from nbsrc.tensors import Params

NAMES = tuple(f"{kind}{layer}" for layer in range(3) for kind in ("weight", "bias"))
_NOTHING = np.empty((0, 0, 0), np.float32)


def _array(tensor: Tensor | None) -> np.ndarray:
    """Contiguous and with three axes, so that a bias is a matrix of one row."""
    values = _NOTHING if tensor is None else np.ascontiguousarray(tensor.numpy(force=True))
    return values if values.ndim == 3 else values.reshape(len(values), 1, -1)


def arrays(tensors: Iterable[Tensor | None]) -> tanh_layers.Arrays:
    """Tensors as the kernels take them. Contiguous ones share their memory, and can be filled."""
    return tuple(map(_array, tensors))


def padded_weights(params: Params) -> tanh_layers.Arrays:
    """Every task's weights with aligned rows, for a loop that goes from one task to another."""

    def padded(weights: np.ndarray) -> np.ndarray:
        tasks, rows, columns = weights.shape
        copy = aligned(tasks * rows, columns, np.float32).reshape(tasks, rows, -1)
        copy[..., :columns], copy[..., columns:] = weights, 0
        return copy

    return tuple(map(padded, arrays(params[name] for name in NAMES)))


def _room_for_hidden(x: Tensor, weights: tuple[Tensor, ...]) -> Tensor:
    tasks, steps, _ = x.shape
    room = aligned(tasks * steps, weights[0].shape[2], np.float32)
    return torch.from_numpy(room.reshape(tasks, steps, -1))


def _room_for_outputs(x: Tensor, weights: tuple[Tensor, ...]) -> Tensor:
    return torch.empty(len(x), weights[-1].shape[1], x.shape[1])


def _forward(x: Tensor, weights: tuple[Tensor, ...], hidden: Iterable[Tensor | None]) -> Tensor:
    outputs = _room_for_outputs(x, weights)
    tanh_layers.forward(arrays(weights), _array(x), arrays(hidden), _array(outputs))
    return outputs


def _backward(
    saved: tuple[Tensor, ...],
    slope: Tensor,
    hidden_slopes: Iterable[Tensor | None],
    kept: Tensor | None = None,
) -> tuple[Tensor, ...]:
    x, h0, h1, *weights = saved
    gradient = [torch.empty(weight.shape) for weight in weights[:-1]] + [slope.sum(2)]
    tanh_layers.backward(
        arrays(weights),
        _array(x),
        arrays([h0, h1]),
        _array(slope),
        arrays(hidden_slopes),
        _array(kept),
        arrays(gradient),
    )
    return tuple(gradient)


class _Forward(torch.autograd.Function):
    """(x, *weights) → outputs, h₀, h₁. A second derivative comes back through all three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        hidden = _room_for_hidden(x, weights), _room_for_hidden(x, weights)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, *hidden, *weights)
        return _forward(x, weights, hidden), *hidden

    @staticmethod
    def backward(ctx: Any, *slopes: Any) -> tuple[Tensor | None, ...]:
        (slope, *hidden_slopes), saved = slopes, ctx.saved_tensors
        if slope is None:
            slope = _room_for_outputs(saved[0], saved).zero_()
        if not torch.is_grad_enabled():
            return None, *_backward(saved, slope, hidden_slopes)
        if any(given is not None for given in hidden_slopes):
            raise NotImplementedError("The kernels have no third derivative: pass kernels=False.")
        return None, *_Backward.apply(slope, *saved)


class _Backward(torch.autograd.Function):
    """(the outputs' slope, x, h₀, h₁, *weights) → the gradient, as something to differentiate."""

    @staticmethod
    def forward(ctx: Any, slope: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
        kept = _room_for_hidden(saved[0], saved[3:])
        ctx.save_for_backward(slope, kept, *saved)
        return _backward(saved, slope, [None, None], kept)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *direction: Tensor) -> tuple[Tensor | None, ...]:
        slope, kept, x, h0, h1, *weights = ctx.saved_tensors
        by_slope, by_W1, by_W2 = (torch.empty(v.shape) for v in (slope, weights[2], weights[4]))
        by_hidden = _room_for_hidden(x, direction), _room_for_hidden(x, direction)
        tanh_layers.second_order(
            arrays(weights),
            arrays(direction),
            _array(x),
            arrays([h0, h1]),
            _array(slope),
            _array(kept),
            _array(by_slope),
            arrays(by_hidden),
            arrays([by_W1, by_W2]),
        )
        return by_slope, None, *by_hidden, None, None, by_W1, None, by_W2, None


@dataclass
class TiledNetwork:
    """An `methods.policy.PolicyNetwork` for float32. No gradient reaches the observations."""

    choices: tuple[int, ...] = ()

    def gaussian(self, mean: Tensor, std: Tensor) -> Gaussian:
        return Gaussian(mean, std)

    def __call__(self, params: Params, observations: Tensor) -> Tensor:
        weights = tuple(params[name] for name in NAMES)
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in weights):
            return _Forward.apply(observations, *weights)[0].mT
        return _forward(observations, weights, [None, None]).mT

    def linearised(
        self, params: Params, observations: Tensor
    ) -> tuple[Tensor, Callable[[Params], Tensor]]:
        weights = tuple(params[name] for name in NAMES)
        outputs, *hidden = _Forward.apply(observations, *weights)
        fixed, x, h = arrays(weights), _array(observations), arrays(hidden)

        def change(direction: Params) -> Tensor:
            result = torch.empty_like(outputs)
            tanh_layers.change(fixed, arrays(direction[k] for k in NAMES), x, h, _array(result))
            return result.mT

        return outputs.mT, change
