"""Populations of regression tasks, with exact losses and optima (Gao & Sener C.1, C.2, C.4).

A task draws x ~ N(0, Q) and y = θ_γ'x + ε, with ε ~ N(0, σ²). Its loss is half the squared error.
From θ, one gradient step of size α on N samples leaves the expected loss

    ½ (θ − θ_γ)' A (θ − θ_γ) + ½ σ² (1 + α² tr(Q²) / N),
    A = (I − αQ) Q (I − αQ) + (α² / N) (Q³ + tr(Q²) Q).

α = 0 gives the risk (9), and N = ∞, written None, the exact gradient of (10).
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbsrc.linear.inputs import array, number
from nbsrc.parameters import BadInput

_ROUNDING = 1e-8


class Bowl(NamedTuple):
    """A loss averaged over tasks: floor + ½ (θ − optimum)' curvature (θ − optimum)."""

    curvature: np.ndarray
    optimum: np.ndarray
    floor: float

    def excess(self, theta: np.ndarray) -> np.ndarray:
        """The loss above the floor, for θ of shape [..., p]."""
        offset = theta - self.optimum
        return np.einsum("...i,...i->...", offset @ self.curvature, offset) / 2


class Draw(NamedTuple):
    """Sampled tasks: `root` [task, p, p] with Q = root root', `theta` [task, p], σ [task]."""

    root: np.ndarray
    theta: np.ndarray
    noise_std: np.ndarray


class Tasks(ABC):
    """A distribution over regression tasks in `p` dimensions. Every ‖Q‖ is at most `beta`."""

    p: int
    beta: float

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Draw:
        """Independent tasks."""

    @abstractmethod
    def _bowl(self, alpha: float, jitter: float) -> Bowl:
        """The module's formula averaged over tasks, where `jitter` is α² / N."""

    def bowl(self, alpha: float = 0, N: int | None = None) -> Bowl:
        """The expected loss after one step, as a function of the starting point."""
        alpha = number("alpha", alpha)
        return self._bowl(alpha, 0 if N is None else alpha**2 / number("N", N))

    def drs_optimum(self) -> np.ndarray:
        """E[Q]⁻¹ E[Qθ_γ], (10): the best point if nothing adapts."""
        return self.bowl().optimum

    def maml_optimum(self, alpha: float, N: int | None = None) -> np.ndarray:
        """E[A]⁻¹ E[Aθ_γ]: the best start for one step, or the shortest of several best."""
        return self.bowl(alpha, N).optimum

    def loss(self, theta: ArrayLike, alpha: float = 0, N: int | None = None) -> np.ndarray:
        """The expected loss after one step from each `theta` [..., p]."""
        bowl = self.bowl(alpha, N)
        return bowl.floor + bowl.excess(array("theta", theta, "...", self.p))


class TaskMixture(Tasks):
    """Finitely many tasks: `probability` [k], `Q` [k, p, p], `theta` [k, p], `noise_std` [k]."""

    def __init__(
        self, probability: ArrayLike, Q: ArrayLike, theta: ArrayLike, noise_std: ArrayLike
    ) -> None:
        self.probability = array("probability", probability, "tasks")
        count = len(self.probability)
        self.p = number("p", array("Q", Q, count, "p", "p").shape[-1])
        self.Q = array("Q", Q, count, self.p, self.p)
        self.theta = array("theta", theta, count, self.p)
        self.noise_std = array("noise_std", noise_std, count)
        if self.probability.min() < 0 or abs(self.probability.sum() - 1) > _ROUNDING:
            raise BadInput(f"probability must be at least 0 and sum to 1, not {self.probability}.")
        if self.noise_std.min() < 0:
            raise BadInput(f"noise_std must be at least 0, not {self.noise_std.min():g}.")
        eigenvalues, vectors = np.linalg.eigh(self.Q)
        fault = np.maximum(np.abs(self.Q - self.Q.mT).max(axis=(1, 2)), -eigenvalues[:, 0])
        if (bad := np.flatnonzero(fault > _ROUNDING * np.abs(eigenvalues).max(axis=1))).size:
            raise BadInput(f"Q must be symmetric and positive semidefinite; Q[{bad[0]}] is not.")
        self.beta = float(eigenvalues.max())
        self._root = vectors * np.sqrt(eigenvalues.clip(min=0))[:, None, :]

    def draw(self, rng: np.random.Generator, count: int) -> Draw:
        """Independent tasks."""
        chosen = rng.choice(len(self.probability), count, p=self.probability)
        return Draw(self._root[chosen], self.theta[chosen], self.noise_std[chosen])

    def _bowl(self, alpha: float, jitter: float) -> Bowl:
        Q, weight = self.Q, self.probability
        shrink, trace = np.eye(self.p) - alpha * Q, np.sum(Q * Q, axis=(1, 2))
        A = shrink @ Q @ shrink + jitter * (Q @ Q @ Q + trace[:, None, None] * Q)
        curvature = np.tensordot(weight, A, 1)
        optimum = np.linalg.lstsq(curvature, np.einsum("k,kij,kj->i", weight, A, self.theta))[0]
        offset = optimum - self.theta
        misfit = np.einsum("ki,kij,kj->k", offset, A, offset)
        noise = self.noise_std**2 * (1 + jitter * trace)
        return Bowl(curvature, optimum, weight @ (misfit + noise) / 2)


class UniformTasks(Tasks):
    """The tasks of the paper's simulation.

    θ_γ is uniform on [0, β]^p, and its entries are also Q's eigenvalues, along uniformly random
    axes. The variance σ² is uniform on [0, β]. The authors' code estimates the moments of this
    population from 1,000 tasks; here they are exact.
    """

    def __init__(self, p: int = 1, beta: float = 2) -> None:
        self.p, self.beta = number("p", p), number("beta", beta)

    def draw(self, rng: np.random.Generator, count: int) -> Draw:
        """Independent tasks."""
        theta = rng.uniform(0, self.beta, (count, self.p))
        root = np.sqrt(theta)[:, None, :]
        if self.p > 1:  # QR leaves the axes' signs biased, but Q does not depend on them.
            root = root * np.linalg.qr(rng.standard_normal((count, self.p, self.p))).Q
        return Draw(root, theta, np.sqrt(rng.uniform(0, self.beta, count)))

    def _moment(self, a: int, b: int, c: int) -> float:
        """E[θ_i^a θ_j^b θ_k^c] for random coordinates i, j, k: all, two or none coincide."""
        p, m = self.p, [self.beta**power / (power + 1) for power in range(a + b + c + 1)]
        pairs = m[a + b] * m[c] + m[a + c] * m[b] + m[b + c] * m[a]
        return (m[a + b + c] + (p - 1) * pairs + (p - 1) * (p - 2) * m[a] * m[b] * m[c]) / p**2

    def _bowl(self, alpha: float, jitter: float) -> Bowl:
        # Averaged over its axes, A is tr(A) / p times the identity. So the loss is a weighted
        # squared distance, and only the weighted moments of one coordinate of θ_γ are needed.
        p, moment = self.p, self._moment
        mass, first, second = (
            moment(1, 0, power)
            - 2 * alpha * moment(2, 0, power)
            + (alpha**2 + jitter) * moment(3, 0, power)
            + jitter * p * moment(1, 2, power)
            for power in range(3)
        )
        noise = self.beta / 2 * (1 + jitter * p * moment(2, 0, 0))
        floor = (p * (second - first**2 / mass) + noise) / 2
        return Bowl(mass * np.eye(p), np.full(p, first / mass), floor)
