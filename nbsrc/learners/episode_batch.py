"""A supervised iteration's batch, and its losses and gradient by autograd, for any model or method.

MAML's loss on an episode is ℓ(w) = f_query(w − α∇f_support(w)). Joint training's is f(w) on
both halves together.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from nbsrc.methods import minimax
from nbsrc.methods.batch import Batch
from nbsrc.problems.supervised import Examples, joined
from nbsrc.tensors import Params, concatenated, detached, per_task, require_finite, summed

if TYPE_CHECKING:
    from nbsrc.learners.supervised import SupervisedLearner

Group = tuple[slice, Examples, Examples]
"""Episodes that pass through the model together: their places, their supports and their queries."""

Differentiate = Callable[[Params, Tensor | None], tuple[Tensor, Params, list[float]]]
"""(w, weights) → each episode's ℓ(w), Σ weight·∇ℓ, and the mean scores from the first pass to the
last. With no weights, the gradient is not wanted."""


class EpisodeBatch(Batch):
    """A `Batch` of episodes. Its losses come free with the gradient, if that is asked for first."""

    def __init__(
        self,
        iteration: int,
        tasks: np.ndarray,
        memory: dict[str, Any],
        start: Params,
        differentiate: Differentiate,
        adapt: Callable[[Params], Params] | None = None,
    ) -> None:
        super().__init__(iteration, torch.from_numpy(tasks), memory)
        self._start, self._differentiate, self._adapt = start, differentiate, adapt
        self._outcome: tuple[Tensor, list[float]] | None = None

    def outcome(self) -> tuple[Tensor, list[float]]:
        """The losses and the mean scores, at the parameters that the iteration began with."""
        if self._outcome is None:
            losses, _, scores = self._differentiate(self._start, None)
            require_finite("the loss", losses)
            self._outcome = losses, scores
        return self._outcome

    @property
    def losses(self) -> Tensor:
        return self.outcome()[0].cpu()

    def gradient(self, params: Params) -> Params:
        losses, slopes, scores = self._differentiate(params, self.weights)
        require_finite("the loss or its gradient", losses, *slopes.values())
        if params is self._start and self._outcome is None:
            self._outcome = losses, scores
        return slopes

    def adapted(self, params: Params) -> Params:
        assert self._adapt, "The kernel serves only Adam, which does not ask."
        return self._adapt(params)


class Autograd:
    """A `Differentiate`. Each group has a backward pass of its own, which frees its memory."""

    def __init__(self, learner: "SupervisedLearner", fixed: Params, groups: list[Group]) -> None:
        self.learner, self.fixed, self.groups = learner, fixed, groups

    def _loss(
        self, w: Params, examples: Examples, scores: list[Tensor], support: Tensor | None = None
    ) -> Tensor:
        """Each episode's f(w). Its score is added to `scores`."""
        problem, outputs = (
            self.learner.problem,
            self.learner.network(w, self.fixed, examples.x, support),
        )
        scores.append(problem.score(outputs.detach(), examples.y))
        return problem.loss(outputs, examples.y)

    def _adapted(self, w: Params, support: Examples, scores: list[Tensor], exact: bool) -> Params:
        """Each episode's own parameters. Unless `exact`, no gradient comes back through them."""
        learner, s, w = self.learner, self.learner.settings, per_task(w, len(support.x))
        if not learner.adapts:
            return w
        settings = s if exact else s.replace(second_order=False)
        return learner.inner_loop(
            lambda u: self._loss(u, support, scores), w, settings, s.inner_steps
        )

    def _passes(
        self, w: Params, weights: Tensor | None, support: Examples, query: Examples
    ) -> tuple[Tensor, Params, list[Tensor]]:
        """One group's losses and gradient, and its scores in the first pass and the last."""
        scores: list[Tensor] = []

        def losses(w: Params) -> Tensor:
            own = self._adapted(w, support, scores, exact=weights is not None)
            if self.learner.adapts:
                return self._loss(own, query, scores, support.x)
            return self._loss(own, joined((support, query)), scores)

        if weights is None:
            return losses(w).detach(), {}, [scores[0], scores[-1]]
        return *minimax.autograd_oracle(losses)(w, weights), [scores[0], scores[-1]]

    def __call__(self, w: Params, weights: Tensor | None) -> tuple[Tensor, Params, list[float]]:
        def of_group(group: Group) -> tuple[Tensor, Params, list[Tensor]]:
            places, support, query = group
            if weights is None:
                return self._passes(w, None, support, query)
            if graph := self.learner.graph:
                return graph(self._passes, w, weights[places], support, query)
            return self._passes(w, weights[places], support, query)

        values, slopes, seen = zip(*self.learner.parallel_map(of_group, self.groups), strict=True)
        scores = [float(torch.cat(parts).mean()) for parts in zip(*seen, strict=True)]
        return torch.cat(values), summed(slopes), scores

    def adapted(self, w: Params) -> Params:
        """What `Batch.adapted` gives."""

        def of_group(group: Group) -> Params:
            return detached(self._adapted(w, group[1], [], exact=False))

        return concatenated(self.learner.parallel_map(of_group, self.groups))
