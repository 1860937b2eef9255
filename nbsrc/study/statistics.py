"""Gao & Sener's statistics (A.1): scores compiled over seeds, and Welch's test."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from nbsrc.parameters import BadInput, check

CONFIDENCE = 0.95


def prob_better(
    mean_a: ArrayLike, std_a: ArrayLike, mean_b: ArrayLike, std_b: ArrayLike, seeds: int
) -> np.ndarray | float:
    """Welch's confidence that a's true mean is above b's: F_ν(t), with t and ν from (14).

    The supplement prints 1 − F_ν(t), which is the p-value (erratum G1). With no spread at all
    the answer is 0, ½ or 1. Arrays broadcast.
    """
    if check("seeds", seeds) < 2:
        raise BadInput("seeds must be at least 2: one seed says nothing about the spread.")
    if np.any(np.less(std_a, 0)) or np.any(np.less(std_b, 0)):
        raise BadInput("std_a and std_b must not be negative.")
    gap = np.subtract(mean_a, mean_b)
    a, b = np.square(std_a) / seeds, np.square(std_b) / seeds
    with np.errstate(divide="ignore", invalid="ignore"):
        confidence = stats.t.cdf(gap / np.sqrt(a + b), (seeds - 1) * (a + b) ** 2 / (a**2 + b**2))
    return np.where(a + b == 0, (1 + np.sign(gap)) / 2, confidence)[()]


def compile_seeds(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Compile rows of `mean`, `std` and `tasks`, one a seed, into `mean`, `std` and `seeds`.

    By the law of total variance, σ² = var(R) + mean(V): R is a seed's mean score over its tasks
    and V = std²/tasks is the variance of that mean. Variances divide by n, as in the authors' code.
    """
    groups = scores.assign(within=scores["std"] ** 2 / scores["tasks"]).groupby(by, sort=False)
    variance = groups["mean"].var(ddof=0) + groups["within"].mean()
    columns = {"mean": groups["mean"].mean(), "std": variance**0.5, "seeds": groups["mean"].count()}
    return pd.DataFrame(columns).reset_index()
