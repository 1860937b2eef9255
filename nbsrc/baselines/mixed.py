"""The linear mixed model, and its logistic counterpart.

A row x of task t has the *score* offset + x·β + z·b_t, where z holds a 1 and some of x. The *fixed
effects* β are shared. A task's *random effects* b_t are drawn from N(0, G), and adapting to a task
means finding its most probable b_t. The score is the prediction, or for a yes-or-no target its
log odds.

statsmodels fits the same linear model, and a test holds the two together. It is not used here
because it takes many times as long, and has no logistic model with correlated random effects.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

MOST_ROUNDS = 150
LARGEST_MOVE = 2.0  # In log odds. Newton's method can overshoot if it goes further in one step.


class Effects(NamedTuple):
    """A fitted model. For a yes-or-no target, `noise` is 1."""

    fixed: np.ndarray  # β
    covariance: np.ndarray  # G
    noise: float  # The variance of a row around its score.


def _slope_and_curvature(
    y: np.ndarray, score: np.ndarray, noise: float, logistic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log likelihood has this derivative in its score, and minus this second one."""
    if logistic:
        p = special.expit(score)
        return y - p, p * (1 - p)
    return (y - score) / noise, np.full_like(score, 1 / noise)


def _posterior_covariance(covariance: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(G⁻¹ + information)⁻¹ for each task, in a form that allows a singular G."""
    system = np.eye(len(covariance)) + covariance @ information
    return np.linalg.solve(system, np.broadcast_to(covariance, system.shape))


def _damping(change: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The share of a Newton step that moves no row's log odds by more than `LARGEST_MOVE`."""
    return LARGEST_MOVE / np.abs(change).max(axis, keepdims=True).clip(LARGEST_MOVE)


def fit(
    x: np.ndarray,
    z: np.ndarray,
    y: np.ndarray,
    tasks: np.ndarray,
    offset: np.ndarray,
    *,
    logistic: bool,
    correlated: bool,
    prior_variance: float,
    tolerance: float = 1e-3,
) -> Effects:
    """Fit by expectation maximisation: find β and every b_t for this G, then G for those.

    x is [row, input], z is [row, effect], and `tasks` numbers each row's task. Each entry of β has
    the prior N(0, `prior_variance`). G allows for the uncertainty in β, so with a wide prior the
    linear fit is restricted maximum likelihood (REML). The logistic one is Laplace's approximation
    to that. Unless `correlated`, G is diagonal.
    """
    (rows, inputs), effects, count = x.shape, z.shape[1], tasks.max() + 1
    places = tasks[:, None] * effects + np.arange(effects)
    by_task = sparse.csr_array((z.ravel(), places.ravel(), np.arange(rows + 1) * effects)).T.tocsr()

    def summed(values: np.ndarray) -> np.ndarray:
        """Σ z valuesᵀ over each task's rows, as [task, effect, column]."""
        return (by_task @ values).reshape(count, effects, values.shape[1])

    def products(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weighted = x * weights[:, None]
        return summed(z * weights[:, None]), summed(weighted), x.T @ weighted

    unweighted = None if logistic else products(np.ones(rows))
    beta, b = np.zeros(inputs), np.zeros((count, effects))
    G, noise, score = np.eye(effects) / effects, 1.0, offset.astype(float)
    for _ in range(MOST_ROUNDS):
        slope, curvature = _slope_and_curvature(y, score, noise, logistic)
        zz, zx, xx = [part / noise for part in unweighted] if unweighted else products(curvature)
        # One Newton step for β and all b_t together, with each b_t eliminated in turn.
        pull = slope + curvature * (score - offset)
        z_pull, C = summed(pull[:, None]), _posterior_covariance(G, zz)
        coupling = C @ zx  # How far b_t moves back as β moves on.
        flat = coupling.reshape(count * effects, inputs)
        absorbed = zx.reshape(flat.shape).T @ flat
        V = np.linalg.inv(xx - absorbed + np.eye(inputs) / prior_variance)  # β's uncertainty.
        best_beta = V @ (x.T @ pull - flat.T @ z_pull.ravel())
        best_b = (C @ z_pull)[..., 0] - coupling @ best_beta
        change = offset + x @ best_beta + (z * best_b[tasks]).sum(1) - score
        share = _damping(change) if logistic else 1.0
        beta, b = beta + share * (best_beta - beta), b + share * (best_b - b)
        score += share * change

        uncertainty = C + coupling @ V @ coupling.mT
        before, G = G, (b.T @ b + uncertainty.sum(0)) / count
        G = (G + G.T) / 2 if correlated else np.diag(np.diag(G))
        moves = np.abs(G - before).max() / max(np.abs(G).max(), noise), np.abs(change).max()
        if not logistic:
            freedom_used = np.sum(uncertainty * zz) + np.sum(V * (xx - 2 * absorbed))
            noise = max((np.sum((y - score) ** 2) + noise * freedom_used) / rows, 1e-8)
        if max(moves) < tolerance:
            break
    return Effects(beta, G, float(noise))


def random_effects(
    z: np.ndarray, y: np.ndarray, score: np.ndarray, G: np.ndarray, noise: float, logistic: bool
) -> np.ndarray:
    """Each episode's most probable b, for z as [episode, row, effect] and the shared `score`."""
    b = np.zeros((len(z), z.shape[2], 1))
    for _ in range(50 if logistic else 1):
        own = (z @ b)[..., 0]
        slope, curvature = _slope_and_curvature(y, score + own, noise, logistic)
        C = _posterior_covariance(G, z.mT @ (z * curvature[..., None]))
        step = C @ z.mT @ (slope + curvature * own)[..., None] - b
        change = z @ step
        b += step * _damping(change, axis=1) if logistic else step
        if np.abs(change).max() < 1e-6:
            break
    return b[..., 0]
