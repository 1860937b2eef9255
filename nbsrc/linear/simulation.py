"""The paper's simulation: on how many data sets does MAML's estimate beat DRS's?

No sample is ever drawn. Each task's sufficient statistics come straight from their distribution,
at a cost that does not grow with N, and join running sums that serve every α. A larger M extends
the data sets of a smaller one, so that memory does not grow with M either. Within a cell the data
sets are independent; cells of equal N share their first tasks.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nbsrc.linear.estimators import normal_equations, solve_drs, solve_maml
from nbsrc.linear.inputs import axis, number
from nbsrc.linear.tasks import Draw, Tasks, UniformTasks
from nbsrc.parameters import BadInput, check_size

_BATCH_TRIALS, _BATCH_ENTRIES = 1_000, 100_000
_WORK_CAP = 1e11
_STAGES, _METHODS = ("before", "after"), ("drs", "maml")


def sample_statistics(rng: np.random.Generator, drawn: Draw, N: int) -> np.ndarray:
    """[XX' | XY] / N for N fresh samples of each task: [task, p, p + 1].

    Bartlett's decomposition: a rotation of the samples, which changes neither product, turns a
    standard normal p × N matrix into a lower triangle with min(N, p) columns, χ variables on its
    diagonal and normal ones below. The noise is Gaussian, so the rotation leaves it as it was.
    """
    count, p = drawn.theta.shape
    rank = min(N, p)
    triangle = np.zeros((count, p, rank))
    if p > 1:
        rows, columns = np.tril_indices(p, -1, rank)
        triangle[:, rows, columns] = rng.standard_normal((count, len(rows)))
    for i in range(rank):
        triangle[:, i, i] = np.sqrt(rng.chisquare(N - i, count))
    X = drawn.root @ triangle
    noise = drawn.noise_std[:, None] * rng.standard_normal((count, rank))
    Y = np.einsum("kij,ki->kj", X, drawn.theta) + noise
    return X @ np.concatenate([X.mT, Y[..., None]], axis=2) / N


def _data_sets(
    tasks: Tasks, sizes: list[int], N: int, trials: int, seed: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each M with its summed normal equations, one batch of trials after another.

    A batch has its own random stream, so a cell's result does not depend on the rest of the grid.
    """
    batch = max(1, min(_BATCH_TRIALS, _BATCH_ENTRIES // tasks.p**2))
    for first in range(0, trials, batch):
        rng, count = np.random.default_rng([seed, N, first]), min(batch, trials - first)
        total = np.zeros((4, count, tasks.p, tasks.p + 1))
        for M in range(1, max(sizes) + 1):
            drawn = tasks.draw(rng, count)
            total = total + normal_equations(*(sample_statistics(rng, drawn, N) for _ in range(2)))
            if M in sizes:
                yield M, total


def _check_tasks(tasks: object) -> None:
    if not isinstance(tasks, Tasks):
        raise BadInput(f"tasks must be a TaskMixture or UniformTasks, not {type(tasks).__name__}.")


def estimates(
    tasks: Tasks, M: int, N: int, alpha: float, trials: int = 1000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The DRS and the MAML estimate, each [trial, p], on the data sets of one `simulate` cell."""
    _check_tasks(tasks)
    M, N, alpha = number("M", M), number("N", N), number("alpha", alpha)
    trials, seed = number("trials", trials), number("seed", seed)
    check_size("trials × p", trials * tasks.p, 2e7)
    check_size("M × trials × p²", M * trials * tasks.p**2, _WORK_CAP)
    batches = _data_sets(tasks, [M], N, trials, seed)
    drs, maml = np.hstack([(solve_drs(total), solve_maml(total, alpha)) for _, total in batches])
    return drs, maml


def _column(
    tasks: Tasks, sizes: list[int], N: int, alphas: list[float], trials: int, seed: int
) -> Iterator[dict[str, float]]:
    """The rows of `simulate` for one N."""
    before, after = tasks.bowl(), {alpha: tasks.bowl(alpha, N) for alpha in alphas}
    sums: dict[tuple[int, float], np.ndarray] = defaultdict(lambda: np.zeros((2, 3)))
    for M, total in _data_sets(tasks, sizes, N, trials, seed):
        drs = solve_drs(total)
        for alpha in alphas:
            both = np.stack([drs, solve_maml(total, alpha)])
            for stage, bowl in enumerate([before, after[alpha]]):
                excess = bowl.excess(both)
                sums[M, alpha][stage] += np.sum(excess[1] < excess[0]), *excess.sum(axis=1)
    for M, alpha in product(sizes, alphas):
        row = {"M": M, "N": N, "alpha": alpha}
        limits = before.optimum, after[alpha].optimum
        stages = zip(_STAGES, (before, after[alpha]), sums[M, alpha] / trials, strict=True)
        for name, bowl, (wins, *means) in stages:
            row[name] = wins
            for method, limit, mean in zip(_METHODS, limits, means, strict=True):
                modelling = float(bowl.excess(limit))
                row[f"{name}_{method}_modelling"] = modelling
                row[f"{name}_{method}_estimation"] = mean - modelling
        yield row


def simulate(
    tasks: Tasks, M: ArrayLike, N: ArrayLike, alpha: ArrayLike, trials: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Fit both methods to `trials` data sets at each (M, N, alpha), and score them exactly.

    `before` and `after` are the shares of data sets on which MAML's loss is strictly the lower,
    without adaptation and after one step on N samples. A method's mean loss above the best
    possible is the sum of two columns: `{before|after}_{drs|maml}_modelling`, which it would keep
    with endless tasks, and `..._estimation`, which having only M adds.
    """
    _check_tasks(tasks)
    sizes, shots, alphas = axis("M", M), axis("N", N), axis("alpha", alpha)
    trials, seed = number("trials", trials), number("seed", seed)
    cells, entries = len(sizes) * len(shots) * len(alphas), trials * tasks.p**2
    check_size("len(M) × len(N) × len(alpha)", cells, 2e5)
    check_size("len(alpha) × p²", len(alphas) * tasks.p**2, 2e7)
    check_size("max(M) × len(N) × trials × p²", max(sizes) * len(shots) * entries, _WORK_CAP)
    check_size("len(M) × len(N) × len(alpha) × trials × p²", cells * entries, _WORK_CAP)
    rows = [row for n in shots for row in _column(tasks, sizes, n, alphas, trials, seed)]
    return pd.DataFrame(rows).sort_values(["M", "N", "alpha"], ignore_index=True)


def win_rates(
    M: ArrayLike,
    N: ArrayLike,
    alpha: ArrayLike,
    p: int = 1,
    beta: float = 2,
    trials: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """The share of data sets that MAML wins on the paper's tasks: M, N, alpha, before, after."""
    results = simulate(UniformTasks(p, beta), M, N, alpha, trials, seed)
    return results[["M", "N", "alpha", *_STAGES]]
