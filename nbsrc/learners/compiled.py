"""Hands the built-in perceptron to its kernel. The plain twin is `episode_batch.Autograd`."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from nbsrc.kernels import perceptron
from nbsrc.kernels.perceptron import Arrays
from nbsrc.learners.adaptation import HALVINGS, RISE
from nbsrc.learners.packing import as_vector
from nbsrc.problems.metrics import Metric
from nbsrc.problems.supervised import Examples, Halves, SupervisedProblem, joined
from nbsrc.rules import BadInput
from nbsrc.settings import Settings
from nbsrc.tensors import Params

# A batch's tasks, its supports and queries, and the stream that drew them.
Drawn = tuple[np.ndarray, tuple[Arrays, Arrays], np.random.Generator]

AHEAD = 32  # Batches that are drawn in one go, unless they would hold over a million inputs.


class CompiledPerceptron:
    """The kernel, for one problem and method, and for parameters of the shapes in `like`."""

    def __init__(
        self, problem: SupervisedProblem, settings: Settings, adapts: bool, like: Params
    ) -> None:
        self.problem, self.settings, self.adapts = problem, settings, adapts
        matrices = list(like.values())[::2]
        self.sizes = (matrices[0].shape[1], *map(len, matrices))
        inputs = settings.M * (settings.N + settings.queries) * self.sizes[0]
        self._ahead = max(1, min(AHEAD, 1_000_000 // inputs))
        self._drawn: dict[int, Drawn] = {}

    def batch(
        self, iteration: int, draw: Callable[[int], tuple[np.ndarray, Halves, np.random.Generator]]
    ) -> Drawn:
        """What `draw` gives for this iteration, as arrays.

        Drawing many batches in a row takes half the time, because that code then stays in cache.
        """

        def arrays(iteration: int) -> Drawn:
            tasks, halves, rng = draw(iteration)
            query = halves[1] if self.adapts else joined(halves)
            return tasks, (self._arrays(halves[0]), self._arrays(query)), rng

        if iteration % self._ahead == 0:
            self._drawn = {at: arrays(at) for at in range(iteration, iteration + self._ahead)}
        return self._drawn.pop(iteration, None) or arrays(iteration)

    def meta_gradient(
        self, halves: tuple[Arrays, Arrays], w: Params, weights: Tensor | None
    ) -> tuple[Tensor, Params, list[float]]:
        """For a packed w: each ℓ_k(w), Σ_k weights_k ∇ℓ_k, and the mean scores before and after."""
        s, vector, (support, query) = self.settings, w["all"].numpy(), halves
        slopes, results = np.empty_like(vector), np.empty((3, len(query[0])), np.float32)
        perceptron.meta_gradient(
            vector,
            self.sizes,
            support,
            query,
            self.problem.classifies,
            float(s.alpha),
            s.inner_steps if self.adapts else 0,
            bool(s.second_order),
            np.zeros(len(query[0])) if weights is None else weights.numpy(),
            slopes,
            results,
        )
        scores = [fmean(row) * self.problem.score_unit for row in results[1:].tolist()]
        return torch.from_numpy(results[0]), {"all": torch.from_numpy(slopes)}, scores

    def adapted_scores(
        self,
        w: Params,
        halves: Halves,
        updates: list[int],
        alpha: float,
        guard: bool,
        metric: Metric | None,
    ) -> Tensor:
        """The queries' scores after each number of steps on the supports, as [updates, episode]."""
        vector, (support, query) = as_vector(w)["all"].numpy(), map(self._arrays, halves)
        scores = np.zeros((len(updates), len(support[0])))
        outputs = np.empty(
            (len(updates) if metric else 0, *query[0].shape[:2], self.sizes[-1]), np.float32
        )
        how = self.problem.classifies, float(alpha), HALVINGS * guard, RISE, np.array(updates)
        perceptron.adapted_scores(vector, self.sizes, support, query, *how, scores, outputs)
        if metric:
            stages = torch.from_numpy(outputs)
            return torch.stack([metric.score(self.problem, each, halves[1].y) for each in stages])
        return torch.from_numpy(scores * self.problem.score_unit)

    def _arrays(self, half: Examples) -> Arrays:
        """Always of one type and layout, or Numba would compile the kernel again for each."""
        if half.x.shape[2:] != self.sizes[:1]:
            raise BadInput(
                f"The network takes {self.sizes[0]} inputs, not {list(half.x.shape[2:])}."
            )
        x = half.x.numpy().astype(np.float32, order="C")
        y = half.y.numpy().astype(np.float32, order="C")
        return x, y[..., None] if self.problem.classifies else y
