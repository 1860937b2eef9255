"""Trains and scores several methods on one problem, fairly by construction.

All get the same samples, seeds, tasks and episodes, and pick their rate of adaptation from the same
candidates on validation tasks.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from nbsrc.meta.determinism import generator
from nbsrc.meta.inner import Overflow
from nbsrc.meta.methods import METHODS
from nbsrc.meta.problem import BaseProblem
from nbsrc.parameters import BadInput
from nbsrc.rl.family import Family
from nbsrc.runs.recipe import Recipe, resolve
from nbsrc.runs.run import Run
from nbsrc.runs.training import Diverged, train

CANDIDATES = (0.1, 0.3, 1, 3, 10)  # Times MAML's own rate. Not adapting at all is a candidate too.
TWIN = " (uniform)"


def entrants(
    problem: str | BaseProblem,
    methods: list[str],
    preset: str,
    model: nn.Module | None,
    settings: dict[str, Any],
) -> tuple[dict[str, Recipe], float]:
    """A recipe for each label, all with equal samples, and the rate that candidates multiply.

    Where task frequencies are skewed, a tr- method brings its uniformly sampled twin, which shows
    what comes from sampling and what from the weights.
    """
    if not isinstance(methods, list | tuple) or not 2 <= len(set(methods)) == len(methods):
        raise BadInput(f"methods must be a list of two or more different methods, not {methods!r}.")
    if settings.get("checkpoints") is not None:
        raise BadInput("compare takes no checkpoints: it keeps one at each quarter of the budget.")
    recipes = {method: resolve(problem, method, preset, **settings) for method in methods}
    learners = {method: recipe.learner(model) for method, recipe in recipes.items()}
    cost = {method: learner.samples_per_iteration for method, learner in learners.items()}
    uniform: dict[str, Any] = settings | {"sampling": "uniform"}
    if (
        np.ptp(learners[methods[0]].problem.frequencies()) > 1e-12
        and settings.get("sampling") != "uniform"
    ):
        for plain in (method.removeprefix("tr-") for method in methods if METHODS[method].robust):
            recipes[plain + TWIN] = resolve(problem, plain, preset, **uniform)
            cost[plain + TWIN] = cost[f"tr-{plain}"]
    dearest = max(cost, key=cost.__getitem__)
    budget = cost[dearest] * recipes[dearest].settings.iterations
    for label, recipe in recipes.items():
        sized = replace(recipe.settings, iterations=budget // cost[label], checkpoints=5)
        recipes[label] = replace(recipe, settings=sized)
    adapting = {"adam": "maml", "ppo": "promp", "trpo": "trpo-maml"}[METHODS[methods[0]].outer]
    return recipes, resolve(problem, adapting, preset, **settings).settings.alpha


@dataclass(frozen=True)
class Entry:
    """One method and seed. Calling it trains, tunes and tests, on one thread."""

    recipe: Recipe
    base_alpha: float
    out: Path
    model: nn.Module | None
    name: str | None
    device: str

    def __call__(self) -> tuple[dict[str, Any], pd.DataFrame]:
        """The run's path, rate and validation score; and its test scores by budget and task."""
        recipe = self.recipe
        how: dict[str, Any] = {
            "seed": recipe.seed,
            "out": self.out,
            "model": self.model,
            "name": self.name,
        }
        run = train(
            recipe.source,
            recipe.method,
            workers=1,
            device=self.device,
            progress=False,
            **how,
            **asdict(recipe.settings),
        )
        alpha, validation = self._tune(run)
        _, quarter, half, _, end = (recipe.settings.iterations * k // 4 for k in range(5))
        frames = []
        for checkpoint in sorted({quarter, half, end} - {0}):
            # Two independent sets of episodes: one to find the worst task, one to score it.
            try:
                a, b = (
                    self._scores(run, "test", alpha, checkpoint, seed)
                    for seed in (run.seed, run.seed ^ 2**31)
                )
            except Overflow as error:
                raise Diverged(f"{run.method} with seed {run.seed}: {error}", run.path) from error
            frame = pd.DataFrame(
                {
                    "a": a.iloc[:, -1],
                    "b": b.iloc[:, -1],
                    "before": (a[0] + b[0]) / 2,
                    "frequency": _frequencies(run, "test", len(a)),
                }
            )
            frames.append(
                frame.reset_index().assign(samples=checkpoint * run.learner.samples_per_iteration)
            )
        return {"path": run.path, "alpha": alpha, "validation": validation}, pd.concat(frames)

    def _scores(
        self,
        run: Run,
        split: str,
        alpha: float,
        checkpoint: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Scores by task (rows) and number of updates (columns)."""
        family, options = run.learner.problem, {}
        if isinstance(family, Family) and "episodes" not in run.settings:
            count, groups = run.settings["tasks"], len(family.tasks(split))
            drawn: dict[str, Any] = {"tasks": family.draw(generator(0, split), count, split)}
            options = {"episodes": -(-count // groups)} if groups else drawn
        scores = run.evaluate(
            split,
            alpha=alpha,
            checkpoint=checkpoint,
            seed=seed,
            workers=1,
            device=self.device,
            progress=False,
            **options,
        )
        return scores.pivot(index="task", columns="updates", values="score").loc[
            scores["task"].unique()
        ]

    def _tune(self, run: Run) -> tuple[float, float]:
        """The candidate rate with the best mean on validation tasks, and that mean."""
        means: dict[float, float] = {}
        for alpha in (self.base_alpha * factor for factor in CANDIDATES):
            try:
                scores = self._scores(run, "validation", alpha)
            except Overflow:  # A rate that overflows is simply not the best.
                continue
            unadapted, *_, adapted = (
                _frequencies(run, "validation", len(scores)) @ scores.to_numpy()
            )
            means |= {0.0: unadapted, alpha: adapted}
        if not means:
            raise BadInput(
                f"Every rate near alpha={self.base_alpha:g} overflows. Give a lower one."
            )
        pick = max if run.learner.problem.higher_is_better else min
        return pick(means.items(), key=lambda pair: pair[1])


def _frequencies(run: Run, split: str, count: int) -> np.ndarray:
    """What each task counts for in a mean: a family's groups by their frequency, else all alike."""
    family = run.learner.problem
    if isinstance(family, Family) and family.tasks(split):
        return family.frequencies(split)
    return np.full(count, 1 / count)
