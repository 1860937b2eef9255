"""What independent replicas say about an expectation, and how surely."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from nbsrc.parameters import BadInput

FEWEST_TRIALS = 64


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: float
    error: float


def check_trials(trials: int) -> None:
    """Refuse a number of replicas whose standard error is itself too noisy to judge by."""
    if trials < FEWEST_TRIALS:
        raise BadInput(f"trials must be at least {FEWEST_TRIALS} for a verdict, not {trials}.")


def mean(samples: Tensor) -> Estimate:
    """The mean of one number from each replica."""
    return Estimate(samples.mean().item(), samples.std().item() / len(samples) ** 0.5)


def exponent(x: Sequence[float], values: ArrayLike, errors: ArrayLike) -> Estimate:
    """The k of the least-squares fit values ∝ x^k, from independent estimates and their errors."""
    centred = np.log(x) - np.log(x).mean()
    weights, values = centred / (centred @ centred), np.asarray(values)
    return Estimate(
        float(weights @ np.log(values)), float(np.hypot.reduce(weights * errors / values))
    )


def regret(F: Tensor, p: Tensor) -> Estimate:
    """max_q Eφ(w^τ, q) − Eφ(w^τ, p^τ), from the task losses F and weights p [T, replica, n].

    The maximum stands outside the expectation: one worst task serves all times and replicas.
    """
    worst = F.mean((0, 1)).argmax()
    return mean((F[..., worst] - (p * F).sum(-1)).mean(0))
