"""Fits and scores a table's baselines, behind the protocol that the networks follow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from nbsrc.baselines import mixed
from nbsrc.baselines.models import Arrays, OwnEstimator, Rows, unfitted, with_ones
from nbsrc.data import standalone
from nbsrc.learners.adapted import AdaptedModel, as_base64
from nbsrc.learners.learner import Learner
from nbsrc.learners.scoring import task_scores
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput
from nbsrc.problems.metrics import Metric
from nbsrc.problems.supervised import Examples, Halves
from nbsrc.problems.table import Table
from nbsrc.settings import Settings
from nbsrc.tensors import Params


@dataclass(frozen=True)
class Fitted:
    """A baseline's shared model, and the means to correct it. Inputs are [episode, row, input]."""

    model: Arrays
    classes: int
    estimator: Any  # The user's, or None.

    @property
    def trees(self) -> Arrays:
        """Those of boosting, or none."""
        return {k.removeprefix("trees."): v for k, v in self.model.items() if "trees." in k}

    def shared(self, x: np.ndarray) -> np.ndarray:
        """The scores before any correction, as [episode, row, score]."""
        rows = x[..., self.model["inputs"]].reshape(x.shape[0] * x.shape[1], -1)
        scores = rows @ self.model["slopes"] + self.model["intercept"]
        if trees := self.trees:
            different, places = np.unique(rows, axis=0, return_inverse=True)  # Episodes share rows.
            scores += standalone.sum_of_trees(trees, different)[places]
        if self.estimator is not None:
            scores += standalone.estimator_scores(self.estimator, rows, self.classes)
        return scores.reshape(*x.shape[:2], -1)

    def z(self, x: np.ndarray) -> np.ndarray:
        """What a correction multiplies."""
        return with_ones(x[..., self.model["inputs"][self.model["corrected"]]])

    def corrections(self, support: Examples, alpha: float) -> np.ndarray:
        """The random effects, as [episode, effect, score]. `alpha` scales their variance."""
        x, y = support.x.numpy(), support.y.numpy()
        targets = Rows(None, y.ravel(), y, self.classes, 0).targets.reshape(*x.shape[:2], -1)
        z, scores, logistic = self.z(x), self.shared(x), bool(self.classes)
        priors = enumerate(zip(self.model["covariance"], self.model["noise"], strict=True))
        effects = [
            mixed.random_effects(z, targets[..., k], scores[..., k], alpha * G, noise, logistic)
            for k, (G, noise) in priors
        ]
        return np.stack(effects, axis=-1)

    def outputs(self, scores: np.ndarray) -> Tensor:
        """Scores as a network's outputs."""
        return torch.from_numpy(standalone.outputs_of_scores(scores, self.classes))


@dataclass(frozen=True)
class AdaptedBaseline(AdaptedModel):
    """A baseline with one task's correction, [1, effect, score]."""

    problem: Table
    fitted: Fitted
    correction: np.ndarray

    def outputs(self, inputs: Tensor) -> Tensor:
        x, fitted = inputs.numpy()[None], self.fitted
        return fitted.outputs(fitted.shared(x) + fitted.z(x) @ self.correction)[0]

    def exported(self) -> dict[str, Any]:
        model, slopes = self.fitted.model, self.fitted.model["slopes"].copy()
        slopes[model["corrected"]] += self.correction[0, 1:]
        parts = {
            "inputs": model["inputs"].tolist(),
            "slopes": slopes.tolist(),
            "intercept": (model["intercept"] + self.correction[0, 0]).tolist(),
        }
        if trees := self.fitted.trees:
            parts["trees"] = {name: part.tolist() for name, part in trees.items()}
        if self.fitted.estimator is not None:
            parts["estimator"] = as_base64(cloudpickle.dumps(self.fitted.estimator))
        return parts


class BaselineLearner(Learner):
    """A `Learner` whose one iteration is the whole fit. One update adapts it fully."""

    problem: Table

    def __init__(self, problem: Table, method: Method, settings: Settings, seed: int) -> None:
        super().__init__(problem, method, settings, seed)
        self.classes = problem.outputs if problem.classifies else 0
        self.samples_per_iteration = sum(len(problem.rows.get(t, ())) for t in self.task_names)
        none = np.zeros(0, int)
        start = unfitted(self.classes if self.classes > 2 else 1, none, none)
        self._begin({}, {name: torch.tensor(part) for name, part in start.items()})

    @contextmanager
    def working(self, workers: int, device: str) -> Iterator[None]:
        """One thread, so that the numbers do not depend on the workers."""
        with threadpool_limits(1):
            yield

    def _rows(self) -> Rows:
        if not self.problem.has_examples:
            raise BadInput(
                "A run cannot store your estimator, and fits it again: pass load your Table as "
                "problem=."
            )
        x, y, tasks = self.problem.training_data()
        return Rows(x, y.ravel(), tasks, self.classes, self.seed)

    def step(self, iteration: int) -> dict[str, float]:
        """Fit, and score the training tasks before and after their corrections."""
        model: Any = self.outer_step({}, self._rows(), self.settings)
        params = self.state["parameters"] = {k: torch.tensor(v) for k, v in model.items()}
        how: dict[str, Any] = {"tasks": min(16, len(self.task_names)), "episodes": 1}
        rows = self.evaluate(
            params, lambda *_: None, split="train", updates=[0, 1], alpha=self.settings.alpha, **how
        )
        return dict(zip(("before", "after"), rows.groupby("updates")["score"].mean(), strict=True))

    @cached_property
    def _estimator(self) -> Any:
        assert isinstance(self.outer_step, OwnEstimator)
        rows = self._rows()
        return self.outer_step.shared(rows._replace(x=rows.x.toarray()), self.settings)

    def _fitted(self, params: Params) -> Fitted:
        own = isinstance(self.outer_step, OwnEstimator) and len(params["inputs"]) > 0
        model = {name: part.numpy() for name, part in params.items()}
        return Fitted(model, self.classes, self._estimator if own else None)

    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        updates: list[int],
        alpha: float,
        metric: Metric | None = None,
        guard: bool = False,
        **which: Any,
    ) -> pd.DataFrame:
        """Each task's mean score. The correction is exact, so it has no use for a `guard`."""
        fitted, measure = (
            self._fitted(params),
            partial(metric.score, self.problem) if metric else self.problem.score,
        )

        def score(halves: Halves) -> Tensor:
            support, (x, y) = halves
            before = fitted.shared(x.numpy())
            after = before + fitted.z(x.numpy()) @ fitted.corrections(support, alpha)
            stages = [fitted.outputs(after if k else before) for k in updates]
            return torch.stack([measure(outputs, y) for outputs in stages])

        at_once = 20_000 // max(100, self.problem.input_size)
        return task_scores(
            self, score, report, updates=updates, metric=metric, at_once=at_once, **which
        )

    def evaluation_samples(
        self, split: str, updates: int, tasks: int | None, **options: Any
    ) -> int:
        """The rows that pass through the model in `evaluate`."""
        s, tasks = self.settings, tasks or len(self.problem.tasks(split))
        return tasks * (options.get("episodes") or s.episodes) * (s.N + s.test_queries)

    def adapt(
        self, params: Params, task: Any, updates: int, alpha: float, guard: bool = False
    ) -> AdaptedBaseline:
        """Correct the shared model for one task's rows."""
        fitted, support = self._fitted(params), self.problem.support(task)
        return AdaptedBaseline(
            self.problem, fitted, fitted.corrections(support, alpha * bool(updates))
        )
