"""The DRS and MAML estimates from M tasks' data (Gao & Sener (11), (12) and Lemma 1).

Both are least squares. Where the data leave θ undetermined, both return the shortest minimiser.
"""

import numpy as np
from numpy.typing import ArrayLike

from nbsrc.linear.inputs import array, number
from nbsrc.parameters import check_size

# Normal equations square the data's condition number, so their rounding error is far above eps.
_NULL_EIGENVALUE = 1e-13


def _halves(
    x_support: ArrayLike, y_support: ArrayLike, x_query: ArrayLike, y_query: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    x1 = array("x_support", x_support, "M", "N", "p")
    x2 = array("x_query", x_query, len(x1), "N", x1.shape[2])
    y1, y2 = array("y_support", y_support, *x1.shape[:2]), array("y_query", y_query, *x2.shape[:2])
    return x1, y1, x2, y2


def _least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(x.reshape(y.size, -1), y.ravel())[0]


def fit_drs(
    x_support: ArrayLike, y_support: ArrayLike, x_query: ArrayLike, y_query: ArrayLike
) -> np.ndarray:
    """(11): least squares on both halves of every task. x is [M, N, p] and y is [M, N]."""
    x1, y1, x2, y2 = _halves(x_support, y_support, x_query, y_query)
    return _least_squares(np.hstack([x1, x2]), np.hstack([y1, y2]))


def fit_maml(
    x_support: ArrayLike, y_support: ArrayLike, x_query: ArrayLike, y_query: ArrayLike, alpha: float
) -> np.ndarray:
    """(12): the θ with the least query loss after one step on each task's support half.

    x is [M, N, p] and y is [M, N]. The adapted prediction is affine in θ, so this is least squares
    on the query half, less what the step explains.
    """
    x1, y1, x2, y2 = _halves(x_support, y_support, x_query, y_query)
    check_size("M × p × p", len(x1) * x1.shape[2] ** 2, 2e8)
    step = number("alpha", alpha) / x1.shape[1] * x1.mT
    return _least_squares(x2 - x2 @ (step @ x1), y2 - (x2 @ (step @ y1[..., None]))[..., 0])


def normal_equations(support: np.ndarray, query: np.ndarray) -> np.ndarray:
    """One task's share [4, ..., p, p + 1] of the equations Hθ = g, each written [H | g].

    A half enters only through its statistics S = [G | b] = [XX' | XY] / N, of shape
    [..., p, p + 1]. DRS solves Σ (S₁ + S₂), which comes first. MAML solves
    Σ (I − αG₁)(S₂ − αG₂S₁), whose coefficients of 1, α and α² follow.
    """
    G1, G2 = support[..., :-1], query[..., :-1]
    mixed = G2 @ support
    return np.stack([support + query, query, -(G1 @ query + mixed), G1 @ mixed])


def _shortest_solution(equations: np.ndarray) -> np.ndarray:
    H, g = equations[..., :-1], equations[..., -1:]
    if H.shape[-1] == 1:  # A division is many times faster than a decomposition.
        return np.divide(g, H, out=np.zeros_like(g), where=H > 0)[..., 0]
    # det(H / tr H) is at most the least eigenvalue over the largest: a cheap proof of full rank.
    size = np.trace(H, axis1=-2, axis2=-1)[..., None, None]
    regular = np.linalg.det(H / np.where(size > 0, size, 1)) > _NULL_EIGENVALUE
    theta = np.empty_like(g)
    theta[regular] = np.linalg.solve(H[regular], g[regular])
    theta[~regular] = np.linalg.pinv(H[~regular], _NULL_EIGENVALUE, hermitian=True) @ g[~regular]
    return theta[..., 0]


def solve_drs(total: np.ndarray) -> np.ndarray:
    """The DRS estimate [..., p] from `normal_equations` summed over tasks."""
    return _shortest_solution(total[0])


def solve_maml(total: np.ndarray, alpha: float) -> np.ndarray:
    """The MAML estimate [..., p] from `normal_equations` summed over tasks."""
    return _shortest_solution(total[1] + alpha * total[2] + alpha**2 * total[3])


def fit_statistics(
    support: ArrayLike, query: ArrayLike, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The DRS and MAML estimates [..., p] from each half's [XX' | XY] / N, [..., M, p, p + 1]."""
    p = array("support", support, "...", "M", "p", "p + 1").shape[-2]
    first = array("support", support, "...", "M", p, p + 1)
    total = normal_equations(first, array("query", query, *first.shape)).sum(axis=-3)
    return solve_drs(total), solve_maml(total, number("alpha", alpha))
