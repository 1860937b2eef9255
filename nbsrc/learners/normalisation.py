"""Batch normalisation under which no query sees another."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from nbsrc.parameters import BadInput

# Running statistics count for as much as this many values of the support. Ten rows of a table say
# little about a mean, and a few images, with hundreds of values for each channel, say a lot.
PRIOR = 100


def batch_norms(module: nn.Module) -> dict[str, _BatchNorm]:
    """A module's batch norm layers, by name."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, _BatchNorm)}


def is_pretrained_and_frozen(layer: _BatchNorm) -> bool:
    """Whether its running statistics have seen data, and it is in eval mode or cannot learn."""
    if layer.running_mean is None or layer.running_var is None:
        return False
    seen_data = bool(layer.running_mean.any() or (layer.running_var != 1).any())
    frozen = layer.affine and not any(value.requires_grad for value in layer.parameters())
    return seen_data and (frozen or not layer.training)


class Moments(NamedTuple):
    """Of each channel, from `size` values."""

    mean: Tensor
    variance: Tensor
    size: int


def _moments(x: Tensor, running_mean: Tensor | None, running_var: Tensor | None) -> Moments:
    """Those of a batch, pooled with running statistics as if these came from `PRIOR` values."""
    mean, count = x.mean(axes := [0, *range(2, x.ndim)], keepdim=True), x.numel() // x.shape[1]
    variance = (x - mean).square().mean(axes, keepdim=True)
    if running_mean is None or running_var is None:
        if count == 1:
            raise BadInput(
                "Batch norm without running statistics needs at least 2 examples to adapt on."
            )
        return Moments(mean, variance, count)
    share, gap = PRIOR / (PRIOR + count), running_mean.view_as(mean) - mean
    variance = (1 - share) * (variance + share * gap.square()) + share * running_var.view_as(mean)
    return Moments(mean + share * gap, variance, count + PRIOR)


class WarmStart(TorchFunctionMode):
    """In its block, running statistics average their first batches alike.

    With its momentum alone, a layer would take tens of iterations to forget its starting 0 and 1.
    `batch` counts from 1.
    """

    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch = batch

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.batch_norm:
            kwargs = kwargs | {"momentum": max(kwargs["momentum"], 1 / self.batch)}
        return func(*args, **(kwargs or {}))


class SupportStatistics(TorchFunctionMode):
    """In its block, a batch norm that would use its batch's statistics uses the support's.

    They are pooled with the layer's running statistics, if it has any. Without those, a unit that
    is constant on the support would divide a query by nearly zero. So if `bounded`, a query lies
    at most as far out as it could by joining the support's n values: √n standard deviations.

    Pass the support through the model, set `on_queries`, and pass the queries. It takes the place
    of the function `batch_norm`, not of the layers, so their subclasses and hooks still act.
    """

    def __init__(self, bounded: bool) -> None:
        super().__init__()
        self.bounded, self.on_queries = bounded, False
        # A queue for each layer, since one may be used more than once in a pass.
        self._seen: dict[int, deque[Moments]] = defaultdict(deque)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = self._batch_norm if func is nn.functional.batch_norm else func
        return call(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if not training:
            return nn.functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        seen = self._seen[id(weight if running_mean is None else running_mean)]
        if self.on_queries and seen:  # Stochastic depth may have skipped it on the support.
            mean, variance, count = seen.popleft()
            if self.bounded and running_mean is None:
                reach = (count * (variance + eps)).sqrt()
                x = x.clamp(mean - reach, mean + reach)
        else:
            mean, variance, _ = moments = _moments(x, running_mean, running_var)
            if not self.on_queries:
                seen.append(moments)
        scale, shift = (variance + eps).rsqrt(), torch.zeros_like(mean)
        if weight is not None:
            scale = scale * weight.view_as(mean)
        if bias is not None:
            shift = bias.view_as(mean)
        return torch.addcmul(shift - mean * scale, x, scale)
