"""Statistics over seeds: Gao & Sener's compilation and Welch's test (A.1), and intervals."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from nbsrc.parameters import BadInput, check

CONFIDENCE = 0.95


def prob_better(
    mean_a: ArrayLike, std_a: ArrayLike, mean_b: ArrayLike, std_b: ArrayLike, seeds: int
) -> np.ndarray | float:
    """Welch's confidence that a's true mean is above b's: F_ν(t), with t and ν from (14).

    The supplement prints 1 − F_ν(t), which is the p-value (erratum G1). With no spread at all
    the answer is 0, ½ or 1. Arrays broadcast. Given sample standard deviations, which divide by
    seeds − 1, it is SciPy's Welch test.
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


def worst_score(first: ArrayLike, second: ArrayLike, higher_is_better: bool) -> np.ndarray:
    """The worst task's score, from two scores of each task. Tasks lie along the last axis.

    The worst of many noisy scores is too bad, since it picks unlucky episodes along with the hard
    task. So the first scores pick the task and the second score it, then the other way round. If a
    task has only one score, it serves as both, and this is the plain worst, as in the papers.
    """
    a, b, sign = np.asarray(first), np.asarray(second), 1 if higher_is_better else -1
    by_a, by_b = ((sign * scores).argmin(-1, keepdims=True) for scores in (a, b))
    return (np.take_along_axis(b, by_a, -1) + np.take_along_axis(a, by_b, -1))[..., 0] / 2


def readable(value: float, digits: int = 3) -> str:
    """A number to these significant digits, except that 26,000 is not written as 2.6e+04."""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"


class Interval(NamedTuple):
    """An estimate with its 95% interval, whose ends are NaN where one seed is all there is."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        estimate, low, high = map(readable, self)
        return estimate if np.isnan(self.low) else f"{estimate} ({low} to {high})"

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


def _welch(a: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The difference of two samples' means, its standard error, and Welch's degrees of freedom.

    Seeds lie along the last axis. One seed says nothing about the spread, and gives NaN.
    """
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    gap, m, n = a.mean(axis=-1) - b.mean(axis=-1), a.shape[-1], b.shape[-1]
    if min(m, n) < 2:
        return gap, gap * np.nan, gap * np.nan
    u, v = a.var(axis=-1, ddof=1) / m, b.var(axis=-1, ddof=1) / n
    with np.errstate(invalid="ignore"):
        freedom = (u + v) ** 2 / (u**2 / (m - 1) + v**2 / (n - 1))
    return gap, np.sqrt(u + v), np.where(u + v == 0, 1, freedom)


def welch_interval(a: ArrayLike, b: ArrayLike) -> Interval:
    """Welch's interval for a's true mean minus b's, from one independent value a seed."""
    gap, error, freedom = _welch(a, b)
    half = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return Interval(float(gap), float(gap - half), float(gap + half))


def welch_confidence(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Welch's confidence that a's true mean is above b's, from the seeds' sample variances."""
    gap, error, freedom = _welch(a, b)
    with np.errstate(divide="ignore", invalid="ignore"):
        return special.stdtr(freedom, np.where(gap == 0, 0, gap / error))


def drs_lead(scores: pd.DataFrame, drs: str, maml: str) -> pd.DataFrame:
    """For each problem, number of samples and of test updates: DRS's `lead`, and its `confidence`.

    Takes the rows of one evaluation. `paper_confidence` is the same by the paper's formula, whose
    variances are `compile_seeds`'s and which needs equally many seeds.
    """
    where = ["problem", "samples", "updates"]
    compiled = compile_seeds(scores, ["method", *where]).set_index(["method", *where])
    compiled["values"] = scores.groupby(["method", *where])["mean"].agg(list)
    compiled = compiled.reset_index("method")
    a, b = (compiled[compiled["method"] == method] for method in (drs, maml))
    pairs = a.join(b, how="inner", suffixes=("_a", "_b"))
    columns = {
        "lead": pairs["mean_a"] - pairs["mean_b"],
        "confidence": [welch_confidence(p.values_a, p.values_b) for p in pairs.itertuples()],
        "paper_confidence": [
            prob_better(p.mean_a, p.std_a, p.mean_b, p.std_b, p.seeds_a)
            if p.seeds_a == p.seeds_b > 1
            else np.nan
            for p in pairs.itertuples()
        ],
    }
    return pd.DataFrame(columns, pairs.index).reset_index()
