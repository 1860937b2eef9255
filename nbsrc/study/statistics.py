"""Statistics over seeds: Gao & Sener's compilation and Welch's test (A.1), and intervals."""

from typing import NamedTuple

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


class Interval(NamedTuple):
    """An estimate with its 95% interval, whose ends are NaN where one seed is all there is."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        span = "" if np.isnan(self.low) else f" ({self.low:.3g} to {self.high:.3g})"
        return f"{self.estimate:.3g}{span}"

    @property
    def sign(self) -> int:
        """+1 or −1 where the whole interval lies on that side of zero, and else 0."""
        return int(self.low > 0) - int(self.high < 0)


def mean_interval(values: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    """Student's interval for the mean of independent values. Give differences for a paired one."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return Interval(float(sample[0]) if len(sample) else np.nan, np.nan, np.nan)
    half = stats.t.ppf((1 + confidence) / 2, len(sample) - 1) * stats.sem(sample)
    return Interval(*map(float, sample.mean() + np.array([0, -half, half])))


def drs_lead(scores: pd.DataFrame, drs: str, maml: str) -> pd.DataFrame:
    """For each problem, number of samples and of test updates: DRS's `lead`, and its `confidence`.

    Takes a sweep's rows. Where the two methods kept unequally many seeds, the fewer count.
    """
    where = ["problem", "samples", "updates"]
    compiled = compile_seeds(scores, ["method", *where]).set_index(where)
    a, b = (compiled[compiled["method"] == method] for method in (drs, maml))
    pairs = a.join(b, how="inner", suffixes=("_a", "_b"))
    confidence = [
        prob_better(p.mean_a, p.std_a, p.mean_b, p.std_b, n)
        if (n := min(p.seeds_a, p.seeds_b)) > 1
        else np.nan
        for p in pairs.itertuples()
    ]
    return pairs.assign(lead=pairs["mean_a"] - pairs["mean_b"], confidence=confidence)[
        ["lead", "confidence"]
    ].reset_index()
