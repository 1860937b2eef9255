"""A diagonal Gaussian policy whose mean is a tanh network, as functions of its parameters.

Parameters carry a leading task axis, so that each task can act with its own adapted copy.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal

from nbsrc.meta.inner import Params
from nbsrc.rl.family import Family

MIN_LOG_STD = math.log(1e-6)


def initial_policy(family: Family, rng: np.random.Generator) -> Params:
    """Glorot-uniform weights, zero biases and unit noise, with no task axis yet."""
    sizes = (family.observation_size, family.hidden, family.hidden, family.action_size)
    params = {"log_std": torch.zeros(family.action_size)}
    for layer, shape in enumerate(pairwise(sizes)):
        limit = math.sqrt(6 / sum(shape))
        params[f"weight{layer}"] = torch.from_numpy(rng.uniform(-limit, limit, shape)).float()
        params[f"bias{layer}"] = torch.zeros(shape[1])
    return params


def network(params: Params, observations: Tensor) -> Tensor:
    """[task, step, observation] → the mean actions, [task, step, action]."""
    x = observations
    for layer in range(3):
        x = torch.baddbmm(params[f"bias{layer}"][:, None], x, params[f"weight{layer}"])
        x = x.tanh() if layer < 2 else x
    return x


def _std(params: Params) -> Tensor:
    return params["log_std"].clamp(min=MIN_LOG_STD).exp()[:, None]


def distribution(params: Params, observations: Tensor) -> Distribution:
    """π(· | observation), with batch shape [task, step]."""
    normal = Normal(network(params, observations), _std(params), validate_args=False)
    return Independent(normal, 1, validate_args=False)


def sample_actions(params: Params, observations: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw from π, with noise from `rng`."""
    mean = network(params, observations)
    return mean + _std(params) * torch.from_numpy(rng.standard_normal(mean.shape, dtype=np.float32))
