"""Carries out a plan for `sweep` or `compare`: it trains each run on a pool, then scores it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from loky import BrokenProcessPool

from nbsrc.experiments.jobs import scoring_job, training_job
from nbsrc.experiments.plan import Evaluation, Plan
from nbsrc.experiments.pools import Job, Pool
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.recipe import Recipe
from nbsrc.runs.training import Diverged

Runs = dict[Recipe, Path | Exception]
"""Each run's folder, or what stopped it."""


class Scored(NamedTuple):
    """One evaluation of one checkpoint: every task's scores, or what stopped them."""

    evaluation: Evaluation
    checkpoint: int
    scores: pd.DataFrame | Exception


@dataclass(frozen=True)
class Pipeline:
    """If `strict`, a fault other than overflow is raised at once. Else it spares the other jobs."""

    pool: Pool
    out: Path
    device: str
    progress: bool | Report
    strict: bool = False

    def train(self, recipes: Iterable[Recipe]) -> Runs:
        """Finish every run."""
        jobs = {recipe: partial(training_job, recipe, self.out, self.device) for recipe in recipes}
        return dict(zip(jobs, self.run("Training", list(jobs.values())), strict=True))

    def score(self, plan: Plan, runs: Runs, title: str) -> dict[Recipe, list[Scored]]:
        """Score the runs that finished. A job is one evaluation of one checkpoint."""
        work = [
            (recipe, path, evaluation, at)
            for recipe, evaluations in plan.items()
            if isinstance(path := runs[recipe], Path)
            for evaluation in evaluations
            for at in evaluation.checkpoints(recipe)
        ]
        results = self.run(title, [partial(scoring_job, *job, self.device) for job in work])
        scored: dict[Recipe, list[Scored]] = {recipe: [] for recipe in plan}
        for (recipe, _, evaluation, at), scores in zip(work, results, strict=True):
            scored[recipe].append(Scored(evaluation, at, scores))
        return scored

    def run(self, title: str, jobs: list[Job]) -> list[Any]:
        """What each job returned or raised, in the jobs' order."""
        results = {}
        with reporter(self.progress, title, at_once=self.pool.width) as report:
            for index, result in self.pool.run(dict(enumerate(jobs))):
                if (
                    self.strict
                    and isinstance(result, Exception)
                    and not isinstance(result, Diverged)
                ):
                    if self.pool.width > 1 and not isinstance(result, BrokenProcessPool):
                        jobs[index]()  # Meets the same fault here, with the user's code in view.
                    raise result
                results[index] = result
                report(len(results), len(jobs))
        return [results[index] for index in range(len(jobs))]
