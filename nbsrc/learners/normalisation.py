"""Batch normalisation under which no query sees another."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from nbsrc.parameters import BadInput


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


class SupportStatistics(TorchFunctionMode):
    """In its block, a batch norm that would use its batch's statistics uses the support's.

    Pass the support through the model, set `on_queries`, and pass the queries. It takes the place
    of the function `batch_norm`, not of the layers, so their subclasses and hooks still act.
    """

    def __init__(self) -> None:
        super().__init__()
        self.on_queries = False
        # A queue for each layer, since one may be used more than once in a pass.
        self._seen: dict[int, deque[tuple[Tensor, Tensor]]] = defaultdict(deque)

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
            variance, mean = seen.popleft()
        elif x.numel() == x.shape[1]:
            raise BadInput("Batch norm needs at least 2 examples to adapt on, but it has 1.")
        else:
            mean = x.mean(axes := [0, *range(2, x.ndim)], keepdim=True)
            variance = (x - mean).square().mean(axes, keepdim=True)
            if not self.on_queries:
                seen.append((variance, mean))
        scale, shift = (variance + eps).rsqrt(), torch.zeros_like(mean)
        if weight is not None:
            scale = scale * weight.view_as(mean)
        if bias is not None:
            shift = bias.view_as(mean)
        return torch.addcmul(shift - mean * scale, x, scale)
