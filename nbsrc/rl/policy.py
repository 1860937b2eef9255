"""A tanh network as a policy: a diagonal Gaussian's mean, or the logits of discrete actions.

Parameters carry a leading task axis, so that each task can act with its own adapted copy.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal

from nbsrc.meta.inner import Params, per_task
from nbsrc.rl.family import Family

MIN_LOG_STD = math.log(1e-6)


def initial_policy(family: Family, rng: np.random.Generator) -> Params:
    """Glorot-uniform weights, zero biases and unit noise, with no task axis yet."""
    sizes = (family.observation_size, family.hidden, family.hidden, family.action_size)
    params = {} if family.discrete else {"log_std": torch.zeros(family.action_size)}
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


def network(params: Params, observations: Tensor) -> Tensor:
    """[task, step, observation] → means or logits, [task, step, action]."""
    x = observations
    for layer in range(3):
        x = torch.baddbmm(params[f"bias{layer}"][:, None], x, params[f"weight{layer}"])
        x = Tanh.apply(x) if layer < 2 else x
    return x


def standard_deviation(params: Params) -> Tensor:
    """Of the Gaussian, [task, 1, action]: learned, and the same in every state."""
    return params["log_std"].clamp(min=MIN_LOG_STD).exp()[:, None]


def heads(params: Params, observations: Tensor) -> Params:
    """All that π depends on: the network's `output` and, for a Gaussian, its `log_std`."""
    noise = {"log_std": params["log_std"]} if "log_std" in params else {}
    return {"output": network(params, observations)} | noise


def from_heads(heads: Params) -> Distribution:
    """The Gaussian or the categorical distribution that they describe."""
    if "log_std" not in heads:
        return Categorical(logits=heads["output"], validate_args=False)
    normal = Normal(heads["output"], standard_deviation(heads), validate_args=False)
    return Independent(normal, 1, validate_args=False)


def distribution(params: Params, observations: Tensor) -> Distribution:
    """π(· | observation), with batch shape [task, step]."""
    return from_heads(heads(params, observations))


def sample_actions(params: Params, observations: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw from π, with noise from `rng`."""
    mean = network(params, observations)
    if "log_std" not in params:
        return (mean + torch.from_numpy(rng.gumbel(size=mean.shape))).argmax(-1)
    return mean + standard_deviation(params) * torch.from_numpy(
        rng.standard_normal(mean.shape, dtype=np.float32)
    )


@dataclass(frozen=True)
class AdaptedPolicy:
    """A policy for one task."""

    family: Family
    parameters: Params

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The environment's action: the likeliest one, or with `rng` a draw, as in training."""
        params = per_task(self.parameters, 1)
        seen = torch.from_numpy(self.family.features(observation)).float()[None, None]
        action = (
            distribution(params, seen).mode if rng is None else sample_actions(params, seen, rng)
        )
        return self.family.control(action[0, 0].numpy())
