"""A tanh network as a policy: a diagonal Gaussian's mean, the logits of discrete choices, or both.

Parameters carry a leading task axis, so that each task can act with its own adapted copy.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    Categorical,
    Distribution,
    Independent,
    Normal,
    kl_divergence,
    register_kl,
)

from nbsrc.tensors import Params, push_forward

MIN_LOG_STD = math.log(1e-6)


def initial_policy(
    sizes: tuple[int, ...], choices: tuple[int, ...], rng: np.random.Generator
) -> Params:
    """Glorot-uniform weights, zero biases and unit noise, with no task axis yet.

    `sizes` counts the observations, the units in each of two hidden layers, and the outputs. The
    last outputs are logits, as many for each discrete choice as `choices` says.
    """
    axes = sizes[-1] - sum(choices)
    params = {"log_std": torch.zeros(axes)} if axes else {}
    for layer, shape in enumerate(pairwise(sizes)):
        limit = math.sqrt(6 / sum(shape))
        params[f"weight{layer}"] = torch.from_numpy(rng.uniform(-limit, limit, shape)).float()
        params[f"bias{layer}"] = torch.zeros(shape[1])
    return params


class Tanh(torch.autograd.Function):
    """NumPy's tanh with torch's derivative. Torch's own is ten times slower on AMD processors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(y := torch.from_numpy(np.tanh(x.detach().numpy())))
        return y

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(*slopes, *ctx.saved_tensors)


class PolicyNetwork(Protocol):
    """The policy's network. Parameters and results are [task, ...]."""

    choices: tuple[int, ...]  # The options in each discrete choice.

    def __call__(self, params: Params, observations: Tensor) -> Tensor:
        """[task, step, observation] → means or logits, [task, step, action]."""

    def linearised(
        self, params: Params, observations: Tensor
    ) -> tuple[Tensor, Callable[[Params], Tensor]]:
        """The same for tracked `params`, and the map from their change to the outputs' change."""

    def gaussian(self, mean: Tensor, std: Tensor) -> Distribution:
        """The distribution of actions around these outputs."""


@dataclass
class PlainNetwork:
    """In ordinary torch operations, of any precision."""

    choices: tuple[int, ...] = ()

    def __call__(self, params: Params, observations: Tensor) -> Tensor:
        x = observations
        for layer in range(3):
            x = torch.baddbmm(params[f"bias{layer}"][:, None], x, params[f"weight{layer}"])
            x = Tanh.apply(x) if layer < 2 else x
        return x

    def linearised(
        self, params: Params, observations: Tensor
    ) -> tuple[Tensor, Callable[[Params], Tensor]]:
        outputs = self(params, observations)
        layers = {k: v for k, v in params.items() if re.fullmatch(r"(weight|bias)\d", k)}
        change = push_forward({"output": outputs}, layers)
        return outputs, lambda direction: change(direction)["output"]

    def gaussian(self, mean: Tensor, std: Tensor) -> Distribution:
        return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)


def standard_deviation(params: Params) -> Tensor:
    """Of the Gaussian, [task, 1, action]: learned, and the same in every state."""
    return params["log_std"].clamp(min=MIN_LOG_STD).exp()[:, None]


def heads(output: Tensor, params: Params) -> Params:
    """All that π depends on: the network's `output` and, for a Gaussian, its `log_std`."""
    return {"output": output} | ({"log_std": params["log_std"]} if "log_std" in params else {})


class Compound(Distribution):
    """An action of independent parts: a Gaussian's axes, if any, and then each choice's index."""

    def __init__(self, gaussian: list[Distribution], choices: list[Distribution]) -> None:
        super().__init__(choices[0].batch_shape, validate_args=False)
        self.gaussian, self.choices = gaussian, choices

    def log_prob(self, value: Tensor) -> Tensor:
        numbers, indices = value.tensor_split([-len(self.choices)], dim=-1)
        terms = [part.log_prob(numbers) for part in self.gaussian]
        terms += [part.log_prob(indices[..., k]) for k, part in enumerate(self.choices)]
        return torch.stack(terms).sum(0)


@register_kl(Compound, Compound)
def _divergence(p: Compound, q: Compound) -> Tensor:
    terms = map(kl_divergence, p.gaussian + p.choices, q.gaussian + q.choices)
    return torch.stack(list(terms)).sum(0)


def from_heads(network: PolicyNetwork, heads: Params) -> Distribution:
    """The Gaussian, the categorical distribution, or the product of those that they describe."""
    output, continuous = heads["output"], "log_std" in heads
    if not network.choices:
        return network.gaussian(output, standard_deviation(heads))
    means, *logits = output.split([output.shape[-1] - sum(network.choices), *network.choices], -1)
    choices: list[Distribution] = [Categorical(logits=part, validate_args=False) for part in logits]
    if len(choices) == 1 and not continuous:
        return choices[0]
    gaussian = [network.gaussian(means, standard_deviation(heads))] if continuous else []
    return Compound(gaussian, choices)


def distribution(network: PolicyNetwork, params: Params, observations: Tensor) -> Distribution:
    """π(· | observation), with batch shape [task, step]."""
    return from_heads(network, heads(network(params, observations), params))


def draw_actions(params: Params, outputs: Tensor, noise: np.ndarray) -> Tensor:
    """A draw from a Gaussian π, given standard normal noise."""
    return outputs + standard_deviation(params) * torch.from_numpy(noise)
